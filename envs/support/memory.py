"""Checking the memory that a job needs against the limit, before any of it is allocated."""

from functools import cache

from bellmark.envs.support.errors import InputError
from bellmark.envs.support.formatting import format_bytes
from bellmark.envs.support.memory_sources import MemoryLimit, list_memory_limits


@cache
def get_tightest_limit() -> MemoryLimit:
    """Return the limit on this process that leaves the smallest budget."""
    return min(list_memory_limits(), key=lambda limit: limit.budget_bytes)


def get_memory_limit() -> int:
    """Return the number of bytes that one command may plan to use."""
    return get_tightest_limit().budget_bytes


def check_memory_limit(size: float, subject: str, fix: str) -> None:
    """Raise `InputError` if `size` bytes exceed `get_memory_limit()`.

    The message starts with `subject` ("A log of 9 rows") and ends with `fix` ("lower episodes").
    """
    if size > get_memory_limit():
        limit = get_tightest_limit()
        raise InputError(
            f"{subject} needs about {format_bytes(size)} of memory, and the limit is "
            f"{format_bytes(get_memory_limit())} (half of what is usable under {limit.source}, "
            f"{format_bytes(limit.total_bytes)}): {fix}."
        )
