"""Watches code that runs ahead of the calls, whose traces every call inherits, for what must not be frozen in."""

import os
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from . import files, modules


class NotYet(RuntimeError):
    """Code that runs ahead of the calls asked for something that only a call has."""


@dataclass
class Inputs:
    """What some modules took from outside as they ran."""

    read: set[str] = field(default_factory=set)
    written: dict[str, str] = field(default_factory=dict)
    #: Whether they went through all the variables.
    listed: bool = False
    #: Where they drew entropy, if they did.
    drew: str | None = None
    #: Where they used the network or a bucket, if they did.
    needed: str | None = None

    def outdated(self, built_with: dict[str, str]) -> bool:
        """Whether running the modules again, here and now, could give another result."""
        if self.drew or (self.listed and os.environ != built_with):
            return True
        return any(os.environ.get(name) != built_with.get(name) for name in self.read)


project = Inputs()
packages = Inputs()
#: Whether a warm-up request is running.
warming = False
_in_call = False
#: The generators that asked for a random seed, each with the state that it was given instead.
_generators: dict[random.Random, Any] = {}
_urandom = os.urandom
_seed = random.Random.seed


def _inputs() -> Inputs:
    """The inputs of whoever is running. The standard library's own don't count."""
    module = modules.importing[-1] if modules.importing else f"{files.PROJECT}/"
    if files.in_project(module):
        return project
    return packages if module.startswith(f"{files.PACKAGES}/") else Inputs()


def _call_site() -> str:
    frame: Any = sys._getframe()
    while frame and not files.in_project(frame.f_code.co_filename):
        frame = frame.f_back
    if not frame:
        return modules.importing[-1] if modules.importing else "a package"
    return f"{frame.f_code.co_filename.removeprefix(f'{files.PROJECT}/')}:{frame.f_lineno}"


def needs_server(what: str) -> None:
    if not _in_call:
        project.needed = f"{_call_site()} uses {what}"
        raise NotYet(f"a module's top level runs without {what}: move this into the handler")


class _WatchedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        _inputs().read.add(name)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        _inputs().written[name] = value
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[Any]:
        _inputs().listed = True
        return super().__iter__()


def watch_environment(watch: bool) -> None:
    os.environ.__class__ = _WatchedEnviron if watch else os._Environ


def _watched_urandom(size: int, /) -> bytes:
    if not _in_call:
        inputs = _inputs()
        inputs.drew = _call_site()
        if warming and inputs is project:
            raise NotYet("a warm-up request cannot draw entropy")
    return _urandom(size)


def _deferred_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    """Puts off seeding until the call. Drawing a seed sooner would cost the host its snapshot."""
    if a is None and not _in_call:
        _seed(self, len(_generators))
        _generators[self] = self.getstate()
    else:
        _seed(self, a, version)
        if self is not vars(random)["_inst"]:
            _generators.pop(self, None)


def generators_used() -> bool:
    """Whether `random` has given out numbers since this was last asked."""
    states = {generator: generator.getstate() for generator in _generators}
    used = states != _generators
    _generators.update(states)
    return used


def reseed() -> None:
    for generator in _generators:
        _seed(generator, int.from_bytes(_urandom(32)))


def begin_call() -> None:
    global _in_call
    _in_call = True
    reseed()


def install() -> None:
    os.urandom = vars(random)["_urandom"] = _watched_urandom
    random.Random.seed = _deferred_seed  # type: ignore[method-assign]
    # componentize-py calls this on entry to the first export, which may be `start`.
    random.seed = vars(random)["_inst"].seed
    random.seed()
