"""UCB-Hoeffding with another bonus: run -m algo=ucb_hoeffding,examples/my_bonus.py"""

from dataclasses import dataclass

from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.learner import span
from bellmark.envs.compiling import inline

FAMILY = "episodic"


@dataclass(frozen=True)
class Params(ucb_hoeffding.Params):
    decay: float = 0.6
    """The bonus is proportional to visit_count ** -decay."""


@inline
def bonus(constants, step, visit_count):
    width = constants.c1 * span(constants, step) * (constants.horizon * constants.iota) ** 0.5
    return width / visit_count**constants.decay


start, first_value = ucb_hoeffding.start, ucb_hoeffding.first_value
update = ucb_hoeffding.update_with(bonus)
