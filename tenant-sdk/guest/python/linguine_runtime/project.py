"""Loads the project: at build time, and again on the server if the deployed environment makes a difference."""

import gc
import importlib
import io
import json
import os
import sys
import traceback
from typing import Any, NoReturn

from . import files, modules, phase, preload, wsgi
from .wsgi import Application


def _report(kind: str, text: str = "") -> None:
    """Tells the build something: see `Report` in the SDK's `build/image.rs`."""
    with open(f"{files.EXCHANGE}/report", "a") as report:
        print("@linguine", json.dumps({"kind": kind, "text": text}), file=report)


def _refuse(text: str) -> NoReturn:
    _report("refuse", text)
    raise RuntimeError("the build was refused")


class Project:
    def __init__(self) -> None:
        with open(f"{files.EXCHANGE}/settings.json", "rb") as file:
            settings = json.load(file)
        self._module, _, self._object = settings["main"].partition(":")
        self._warmup: list[str] = settings["warmup"]
        self._env: dict[str, str] = settings["env"]
        self._app: Application | None = None
        self._started: Application | None = None

    def build(self) -> None:
        os.environ.clear()
        os.environ.update(self._env)
        phase.install()
        phase.watch_environment(True)
        # The tool keeps only a few kilobytes of output, and fails when they are full.
        sys.stdout, sys.stderr = _Output(sys.stdout), _Output(sys.stderr)
        try:
            self._import_at_build()
            for path in self._warmup if self._app else ():
                self._warm_at_build(path)
            preload.lazy_imports()
        finally:
            phase.watch_environment(False)
            _Output.held = None
        _settle()
        _report("done")

    def _import_at_build(self) -> None:
        try:
            preload.dependencies(self._module)
            phase.generators_used()
            try:
                self._app = self._import()
            except ImportError as error:
                preload.blame_native_code(error)
                raise
        except (preload.NativeCode, wsgi.NoHandler) as error:
            _refuse(str(error))
        except (Exception, SystemExit) as error:
            missing = _missing_variables(error)
            if not missing:
                _refuse(wsgi.describe(error))
            _report("note", f"{self._module} needs {missing} as it loads, so it will load on the server")
        if phase.generators_used():
            phase.project.drew = self._module
        if place := phase.packages.drew or phase.project.drew:
            _report("note", f"{place} draws randomness as it loads, so it will load again for each call, which is slow")

    def _warm_at_build(self, path: str) -> None:
        _report("warming", path)
        problem = self._warm(path)
        if problem and problem[0] == "refuse":
            _refuse(problem[1] + "".join(f"\n{line}" for line in "".join(_Output.held or ()).splitlines()[-40:]))
        if problem:
            _report(*problem)

    def _warm(self, path: str) -> tuple[str, str] | None:
        """Runs a warm-up request. Returns what to report if its traces can't be kept."""
        assert self._app
        drew, phase.project.drew, phase.project.needed = phase.project.drew, None, None
        phase.warming = True
        status = wsgi.rehearse(self._app, path)
        phase.warming = False
        place, phase.project.drew = phase.project.drew, drew
        if phase.generators_used() or place:
            return "refuse", f"{place or 'it'} draws randomness, which would be the same in every call"
        if phase.project.needed:
            return "skip", phase.project.needed
        return ("refuse", f"it answered {status}") if status >= 500 else None

    def _import(self) -> Application:
        return wsgi.application(importlib.import_module(self._module), self._object)

    def _import_again(self) -> Application:
        modules.forget(files.PROJECT)
        _reset_logging()
        self._app = self._import()
        return self._app

    def start(self) -> Application:
        if self._started is None:
            try:
                self._started = self._start()
            except BaseException as error:
                missing = _missing_variables(error)
                if not missing:
                    print(wsgi.describe(error), file=sys.stderr)
                    raise SystemExit(f"{self._module} failed to load") from None
                # A function gets its secrets once it exists, so its first deploy has to succeed without them.
                self._started = wsgi.failing(f"{wsgi.describe(error)}\nSet {missing} with `linguine secret set`.")
            phase.watch_environment(False)
        return self._started

    def _start(self) -> Application:
        new_packages = phase.packages.outdated(self._env)
        new_project = new_packages or phase.project.outdated(self._env)
        phase.watch_environment(True)
        if new_packages:
            modules.forget(files.PACKAGES)
        else:
            # componentize-py empties the environment after the build.
            os.environ.update(phase.packages.written)
        if self._app and not new_project:
            os.environ.update(phase.project.written)
            return self._app

        phase.project.drew = phase.packages.drew = None
        app = self._import_again()
        # After a draw the host repeats all this for each call, so warming up would only add to it.
        if phase.generators_used():
            phase.reseed()
            return self._import_again()
        if phase.project.drew or phase.packages.drew:
            return app
        if any(self._warm(path) for path in self._warmup):
            app = self._import_again()
        _settle()
        return app


def _missing_variables(error: BaseException) -> str:
    """The unset variables that could be why the project failed to load: the error or the failing code names them."""
    if isinstance(error, SyntaxError | ImportError | NameError | phase.NotYet):
        return ""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    constants = [value for code in codes if files.in_project(code.co_filename) for value in code.co_consts]
    unset = [name for name in sorted(phase.project.read) if name not in os.environ]
    return ", ".join([name for name in unset if name in str(error)] or [name for name in unset if name in constants])


def _reset_logging() -> None:
    """`logging.basicConfig` does nothing a second time, and `addHandler` would print each line twice."""
    if logging := sys.modules.get("logging"):
        for logger in logging.root, *logging.root.manager.loggerDict.values():
            if isinstance(logger, logging.Logger):
                logger.handlers = [handler for handler in logger.handlers if isinstance(handler, logging.NullHandler)]


def _settle() -> None:
    """Hides all that exists from the collector, whose marks would be pages to roll back after each call."""
    gc.collect()
    gc.freeze()


class _Output(io.TextIOBase):
    """Holds back what the build prints. Log handlers keep a reference to it, so afterwards it writes through."""

    held: list[str] | None = []  # noqa: RUF012

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.buffer = stream.buffer

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if _Output.held is None:
            self._stream.write(text)
        else:
            _Output.held.append(text)
        return len(text)
