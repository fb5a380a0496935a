"""The component's exports. Importing this module builds the image: what is in memory afterwards is saved."""

# These come first, because other modules keep references to the functions that they replace.
from . import files, modules

files.install()
modules.install()

import contextlib

from wit_world import exports
from wit_world.imports.types import IncomingRequest, ResponseOutparam

from . import clients, phase, server
from .project import Project

# The bindings exist only at build time, and these only if the function has buckets.
with contextlib.suppress(ImportError):
    from wit_world.imports import atomics, store  # noqa: F401

clients.install()
project = Project()
project.build()


class Lifecycle(exports.Lifecycle):
    def start(self) -> None:
        project.start()


class IncomingHandler(exports.IncomingHandler):
    def handle(self, request: IncomingRequest, response_out: ResponseOutparam) -> None:
        # Another host doesn't call `start`.
        app = project.start()
        phase.begin_call()
        server.serve(app, request, response_out)
