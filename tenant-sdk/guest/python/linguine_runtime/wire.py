"""WASI's headers and bodies, as Python's lists and files."""

import io
from collections.abc import Iterable
from typing import Any

from componentize_py_types import Err
from wit_world.imports.streams import StreamError_Closed
from wit_world.imports.types import Fields, OutgoingBody

#: The host sets these itself, and refuses a message that has one.
_RESERVED = frozenset(
    [
        "connection",
        "host",
        "http2-settings",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ]
)


def to_fields(headers: Iterable[tuple[str, str]]) -> Fields:
    try:
        return Fields.from_list(
            [(name, value.encode("latin-1")) for name, value in headers if name.lower() not in _RESERVED]
        )
    except Err:
        raise ValueError("a header's name or value has a character that HTTP forbids") from None


def from_fields(fields: Fields) -> list[tuple[str, str]]:
    with fields:
        return [(name, value.decode("latin-1")) for name, value in fields.entries()]


class Reader(io.RawIOBase):
    """The body of an incoming request or response. It opens when it is first read."""

    def __init__(self, message: Any) -> None:
        #: Each depends on the one before, and must be dropped before it.
        self._resources = [message]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if len(self._resources) == 1:
            body = self._resources[0].consume()
            self._resources += [body, body.stream()]
        data = b""
        try:
            while len(buffer) and not data:
                data = self._resources[-1].blocking_read(len(buffer))
        except Err as error:
            if not isinstance(error.value, StreamError_Closed):
                raise ConnectionError(f"the body broke off: {error.value.value.to_debug_string()}") from None
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        while self._resources:
            self._resources.pop().__exit__(None, None, None)
        super().close()


class Writer:
    """The body of an outgoing request or response."""

    def __init__(self, body: OutgoingBody) -> None:
        self._body = body
        self._stream = body.write()

    def write(self, data: bytes) -> None:
        sent = 0
        try:
            while sent < len(data):
                if room := self._stream.check_write():
                    self._stream.write(data[sent : sent + room])
                    sent += room
                else:
                    with self._stream.subscribe() as ready:
                        ready.block()
        except Err:
            raise BrokenPipeError("the other side has gone, or the body is longer than its content-length") from None

    def close(self, whole: bool) -> None:
        """Ends the body. One that isn't whole is broken off, so that the other side can tell."""
        self._stream.__exit__(None, None, None)
        if not whole:
            self._body.__exit__(None, None, None)
            return
        try:
            OutgoingBody.finish(self._body, None)
        except Err:
            raise ValueError("the body is shorter than its content-length") from None
