"""A disk cache of what Hydra composes from the built-in files, which takes 0.1 s each time."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import hydra
import omegaconf

from bellmark.envs.support.hashing import compute_hash
from bellmark.runner.config import catalog
from bellmark.runner.storage.atomic_write import write_atomically


def load_or_compose(
    overrides: Sequence[str], compose: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Return `compose()`, or its stored result for equal `overrides`, files and libraries.

    The result must have its interpolations unresolved. A damaged entry is composed again.
    """
    path = catalog.CONF / "__pycache__" / f"composition-{compute_hash(repr(list(overrides)))}.txt"
    inputs_hash = _hash_inputs()
    with suppress(OSError, SyntaxError, ValueError, LookupError, TypeError):
        return dict(ast.literal_eval(path.read_text("ascii"))[inputs_hash])
    tree = compose()
    with suppress(OSError), write_atomically(path) as file:  # The installation may be read-only.
        file.write(ascii({inputs_hash: tree}).encode())
    return tree


def _hash_inputs() -> str:
    files = [(str(path), path.read_bytes()) for path in sorted(catalog.CONF.rglob("*.yaml"))]
    return compute_hash(repr([hydra.__version__, omegaconf.__version__, files]))
