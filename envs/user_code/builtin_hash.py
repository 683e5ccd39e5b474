"""Hashing Bellmark's own modules by syntax tree.

A module's hash changes when its code changes, or that of a module in `envs` or `algorithms` that
it imports, directly, indirectly or lazily. Comments, docstrings and formatting do not count, so
editing them keeps stored results and compiled code valid.
"""

import ast
import hashlib
import importlib.util
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from bellmark.envs.support.hashing import compute_hash


class _ParsedFile(NamedTuple):
    tree_hash: bytes
    imported_files: set[Path]


def is_builtin(module_name: str) -> bool:
    """Return whether `module_name` is Bellmark or one of its modules."""
    return module_name.partition(".")[0] == "bellmark"


@cache
def hash_builtin(file: str) -> str:
    """Return the hash of Bellmark's source `file` and of all the files that it imports."""
    visited = {Path(file)}
    pending = [Path(file)]
    while pending:
        imported = _parse_file(pending.pop()).imported_files
        pending += imported - visited
        visited |= imported
    return compute_hash(*sorted(_parse_file(path).tree_hash for path in visited))


@cache
def _parse_file(file: Path) -> _ParsedFile:
    """Serialise the syntax tree breadth first, which is faster than `ast.dump`, and hash it.

    Each kind of token has its own type, so different trees give different token lists.
    """
    tokens: list[object] = []
    imported: set[Path] = set()
    pending: list[Any] = [ast.parse(file.read_bytes(), file)]
    for node in pending:  # The list grows during the loop.
        node_type = type(node)
        if node_type is list:
            children = [child for child in node if not _is_docstring(child)]
            tokens.append(len(children))
            pending += children
        elif node_type is ast.Name:  # The commonest node. Its context follows from its position.
            tokens.append(node.id)
        elif node_type is ast.Constant:
            tokens.append([node.value])
        elif not isinstance(node, ast.AST):  # An identifier, a number or None in a node's field.
            tokens.append((node,))
        else:
            tokens.append(node_type.__name__.encode())
            pending += map(vars(node).get, node._fields)
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.update(_find_imported_files(node))
    tree_hash = hashlib.sha256(ascii(tokens).encode()).digest()
    return _ParsedFile(tree_hash=tree_hash, imported_files=imported)


def _is_docstring(node: object) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant


def _find_imported_files(node: ast.Import | ast.ImportFrom) -> Iterator[Path]:
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):  # An imported name may be a submodule.
        names = [str(node.module), *(f"{node.module}.{name}" for name in names)]
    for name in names:
        yield from _find_module_files(name)


@cache
def _find_module_files(name: str) -> list[Path]:
    parts = name.split(".")
    if not (directory := _find_package_directories().get(".".join(parts[:2]))):
        return []
    target = directory.joinpath(*parts[2:])
    return list(filter(Path.is_file, (target.with_suffix(".py"), target / "__init__.py")))


@cache
def _find_package_directories() -> dict[str, Path]:
    specs = map(importlib.util.find_spec, ("bellmark.envs", "bellmark.algorithms"))
    return {spec.name: Path(str(spec.origin)).parent for spec in specs if spec}
