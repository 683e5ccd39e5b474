"""The results directory: its layout, its manifest, its lock, and checks before writing to it."""

import errno
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from bellmark.envs.support.errors import InputError
from bellmark.envs.support.formatting import format_bytes
from bellmark.runner.storage.atomic_write import PARTIAL_SUFFIX, write_atomically
from bellmark.runner.storage.errors import NO_LOCKS_MESSAGE

FORMAT_VERSION = 1
_MANIFEST_NAME = "bellmark.json"
_LOCK_NAME = "bellmark.lock"


class DirectoryLockedError(InputError):
    """Another command holds the directory's lock."""


@dataclass(frozen=True)
class Manifest:
    """bellmark.json: the format, and what the latest export wrote."""

    format: int = FORMAT_VERSION
    store_revision: int = 0
    #: By each CSV's relative path.
    line_counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class OutputDirectory:
    path: Path

    @property
    def store(self) -> Path:
        return self.path / "store"

    @property
    def configs(self) -> Path:
        """Has the command line and the composed config of each command."""
        return self.path / "configs"

    @property
    def database(self) -> Path:
        return self.store / "rows.sqlite"

    @property
    def dirty_marker(self) -> Path:
        """Exists while the store holds work that the CSVs lack."""
        return self.store / "unmerged"

    @property
    def tuning(self) -> OutputDirectory:
        """The results of the grid points on the tuning seeds."""
        return OutputDirectory(self.path / "tuning")

    @property
    def selections(self) -> Path:
        return self.store / "selections.json"

    @property
    def jobs(self) -> Path:
        return self.store / "jobs"

    @property
    def job_stores(self) -> list[Path]:
        return sorted(self.jobs.glob("*.sqlite"))

    def read_manifest(self) -> Manifest:
        """Return bellmark.json. Raises `InputError` if it is damaged or of another format."""
        if not (path := self.path / _MANIFEST_NAME).exists():
            return Manifest()
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format"]) == FORMAT_VERSION:
                counts = {name: int(count) for name, count in fields.get("line_counts", {}).items()}
                return Manifest(FORMAT_VERSION, int(fields.get("store_revision", 0)), counts)
        except ValueError, KeyError, TypeError, AttributeError:
            raise InputError(
                f"{path} is damaged, or not Bellmark's. If Bellmark wrote this directory, "
                f'replace the content of that file by {{"format": {FORMAT_VERSION}}}.'
            ) from None
        raise InputError(
            f"{self.path} has format {version}, and this release reads format {FORMAT_VERSION}: "
            "upgrade Bellmark."
        )

    def write_manifest(self, manifest: Manifest) -> None:
        """Replace bellmark.json."""
        with write_atomically(self.path / _MANIFEST_NAME) as file:
            file.write(json.dumps(asdict(manifest)).encode() + b"\n")

    def check_symlinks(self) -> None:
        """Raise `InputError` for a symbolic link that a run would write through.

        `write_atomically` follows no link to a file, so only directories and store files matter.
        """
        for name in (self.store.name, self.configs.name, "figures", "tables", "tuning", _LOCK_NAME):
            check_not_symlink(self.path / name)
        for parent, directory_names, file_names in self.store.walk():
            for name in file_names:  # `walk` lists a link to a directory here too.
                check_not_symlink(parent / name)
            if parent == self.store / "logs":  # Each launch has a new directory, with links.
                directory_names.clear()

    def check_writable(self, required_bytes: float) -> None:
        """Raise `InputError` if the path has foreign files or under `required_bytes` free."""
        self.read_manifest()
        existing_path = next(filter(Path.exists, (self.path, *self.path.absolute().parents)))
        if not existing_path.is_dir():
            raise InputError(f"{existing_path} is a file, not a directory: choose another out.")
        if existing_path == self.path:
            names = {path.name for path in self.path.iterdir() if path.suffix != PARTIAL_SUFFIX}
            if _MANIFEST_NAME not in names and names - {_LOCK_NAME}:
                raise InputError(
                    f"{self.path} holds files that Bellmark did not make: choose another out."
                )
            self.check_symlinks()
            if "results.csv" in names and not self.database.exists():
                raise InputError(
                    f"{self.path} lacks {self.database.relative_to(self.path)}, so adding to it "
                    "would lose its rows: copy the whole directory, or choose another out."
                )
        if required_bytes > (free_bytes := shutil.disk_usage(existing_path).free):
            raise InputError(
                f"The results need about {format_bytes(required_bytes)}, and {existing_path} has "
                f"{format_bytes(free_bytes)} free: lower checkpoints or seeds, set keep=summary, "
                "or choose another out."
            )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory if absent, and lock it. Raises `DirectoryLockedError` if locked."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK_NAME, fallback_to_soft=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise DirectoryLockedError(
                f"Another command is writing to {self.path}: wait for it, or choose another out."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            raise InputError(f"Cannot lock {self.path / _LOCK_NAME}. {NO_LOCKS_MESSAGE}") from None
        try:
            if not (self.path / _MANIFEST_NAME).exists():
                self.write_manifest(Manifest())
            self.store.mkdir(exist_ok=True)
            yield
        finally:
            lock.release()


def check_not_symlink(path: Path) -> None:
    """Raise `InputError` if `path` is a symbolic link."""
    if path.is_symlink():
        raise InputError(
            f"{path} is a symbolic link to {path.readlink()}, and Bellmark writes only inside the "
            "results directory: replace the link by a copy of its target, or remove it."
        )


def create_timestamped_directory(name: str) -> OutputDirectory:
    """Create `outputs/TIMESTAMP_NAME`, with a numeric suffix if another command has that name."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    path = Path("outputs", stem)
    attempt = 1
    while True:
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            return OutputDirectory(path)
        attempt += 1
        path = path.with_name(f"{stem}_{attempt}")
