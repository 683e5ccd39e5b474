"""The defaults of the optional compiled hooks."""

from typing import Any

from bellmark.envs.compiling import inline


@inline
def first_value(learner: Any, state: int) -> float:
    return 0.0
