"""Compiling a family's loop once for each algorithm."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType

from bellmark.envs.support.cache import ThreadSafeLruCache

#: Each edit of a user's file is a new module, so the cache is bounded.
_MAX_CACHED_LOOPS = 64


def cache_per_algorithm[Loop](
    compile_loop: Callable[[ModuleType], Loop],
) -> Callable[[ModuleType], Loop]:
    """Decorate `compile_loop(algorithm)`, so that all threads share one loop per algorithm."""
    loops = ThreadSafeLruCache(_MAX_CACHED_LOOPS)

    @wraps(compile_loop)
    def get_loop(algorithm: ModuleType) -> Loop:
        return loops.get_or_compute(algorithm, lambda: compile_loop(algorithm))

    return get_loop
