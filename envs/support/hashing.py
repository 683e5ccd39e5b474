"""Truncated SHA-256 hashes, which identify instances, code and runs."""

import hashlib
from collections.abc import Iterable

import numpy as np

from bellmark.envs.arrays import Array

type HashPart = str | bytes | Array


def compute_hash(*parts: HashPart, length: int = 16) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of the concatenated `parts`.

    A string is encoded as UTF-8, and an array contributes its bytes in C order. Results
    directories store these hashes, so the encoding must not change.
    """
    return compute_stream_hash(parts, length)


def compute_stream_hash(parts: Iterable[HashPart], length: int = 16) -> str:
    """Return `compute_hash(*parts, length=length)`, holding one part in memory at a time."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            hasher.update(part.encode())
        elif isinstance(part, bytes):
            hasher.update(part)
        else:
            hasher.update(np.ascontiguousarray(part).data)
    return hasher.hexdigest()[:length]
