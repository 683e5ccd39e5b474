"""Random streams. A stream is one `uint64` counter of SplitMix64, kept in an array.

Counters come from NumPy's `SeedSequence`, so a seed means the same noise to every algorithm,
and saving a run's arrays saves its position in the stream.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bellmark.envs.compiling import inline

Streams = NDArray[np.uint64]


def make_streams(seed: int, count: int = 1) -> Streams:
    """Return `count` independent streams of `seed`. Stream i does not depend on `count`."""
    return np.asarray(np.random.SeedSequence(seed).generate_state(count, np.uint64), np.uint64)


def make_batch_streams(seeds: range, count: int = 1) -> Streams:
    """Return `make_streams(seed, count)` for each of `seeds`, shape [seeds, count]."""
    return _make_cached_streams(seeds, count).copy()


@lru_cache(maxsize=16)  # A dense grid requests the same few hundred seeds at every point.
def _make_cached_streams(seeds: range, count: int) -> Streams:
    return np.array([make_streams(seed, count) for seed in seeds])


@inline
def draw_uint64(streams: Streams, index: int) -> np.uint64:
    """Advance `streams[index]` and return 64 random bits."""
    bits: np.uint64 = streams[index] + np.uint64(0x9E3779B97F4A7C15)
    streams[index] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(streams: Streams, index: int) -> float:
    """Advance `streams[index]` and return a uniform float in [0, 1)."""
    return float(np.int64(draw_uint64(streams, index) >> np.uint64(11))) * 2.0**-53


@inline
def draw_integer(streams: Streams, index: int, count: int) -> int:
    """Advance `streams[index]` and return a uniform integer in [0, count), for count < 2^32."""
    high_bits = draw_uint64(streams, index) >> np.uint64(32)
    return np.int64((high_bits * np.uint64(count)) >> np.uint64(32))  # type: ignore[return-value]
