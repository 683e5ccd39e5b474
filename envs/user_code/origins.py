"""Classifying code: a user's code is whatever is neither Bellmark's nor an installed library's."""

import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from bellmark.envs.user_code.builtin_hash import is_builtin

_STDLIB = sysconfig.get_path("stdlib")
_STDLIB_ARCHIVE = str(
    Path(_STDLIB).with_name(f"python{sysconfig.get_config_var('py_version_nodot')}.zip")
)


def is_installed(path: str) -> bool:
    """Return whether `path` is in the standard library or in an installed package."""
    return (
        path.startswith(_STDLIB + os.sep)
        or path in (_STDLIB, _STDLIB_ARCHIVE)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))  # noqa: PTH206
    )


def is_user_namespace(namespace: dict[str, Any]) -> bool:
    """Return whether `namespace` holds the globals of a user's module."""
    name = str(namespace.get("__name__"))
    if is_builtin(name):
        return False
    if file := namespace.get("__file__"):
        return not is_installed(str(file))
    return name.partition(".")[0] not in sys.stdlib_module_names


def is_user_spec(spec: ModuleSpec) -> bool:
    """Return whether `spec` describes a user's module or namespace package."""
    paths = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return not is_builtin(spec.name) and any(not is_installed(str(path)) for path in paths)
