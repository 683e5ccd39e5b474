"""Making users' plain-Python code reproducible when it draws random numbers without the run's seed.

Inside `seed_generators`, every draw is a function of the seed. That covers the global generators of
`np.random` and `random`, a generator in a module's globals, and one created without a seed. On
exit, the states of the NumPy and Python generators are restored.

Internals that this depends on:

- `np.random.mtrand._rand` and `random._inst` are the generators behind the module-level functions.
- `np.random.bit_generator.randbits` is the entropy source of an unseeded `default_rng()`, and
  `random.Random.seed` is that of an unseeded `Random()`. Both are replaced temporarily.
- `numba._helperlib.rnd_seed` seeds the separate generators that compiled code draws from.
"""

import pickle
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

import numba._helperlib
import numpy as np

from bellmark.envs.support.errors import InputError

#: The global generators are shared by threads, so one hook runs at a time.
_lock = threading.RLock()
#: `active` is true while this thread is inside `seed_generators`.
_local = threading.local()
_bit_generators: Any = np.random.bit_generator
_helperlib: Any = numba._helperlib
_original_seed = random.Random.seed
GLOBAL_GENERATORS = (np.random.mtrand._rand, random._inst)

#: Pairs of a generator and a saved state.
type GeneratorStates = list[tuple[Any, Any]]


def get_states(objects: Iterable[object] = ()) -> GeneratorStates:
    """Return the states of the global generators, and of the generators among `objects`."""
    generator_types = np.random.BitGenerator | np.random.RandomState | random.Random
    generators: list[Any] = list(GLOBAL_GENERATORS)
    generators += [
        value
        for value in objects
        if isinstance(value, generator_types) and not isinstance(value, random.SystemRandom)
        if value not in GLOBAL_GENERATORS
    ]
    return [(generator, _get_state(generator)) for generator in generators]


@contextmanager
def seed_generators(
    seed: int | None, initial: GeneratorStates | None = None
) -> Iterator[random.Random]:
    """Make every draw inside the context a function of `seed` and `initial`.

    The generators in `initial` start from their saved states, mixed with `seed` unless it is None.
    Without `initial`, the global generators are seeded from `seed` alone. Yields the entropy source
    from which a generator that is created without a seed takes one.
    """
    with _lock:
        previous = get_states(generator for generator, _ in initial or ())
        entropy = random.Random(f"bellmark {seed}")
        if initial is None:
            np.random.seed(entropy.getrandbits(32))  # noqa: NPY002
            random.seed(entropy.getrandbits(32))
        else:
            for generator, state in initial:
                _set_state(generator, state)
                if seed is not None:
                    _mix_in_seed(generator, entropy.getrandbits(32))
        for pointer in (_helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()):
            _helperlib.rnd_seed(pointer, entropy.getrandbits(32))
        try:
            with _replace_system_entropy(entropy):
                yield entropy
        finally:
            for generator, state in previous:
                _set_state(generator, state)


def seed_hooks(module: ModuleType, names: Iterable[str], initial: GeneratorStates) -> None:
    """Wrap the functions `names` of `module`, where defined, in `seed_generators(seed, initial)`.

    The seed is read from a call's arguments. A `start` hook that receives no seed and draws random
    numbers raises `InputError`, because all seeds would get the same draws.
    """
    for name in names:
        hook = getattr(module, name, None)
        if callable(hook) and not hasattr(hook, "is_seeded"):
            setattr(module, name, _wrap_hook(hook, name, module, initial))


def _wrap_hook(
    hook: Callable[..., Any], name: str, module: ModuleType, initial: GeneratorStates
) -> Callable[..., Any]:
    @wraps(hook, updated=())
    def call_seeded(*arguments: Any, **keywords: Any) -> Any:
        if getattr(_local, "active", False):  # Another hook called this one.
            return hook(*arguments, **keywords)
        # An environment is one instance, whatever the run's seed.
        seed = None if name == "build" else _find_seed(arguments)
        with seed_generators(seed, initial) as entropy:
            entropy_state = entropy.getstate()
            result = hook(*arguments, **keywords)
            is_unseeded_start = name == "start" and seed is None
            if is_unseeded_start and (
                entropy.getstate() != entropy_state
                or any(_has_advanced(generator, state) for generator, state in initial)
            ):
                raise InputError(
                    f"{module.__file__}: start draws random numbers, but in this family it does "
                    "not receive the run's seed. Draw from `streams` in a compiled hook, or use "
                    "np.random.default_rng(0) inside start for values that all seeds share."
                )
            return result

    vars(call_seeded)["is_seeded"] = True
    return call_seeded


def _find_seed(arguments: tuple[Any, ...]) -> int | None:
    """Return the seed in an estimator's `data` or a learner's `setup`, or None."""
    for argument in arguments:
        if hasattr(argument, "logs") and hasattr(argument, "seed"):
            return int(argument.seed)
        if isinstance(streams := getattr(argument, "streams", None), np.ndarray):
            return int(streams.flat[0])
    return None


@contextmanager
def _replace_system_entropy(entropy: random.Random) -> Iterator[None]:
    """Seed new generators from `entropy` in place of the operating system's entropy."""

    def set_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        _original_seed(self, entropy.getrandbits(128) if a is None else a, version)

    random_class: Any = random.Random
    previous = _bit_generators.randbits, random_class.seed, getattr(_local, "active", False)
    _bit_generators.randbits = entropy.getrandbits
    random_class.seed = set_seed
    _local.active = True
    try:
        yield
    finally:
        _bit_generators.randbits, random_class.seed, _local.active = previous


def _get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.state


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.state = state


def _mix_in_seed(generator: Any, seed: int) -> None:
    """Reseed from `seed` and the current state, so that a seed in the user's file still counts."""
    if isinstance(generator, random.Random):
        generator.seed(seed ^ generator.getrandbits(32))
    elif isinstance(generator, np.random.RandomState):
        generator.seed(seed ^ int(generator.randint(2**32)))
    else:
        generator.state = type(generator)([seed, generator.random_raw()]).state


def _has_advanced(generator: Any, state: Any) -> bool:
    return pickle.dumps(_get_state(generator)) != pickle.dumps(state)
