"""The request and response of a plain handler."""

import io
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import IO, Any
from urllib.parse import parse_qsl, unquote, urlsplit
from wsgiref.headers import Headers

HeaderList = Mapping[str, str] | Iterable[tuple[str, str]]


def _headers(headers: HeaderList) -> Headers:
    return Headers(list(headers.items() if isinstance(headers, Mapping) else headers))


class Request:
    """An incoming request. Header names match in any case."""

    def __init__(self, url: str, method: str = "GET", headers: HeaderList = (), body: bytes | IO[bytes] = b"") -> None:
        self.url = url
        self.method = method
        self.headers = _headers(headers)
        #: The body as a file, for reading a large one piece by piece.
        self.stream: IO[bytes] = io.BytesIO(body) if isinstance(body, bytes) else body

    @cached_property
    def path(self) -> str:
        return unquote(urlsplit(self.url).path)

    @cached_property
    def query(self) -> dict[str, str]:
        """The last value of each parameter."""
        return dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))

    @cached_property
    def body(self) -> bytes:
        return self.stream.read()

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


class Response:
    """Text goes out as UTF-8, a dict or a list as JSON, and any other iterable piece by piece as it yields."""

    def __init__(
        self,
        body: str | bytes | dict[str, Any] | list[Any] | Iterable[str | bytes] = b"",
        status: int = 200,
        headers: HeaderList = (),
    ) -> None:
        self.status = status
        self.headers = _headers(headers)
        if isinstance(body, dict | list):
            self.headers.setdefault("content-type", "application/json")
            body = json.dumps(body)
        if isinstance(body, str):
            self.headers.setdefault("content-type", "text/plain; charset=utf-8")
            body = body.encode()
        #: The body, piece by piece.
        self.chunks: Iterable[bytes]
        if isinstance(body, bytes | bytearray):
            self.chunks = [bytes(body)]
        else:
            self.chunks = (chunk.encode() if isinstance(chunk, str) else chunk for chunk in body)

    @property
    def body(self) -> bytes:
        self.chunks = [b"".join(self.chunks)]
        return self.chunks[0]

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)
