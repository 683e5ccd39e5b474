"""The defaults of the optional compiled hooks that several families declare."""

from typing import Any

from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import inline


@inline
def measure(learner: Any, out: Floats) -> None:
    return
