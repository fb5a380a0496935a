"""Imports from the embedded files, at build time and after it."""

import sys
from collections.abc import Callable
from importlib.machinery import FileFinder, SourceFileLoader
from types import CodeType, ModuleType

from . import files

#: The files of the modules that are being imported, innermost last.
importing: list[str] = []
#: What to do to a module, by name, once it has been imported.
after_import: dict[str, Callable[[ModuleType], None]] = {}
_compiled: dict[str, CodeType] = {}


def compiled(path: str) -> CodeType:
    """A file's code. What the build compiles, no call has to."""
    if path not in _compiled:
        with open(path, "rb") as file:
            _compiled[path] = compile(file.read(), path, "exec", dont_inherit=True)
    return _compiled[path]


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def get_code(self, fullname: str | None) -> CodeType:
        return compiled(self.path)

    def exec_module(self, module: ModuleType) -> None:
        importing.append(self.path)
        try:
            super().exec_module(module)
        finally:
            importing.pop()
        if self.name in after_import:
            after_import[self.name](module)


def forget(folder: str) -> None:
    """Makes the modules under `folder` run again when they are next imported."""
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
        if any(place.startswith(f"{folder}/") for place in places):
            del sys.modules[name]


def install() -> None:
    sys.dont_write_bytecode = True
    tool_folders = [folder for folder in sys.path if folder in ("/world", files.LIBRARY, "/bundled")]
    sys.path[:] = [files.PROJECT, f"{files.PROJECT}/src", files.STANDARD_LIBRARY, files.PACKAGES, *tool_folders]
    sys.path_hooks[:] = [FileFinder.path_hook((_Loader, [".py"]))]
    sys.path_importer_cache.clear()
