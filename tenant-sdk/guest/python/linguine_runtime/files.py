"""A read-only file system in memory. A function has no files, but imports, templates and package data need them."""

import builtins
import errno
import io
import os
import posix
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

PROJECT = "/app"
PACKAGES = "/packages"
STANDARD_LIBRARY = "/python"
#: componentize-py numbers the folders on its command line. These hold this code, and the build's settings and report.
LIBRARY = "/0"
EXCHANGE = "/3"
_SOURCES = {PROJECT: "/1", PACKAGES: "/2", STANDARD_LIBRARY: "/python"}
#: The parts of the standard library that are for desktops and terminals.
_UNUSABLE = tuple(
    f"{STANDARD_LIBRARY}/{name}"
    for name in ("_pyrepl", "config-", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle", "venv")
)

#: Each file's size and content. Content outside the project is compressed, since little of it is ever read.
_files: dict[str, tuple[int, bytes]] = {}
_folders: dict[str, list[str]] = {}
#: The machine code that was left out.
native: list[str] = []
#: Every file's time. Validators such as ETags are made from it, so it must change with the content.
_built = int(time.time())


def _load(source: str, target: str) -> None:
    names = _folders[target] = []
    for entry in os.scandir(source):
        path = f"{target}/{entry.name}"
        if entry.name.endswith((".so", ".pyd", ".dylib")) or ".so." in entry.name:
            native.append(path)
        elif entry.name != "__pycache__" and not path.startswith(_UNUSABLE):
            names.append(entry.name)
            if entry.is_dir():
                _load(entry.path, path)
            else:
                with open(entry.path, "rb") as file:
                    data = file.read()
                _files[path] = len(data), data if in_project(path) else zlib.compress(data, 1)
    names.sort()


def in_project(path: str) -> bool:
    return path.startswith(f"{PROJECT}/")


def _embedded(path: Any) -> str | None:
    """The absolute form of `path`, if it is one of ours."""
    if isinstance(path, int):
        return None
    absolute = os.path.normpath(os.path.join(PROJECT, os.fsdecode(path)))
    return absolute if f"/{absolute.split('/')[1]}" in _SOURCES else None


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _stat(path: str, **_: Any) -> os.stat_result:
    if path in _folders:
        mode, size = stat.S_IFDIR | 0o555, 0
    elif path in _files:
        mode, size = stat.S_IFREG | 0o444, _files[path][0]
    else:
        raise _error(errno.ENOENT, path)
    times = {f"st_{kind}time{unit}": _built * scale for kind in "amc" for unit, scale in (("", 1.0), ("_ns", 10**9))}
    return os.stat_result((mode, hash(path) & 0xFFFFFFFF, 0, 1, 0, 0, size, _built, _built, _built), times)


def _access(path: str, mode: int, **_: Any) -> bool:
    return (path in _files or path in _folders) and not mode & os.W_OK


def _listdir(path: str) -> list[str]:
    if path not in _folders:
        raise _error(errno.ENOTDIR if path in _files else errno.ENOENT, path)
    return list(_folders[path])


def _open(
    path: str,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    **_: Any,
) -> IO[Any]:
    if set(mode) & set("wax+"):
        raise OSError(errno.EROFS, "A function's files are read-only; keep data in a bucket", path)
    if path not in _files:
        raise _error(errno.EISDIR if path in _folders else errno.ENOENT, path)
    data = _files[path][1]
    file = io.BytesIO(data if in_project(path) else zlib.decompress(data))
    file.name = path
    return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)


class _Entry:
    """What `os.scandir` yields."""

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.path = os.path.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)


class _Scan(Iterator[_Entry]):
    """What `os.scandir` returns. Its paths start as the caller spelt the folder."""

    def __init__(self, folder: Any = ".") -> None:
        self._entries = iter([_Entry(os.fsdecode(folder), name) for name in os.listdir(folder)])

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _overlay(ours: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    def call(path: Any = ".", *args: Any, **options: Any) -> Any:
        path = options.pop("file", path)
        embedded = _embedded(path)
        return real(path, *args, **options) if embedded is None else ours(embedded, *args, **options)

    # Unlike a function, this doesn't turn into a method when a class keeps a reference to it.
    return staticmethod(call)


def install() -> None:
    for target, source in _SOURCES.items():
        _load(source, target)
    ours: dict[str, Callable[..., Any]] = {"stat": _stat, "lstat": _stat, "access": _access, "listdir": _listdir}
    replacements = {name: _overlay(function, getattr(os, name)) for name, function in ours.items()}
    # The import system calls `posix` directly.
    for module in os, posix:
        vars(module).update(replacements, scandir=_Scan, getcwd=lambda: PROJECT)
    builtins.open = io.open = _overlay(_open, io.open)
