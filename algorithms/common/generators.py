"""`setup.rng`: a NumPy Generator for compiled hooks, whose state is saved like an array."""

import ctypes

import numpy as np
from numpy.typing import NDArray

#: Separates a learner's generator from `make_streams(seed)` and from `default_rng(seed)`.
_SPAWN_KEY = (0x726E67,)
#: SFC64's state has no pointers: four words, and one for a buffered 32-bit draw and its flag.
_StateBuffer = ctypes.c_uint64 * 5


def make_rng(seed: int) -> np.random.Generator:
    """Return the learner's generator for `seed`."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=_SPAWN_KEY)))


def has_state_view(value: object) -> bool:
    """Return whether `value` is a generator that `get_state_view` accepts."""
    return isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.SFC64


def get_state_view(rng: np.random.Generator) -> NDArray[np.uint64]:
    """Return the state of `rng`, from `make_rng`, as an array. Writing to it sets the state."""
    buffer = _StateBuffer.from_address(rng.bit_generator.ctypes.state_address)
    vars(buffer)["owner"] = rng  # The array keeps the buffer alive, and the buffer the memory.
    return np.frombuffer(buffer, np.uint64)
