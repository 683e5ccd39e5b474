"""Numba's disk cache, keyed by a source hash and the CPU in place of the file's time and line.

Numba's own key misses an edit to an inlined function, and changes when a comment is edited. This
overrides internals of `numba.core.caching`: `FunctionCache._index_key`, its `_cache_file`, and the
`Dispatcher._cache` that holds it.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching

from bellmark.envs.support.hashing import compute_hash


class _VersionedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._function_name = function.__qualname__

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return sig

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # A file name per CPU: two machines that share an index can both claim one data file.
        cpu = compute_hash(repr(target_context.codegen().magic_tuple()), length=12)
        file_name = f"{self._function_name}-{cpu}-{sys.implementation.cache_tag}{sys.abiflags}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, file_name, None)
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs only another compilation.
            super().save_overload(sig, data)


def enable_cache(dispatcher: Any) -> None:
    """Cache `dispatcher`, whose qualified name holds its version, if a directory is writable."""
    with suppress(RuntimeError):  # Numba's "no locator available".
        dispatcher._cache = _VersionedCache(dispatcher.py_func)
