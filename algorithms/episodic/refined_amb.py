"""Refined AMB (Zhang, Zheng and Xue 2025): AMB with half the bonus, clipping V but not Q."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from bellmark.algorithms.episodic import amb
from bellmark.algorithms.episodic.shared.action_elimination import start
from bellmark.algorithms.episodic.shared.params import Preset
from bellmark.algorithms.episodic.shared.tables import first_value
from bellmark.algorithms.episodic.ucb_hoeffding import bonus

__all__ = ["Params", "bonus", "first_value", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(amb.Params):
    PRESETS: ClassVar = {"c1": Preset(practical=math.sqrt(2) / 2, theory=2.0)}


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus(constants, step, visits)` as b_n."""
    return amb.update_with(bonus, clip_q=False)


update = update_with(bonus)
