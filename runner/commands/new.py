"""`bellmark new`: write a family's template algorithm."""

import argparse
import shlex
from importlib.resources import files
from pathlib import Path

from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", choices=catalog.list_options("family"))
    parser.add_argument("file", type=Path, metavar="FILE.py")


def main(options: argparse.Namespace) -> int:
    path = options.file
    if path.suffix != ".py":
        raise InputError(f"{path} must end in .py, as in {path.stem or 'mine'}.py.")
    if path.exists():
        raise InputError(f"{path} exists already: choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((files("bellmark.algorithms") / options.family / "template.py").read_bytes())
    name = shlex.quote(str(path))
    print(f"Wrote {path}. Edit it, then:\n  bellmark check {name}\n  run algo={name}")
    return 0
