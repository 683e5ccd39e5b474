"""The labels of the user's presets, kept with the results so that `plot` needs no config."""

import json
from pathlib import Path

from bellmark.envs.support.errors import InputError
from bellmark.runner.storage.atomic_write import write_atomically

_RELATIVE_PATH = Path("configs", "labels.json")


def read_preset_labels(directory: Path) -> dict[str, str]:
    """Return the labels, by algorithm name, that the results `directory` has recorded."""
    path = directory / _RELATIVE_PATH
    if not path.is_file():
        return {}
    try:
        return {name: str(label) for name, label in json.loads(path.read_bytes()).items()}
    except ValueError, AttributeError:
        raise InputError(f"{path} is not a JSON mapping of labels: correct or delete it.") from None


def update_preset_labels(directory: Path, labels: dict[str, str | None]) -> None:
    """Record `labels`, by algorithm name. None removes an earlier label."""
    old_labels = read_preset_labels(directory)
    new_labels = {name: str(label) for name, label in (old_labels | labels).items() if label}
    if new_labels != old_labels:
        with write_atomically(directory / _RELATIVE_PATH) as file:
            file.write(json.dumps(new_labels, indent=2).encode())
