"""What a call can ask of the platform, buckets aside."""

import os
from collections.abc import Callable
from json import dumps
from typing import Any, TypeVar, cast

from ._messages import HeaderList, Response, _headers

T = TypeVar("T")

#: The work that `wait_until` has queued. The runtime does it when the response has gone.
later: list[Callable[[], object]] = []

_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def secret(name: str) -> str:
    """A secret, or a variable of the manifest's `[env]`."""
    if name not in os.environ:
        raise KeyError(f"{name} is not set: add it to [env] in linguine.toml, or use `linguine secret set`")
    return os.environ[name]


def config(name: str, kind: Callable[[str], T], default: T | None = None) -> T:
    """A variable as a `kind`, such as `str`, `int` or `bool`. Without a default, it must be set."""
    if default is not None and name not in os.environ:
        return default
    text = secret(name)
    try:
        return cast(T, _FLAGS[text.lower()]) if kind is bool else kind(text)
    except (KeyError, ValueError):
        # The original error would put the value, perhaps a secret, in the log.
        raise ValueError(f"{name} is not a valid {getattr(kind, '__name__', 'value')}") from None


def fetch(
    url: str,
    method: str = "GET",
    headers: HeaderList = (),
    body: bytes = b"",
    json: Any = None,
    timeout: float | None = None,
) -> Response:
    """Sends a request to an origin in the manifest's `allow` list. It follows no redirects, and raises `OSError`."""
    from linguine_runtime.outbound import send

    fields = _headers(headers)
    if json is not None:
        fields.setdefault("content-type", "application/json")
        body = dumps(json).encode()
    status, received, stream = send(method, url, fields.items(), body, timeout)
    return Response(iter(stream.read1, b""), status, received)


def wait_until(work: Callable[[], object]) -> None:
    """Calls `work` after the response has been sent, within the call's limits."""
    later.append(work)
