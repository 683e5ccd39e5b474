"""Loading users' files, and the hash that identifies a loaded module.

A file is executed once per command, and again if it or a module that it imports has been edited.
Its `Snapshot` is taken directly afterwards, so a hook that changes a global changes no hash. The
hash covers the source of the file and of its sibling modules, and every value that the module's
functions, classes and `HASHED_CONSTANTS` reach, such as data read from a file on import.
"""

import pkgutil
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from bellmark.envs.support.errors import InputError
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.user_code.builtin_hash import hash_builtin, is_builtin
from bellmark.envs.user_code.code_hash import Traversal, hash_code
from bellmark.envs.user_code.import_isolation import FreshImports, completed_imports, executed_files
from bellmark.envs.user_code.seeding import GeneratorStates, get_states, seed_generators

USER_PREFIX = "bellmark_user_"
#: The constants that Bellmark reads from a user's module. The user's functions need not read them,
#: so they are roots of the hash. The families' declarations are in a higher layer, and a module's
#: family is unknown until it is loaded; a test keeps this set equal to those declarations.
HASHED_CONSTANTS = frozenset(
    {"FAMILY", "NEEDS", "METRICS"}  # algorithms
    | {"MODEL_BASED", "ON_POLICY", "SPARSE", "STATE_FEATURES"}
    | {"ACTIONS", "FEATURES", "BOUND"}  # policy files and critic files
)


@dataclass
class Snapshot:
    """A user's module as it was when loaded, before any hook could change its globals."""

    hash: str
    imports: FreshImports
    random_states: GeneratorStates
    #: The key `bounds_check`, which the runner sets before the hooks are compiled.
    bounds_check: bool = True
    #: The names that the code of a `NamedObject` reads; None for a file, whose source shows them.
    referenced_names: frozenset[str] | None = None

    @property
    def is_object(self) -> bool:
        """Whether the module stands for an object of the running program, and has no file."""
        return self.referenced_names is not None


#: What the current command has loaded: modules by path, and objects by dotted name.
_modules: dict[Path, ModuleType] = {}
_named_objects: dict[str, Any] = {}
#: The `copy_directory` with which each path was loaded.
_copy_directories: dict[Path, Path] = {}


def compute_source_hash(*modules: ModuleType) -> str:
    """Return one hash of the behaviour of `modules`, which are built-in or users' modules."""
    hashes = (
        hash_builtin(str(module.__file__))
        if is_builtin(module.__name__)
        else get_snapshot(module).hash
        for module in modules
    )
    return compute_hash(*hashes)


def unload_user_modules() -> None:
    """Clear the loaded modules at the start of a command: the data that they read may differ."""
    _modules.clear()
    _named_objects.clear()
    _copy_directories.clear()
    completed_imports.clear()


def load_user_module(path: Path, copy_directory: Path | None = None) -> ModuleType:
    """Return the module of the user's file `path`, which may import its sibling modules.

    If `copy_directory` has a copy of one of those files, the copy is executed under the original's
    path, in later calls too. Any error raises `InputError` with the user's file and line.
    """
    path = path.resolve()
    if copy_directory := copy_directory or _copy_directories.get(path):
        _copy_directories[path] = copy_directory

    def read_source(file: Path) -> bytes:
        if copy_directory and file.is_relative_to(path.parent):
            copy = copy_directory / file.relative_to(path.parent)
            return (copy if copy.is_file() else file).read_bytes()
        return file.read_bytes()

    try:
        sources = get_snapshot(_modules[path]).imports.sources if path in _modules else {}
        if not sources or any(read_source(file) != source for file, source in sources.items()):
            _modules[path] = _execute_file(path, read_source(path), FreshImports(read_source))
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}.") from None
    except Exception as error:
        raise InputError(
            f"{find_user_frame(error) or path}: {type(error).__name__}: {error}"
        ) from None
    return _modules[path]


def resolve_user_name(name: str) -> Any:
    """Return `pkgutil.resolve_name(name)`, importing users' modules again in each command."""
    if name not in _named_objects:
        imports = FreshImports()
        with seed_generators(None):
            with imports.activate():
                value = pkgutil.resolve_name(name)
            if isinstance(value, ModuleType):
                get_snapshot(value, imports)
        _named_objects[name] = value
    return _named_objects[name]


def get_snapshot(module: ModuleType, imports: FreshImports | None = None) -> Snapshot:
    """Return the snapshot of a user's or library's `module`, taking it on the first call."""
    if "__snapshot__" not in vars(module):
        vars(module)["__snapshot__"] = _take_snapshot(module, imports or FreshImports())
    snapshot: Snapshot = vars(module)["__snapshot__"]
    return snapshot


def is_user_module(module: ModuleType) -> bool:
    """Return whether `module` was returned by `load_user_module` or `build_object_module`."""
    return module.__name__.startswith(USER_PREFIX)


def get_user_sources(module: ModuleType) -> dict[Path, bytes]:
    """Return the loaded source, by path, of `module` and the sibling modules that it imports."""
    return _get_sibling_sources(module, get_snapshot(module).imports.sources)


def get_user_files() -> set[Path]:
    """Return the path of every user's file that this process has executed."""
    return executed_files


def find_user_frame(error: BaseException) -> str | None:
    """Return `FILE, line N` for the innermost frame of `error` in a user's file, or None."""
    location = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if Path(frame.f_code.co_filename) in executed_files:
            location = f"{frame.f_code.co_filename}, line {line}"
    # Compiled code leaves no frames, so `hook_compiler` sets this attribute.
    return getattr(error, "user_location", location)


def _execute_file(path: Path, source: bytes, imports: FreshImports) -> ModuleType:
    # Without the directory, so that a moved file keeps its compiled code.
    name = USER_PREFIX + hash_code(path.name, source)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    with seed_generators(None):
        with imports.activate(path):
            exec(imports.compile_file(name, path), vars(module))
        get_snapshot(module, imports)
    return module


def _take_snapshot(module: ModuleType, imports: FreshImports) -> Snapshot:
    traversal = Traversal(
        (name, value)
        for name, value in vars(module).items()
        if name in HASHED_CONSTANTS or (callable(value) and not name.startswith("__"))
    )
    sources = _get_sibling_sources(module, imports.sources).values()
    return Snapshot(
        hash=hash_code(traversal.hash, sorted(sources)),
        imports=imports,
        random_states=get_states(traversal.objects),
    )


def _get_sibling_sources(module: ModuleType, sources: dict[Path, bytes]) -> dict[Path, bytes]:
    directory = Path(str(vars(module).get("__file__"))).parent
    return {file: source for file, source in sources.items() if file.is_relative_to(directory)}
