"""Recording a command in `configs/`: its command line, and a config that repeats its runs."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

from bellmark.runner.planning.config_export import format_config
from bellmark.runner.storage.atomic_write import write_atomically
from bellmark.runner.storage.output_directory import OutputDirectory


def choose_record_path(directory: OutputDirectory) -> Path:
    """Return the next numbered file in `configs/`. The caller holds the directory's lock."""
    stems = (path.stem for path in directory.configs.glob("*.yaml"))
    last_number = max((int(stem) for stem in stems if stem.isdecimal()), default=0)
    return directory.configs / f"{last_number + 1:03}.yaml"


def write_record(path: Path, command: str, config: dict[str, Any]) -> None:
    """Write `config` to `path`, below comments with `command` and the circumstances of its run."""
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    comments = (f"Command: {command}", f"Directory: {Path.cwd()}", f"Time: {started}")
    # A line break would end a comment, and YAML rejects control characters and surrogates.
    lines = (re.sub(r".", _escape_unprintable, text, flags=re.DOTALL) for text in comments)
    path.parent.mkdir(exist_ok=True)
    with write_atomically(path) as file:
        file.write(("".join(f"# {line}\n" for line in lines) + format_config(config)).encode())


def _escape_unprintable(match: re.Match[str]) -> str:
    return match[0] if match[0].isprintable() else ascii(match[0])[1:-1]
