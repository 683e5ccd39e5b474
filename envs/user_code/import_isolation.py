"""Importing users' modules from their current source, bypassing Python's caches.

`sys.modules` would return a module as it was before an edit, or a module of the same name from
another directory. A bytecode file records its source's time to the second, so it can miss an edit.
Inside `FreshImports.activate`, users' modules are therefore removed from `sys.modules`, and are
executed again from source. Bellmark and installed libraries are imported as usual.

This uses only documented interfaces: `sys.meta_path`, `sys.path`, `sys.modules` and
`sys.set_lazy_imports_filter`. All are global to the process, so `loading` calls `activate` while
it holds the lock of `seed_generators`.
"""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from bellmark.envs.user_code.origins import is_installed, is_user_spec

#: Every user's file that this process has executed.
executed_files: set[Path] = set()
#: The imports of the files that the current command has loaded.
completed_imports: dict[Path, FreshImports] = {}


class FreshImports:
    """A `sys.meta_path` finder that executes users' modules from source, and records them.

    `read_source` returns the source of a file, which may come from a copy.
    """

    def __init__(self, read_source: Callable[[Path], bytes] = Path.read_bytes) -> None:
        self._read_source = read_source
        #: The executed source by file, and the file by module name.
        self.sources: dict[Path, bytes] = {}
        self.files: dict[str, Path] = {}
        #: For each user's package that is imported inside a function, the importing file.
        self.deferred: dict[str, Path] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of the other finders, with `_FreshLoader` for a user's source file."""
        finders = (finder for finder in sys.meta_path if not isinstance(finder, FreshImports))
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if spec and isinstance(spec.loader, SourceFileLoader) and is_user_spec(spec):
            spec.loader = _FreshLoader(name, str(spec.origin), self)
        return spec

    def compile_file(self, name: str, file: Path) -> CodeType:
        """Record `file` as the source of the module `name`, and return its code."""
        self.files[name], self.sources[file] = file, self._read_source(file)
        executed_files.add(file)
        return compile(self.sources[file], file, "exec", dont_inherit=True)

    @contextmanager
    def activate(self, path: Path | None = None) -> Iterator[None]:
        """Execute users' modules again on import. The siblings of the file `path` take priority.

        Raises `ImportError` if an import inside a function could resolve to two different files.
        """
        with (
            _hide_user_modules(self.deferred),
            _prioritise_directory(str(path.parent)) if path else nullcontext(),
            self._install_finder(),
        ):
            yield
            self._import_deferred()
            if path:
                self._check_module_name_conflicts()
                completed_imports[path] = self

    @contextmanager
    def _install_finder(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()
        # A user's `lazy` imports become eager, because Numba cannot resolve a lazy proxy.
        lazy_filter = sys.get_lazy_imports_filter()
        sys.set_lazy_imports_filter(lambda importer, *_: importer not in self.files)
        try:
            yield
        finally:
            sys.set_lazy_imports_filter(lazy_filter)
            sys.meta_path.remove(self)

    def _import_deferred(self) -> None:
        """Run the imports of users' modules that are inside functions, so that they are hashed."""
        visited: set[str] = set()
        while pending := sorted(self.files.keys() - visited):
            visited.update(pending)
            for importer in pending:
                file = self.files[importer]
                namespace = getattr(sys.modules.get(importer), "__dict__", {})
                for name, members in _find_deferred_imports(self.sources[file]):
                    with suppress(Exception):  # It fails again if the function is called.
                        absolute_name = importlib.util.resolve_name(
                            name, namespace.get("__package__")
                        )
                        package = absolute_name.partition(".")[0]
                        spec = importlib.util.find_spec(package)
                        if spec and is_user_spec(spec):
                            self.deferred[package] = file
                            __import__(absolute_name, fromlist=members)

    def _check_module_name_conflicts(self) -> None:
        """An import inside a function runs later, and gets whichever module then has the name."""
        for earlier in completed_imports.values():
            for name, importer in (earlier.deferred | self.deferred).items():
                first, second = earlier.files.get(name), self.files.get(name)
                if first and second and first != second:
                    raise ImportError(
                        f"{importer} imports {name} inside a function, and both {first.parent} and "
                        f"{second.parent} contain a module of that name. Move that import to the "
                        "top of the file."
                    )


class _FreshLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, imports: FreshImports) -> None:
        super().__init__(name, path)
        self._imports = imports

    def get_code(self, fullname: str | None) -> CodeType:
        return self._imports.compile_file(self.name, Path(self.path))


@contextmanager
def _hide_user_modules(deferred: Container[str]) -> Iterator[None]:
    """Remove users' modules from `sys.modules`, then restore those that must not stay replaced."""
    hidden = {name: sys.modules.pop(name) for name in _list_user_modules()}
    try:
        yield
    finally:
        for name, module in hidden.items():
            # The calling program keeps its modules, so that it can still pickle their classes,
            # unless a hook will import the new version from inside a function.
            is_from_caller = not isinstance(vars(module).get("__loader__"), _FreshLoader)
            is_deferred = name.partition(".")[0] in deferred
            if name not in sys.modules or (is_from_caller and not is_deferred):
                sys.modules[name] = module


@contextmanager
def _prioritise_directory(directory: str) -> Iterator[None]:
    """Put `directory` before the other users' directories in `sys.path`, and then last."""
    if directory not in sys.path:
        sys.path.append(directory)  # It stays, for imports inside functions.
    index = next((index for index, entry in enumerate(sys.path) if not is_installed(entry)), 0)
    sys.path.insert(index, directory)
    try:
        yield
    finally:
        sys.path.remove(directory)


def _list_user_modules() -> list[str]:
    specs = {
        name: spec
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and (spec := vars(module).get("__spec__"))
        if name == spec.name and is_user_spec(spec)
    }
    # A package with an extension module cannot be imported twice.
    native_packages = {
        name.partition(".")[0]
        for name, spec in specs.items()
        if str(spec.origin).endswith(tuple(EXTENSION_SUFFIXES))
    }
    return [name for name in specs if name.partition(".")[0] not in native_packages]


def _find_deferred_imports(source: bytes) -> Iterator[tuple[str, list[str]]]:
    """Yield (module name, imported names) for each import statement inside a function."""
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef):
            for node in ast.walk(function):
                if isinstance(node, ast.Import):
                    yield from ((alias.name, []) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    members = [alias.name for alias in node.names]
                    yield "." * node.level + (node.module or ""), members
