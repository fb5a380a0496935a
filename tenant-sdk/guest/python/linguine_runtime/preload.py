"""Does at build time the importing that would otherwise be repeated in every call."""

import ast
import contextlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator

from . import files, modules

#: What the interpreter imports behind a program's back.
_IMPLICIT = ["_strptime", "linecache", "tokenize"] + [
    f"encodings.{codec}"
    for codec in ("ascii", "cp1252", "idna", "latin_1", "punycode", "unicode_escape", "utf_16", "utf_8_sig")
]
_INDENTED_IMPORT = re.compile(rb"^[ \t]+(?:from|import) ([\w.]+)", re.MULTILINE)


class NativeCode(Exception):
    """A package can't do without its machine code."""


def source_of(name: str) -> str | None:
    """The file of a module, found without importing its parents."""
    stems = (f"{folder}/{name.replace('.', '/')}" for folder in sys.path)
    return next(
        (path for stem in stems for path in (f"{stem}/__init__.py", f"{stem}.py") if os.path.isfile(path)), None
    )


def _imports(node: ast.AST, package: str, optional: bool = False) -> Iterator[tuple[str, bool]]:
    """Each module that `node` may import, and whether it is under an `if` or a `try`."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, optional) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with contextlib.suppress(ImportError):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield base, optional
            yield from ((f"{base}.{alias.name}", optional) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _imports(child, package, optional or isinstance(node, ast.If | ast.Try))


def _native_package(top: str) -> str | None:
    """The name of the installed package that holds machine code under the top-level name `top`."""
    prefixes = (f"{top}/", f"{top}.")
    if not any(path.removeprefix(f"{files.PACKAGES}/").startswith(prefixes) for path in files.native):
        return None
    for entry in os.listdir(files.PACKAGES):
        if entry.endswith(".dist-info"):
            with open(f"{files.PACKAGES}/{entry}/RECORD") as record:
                if any(line.startswith(prefixes) for line in record):
                    return entry.partition("-")[0]
    return top


def blame_native_code(error: BaseException | None) -> None:
    """Raises `NativeCode` if that is why an import failed."""
    while isinstance(error, ImportError):
        if package := _native_package((error.name or "").partition(".")[0]):
            raise NativeCode(
                f"the package {package} needs native code, which a function cannot run: use a pure-Python package"
            )
        error = error.__cause__ or error.__context__


def dependencies(main: str) -> None:
    """Compiles the project's modules that `main` can reach, and imports all the others that they name."""
    queue, seen = [(name, False) for name in (main, *_IMPLICIT)], set()
    for name, optional in queue:
        if (name, optional) in seen:
            continue
        seen.add((name, optional))
        parent = name.rpartition(".")[0]
        path = source_of(name)
        if path and files.in_project(path):
            modules.compiled(path)
            with open(path, "rb") as file:
                queue += _imports(ast.parse(file.read()), name if path.endswith("/__init__.py") else parent)
            queue += [(parent, optional)] if parent else []
        elif not files.in_project(source_of(name.partition(".")[0]) or "") and (path or not parent):
            try:
                importlib.import_module(name)
            except Exception as error:
                # Any other failure shows, with its line, if the project does run the import.
                if not optional:
                    blame_native_code(error)


def lazy_imports() -> None:
    """Compiles the modules that the loaded packages import inside their functions."""
    for module in list(sys.modules.values()):
        path = getattr(module, "__file__", None) or ""
        if path.startswith(f"{files.PACKAGES}/"):
            with open(path, "rb") as file:
                names = set(_INDENTED_IMPORT.findall(file.read()))
            for name in names:
                # The pattern matches prose too.
                with contextlib.suppress(ImportError, SyntaxError):
                    absolute = importlib.util.resolve_name(name.decode(), module.__package__)
                    if absolute not in sys.modules and (source := source_of(absolute)):
                        modules.compiled(source)
