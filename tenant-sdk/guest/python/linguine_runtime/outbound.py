"""Outbound HTTP. The host makes the connection, and does the TLS."""

import io
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from componentize_py_types import Err
from wit_world.imports import outgoing_handler, types

from . import phase, wire


def _failure(code: Any, host: str) -> OSError:
    reason = type(code).__name__.removeprefix("ErrorCode_")
    if isinstance(code, types.ErrorCode_HttpRequestDenied):
        return PermissionError(f"the request to {host} was denied: is it in `allow` in linguine.toml?")
    kind = TimeoutError if reason.endswith("Timeout") else ConnectionError
    return kind(f"the request to {host} failed: {reason} {getattr(code, 'value', None) or ''}".rstrip())


def _options(timeout: float | None) -> types.RequestOptions | None:
    if timeout is None:
        return None
    options, nanoseconds = types.RequestOptions(), int(min(max(timeout, 0), 86400) * 1e9)
    options.set_connect_timeout(nanoseconds)
    options.set_first_byte_timeout(nanoseconds)
    options.set_between_bytes_timeout(nanoseconds)
    return options


def _chunks(body: Any) -> Iterable[bytes]:
    """The pieces of any body that `urllib` or `requests` takes."""
    if hasattr(body, "read"):
        body = iter(lambda file=body: file.read(65536) or None, None)  # type: ignore[misc]
    elif isinstance(body, str | bytes | bytearray | memoryview):
        body = [body]
    return (chunk.encode() if isinstance(chunk, str) else bytes(chunk) for chunk in body or ())


def send(
    method: str, url: str, headers: Iterable[tuple[str, str]], body: Any, timeout: float | None
) -> tuple[int, list[tuple[str, str]], io.BufferedReader]:
    """Returns the response's status, headers and body."""
    phase.needs_server("the network")
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    if parts.scheme not in ("http", "https") or not host:
        raise ValueError("a URL must start with https:// or http://, and a host")
    headers = list(headers)
    if body and isinstance(body, bytes) and all(name.lower() != "content-length" for name, _ in headers):
        headers.append(("content-length", str(len(body))))
    request = types.OutgoingRequest(wire.to_fields(headers))
    try:
        known = getattr(types, f"Method_{method.title()}", None)
        request.set_method(known() if known else types.Method_Other(method))
        request.set_scheme(types.Scheme_Https() if parts.scheme == "https" else types.Scheme_Http())
        request.set_authority(host)
        request.set_path_with_query((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    except Err:
        raise ValueError("the method or the URL has a character that HTTP forbids") from None

    writer, whole = wire.Writer(request.body()), False
    try:
        future = outgoing_handler.handle(request, _options(timeout))
        for chunk in _chunks(body):
            writer.write(chunk)
        whole = True
    except Err as error:
        raise _failure(error.value, host) from None
    except BrokenPipeError:
        pass  # The response, or the error in its place, says why.
    finally:
        writer.close(whole)

    with future:
        with future.subscribe() as ready:
            ready.block()
        outcome: Any = future.get()
    result = outcome.value
    if isinstance(result, Err):
        raise _failure(result.value, host)
    response = result.value
    return response.status(), wire.from_fields(response.headers()), io.BufferedReader(wire.Reader(response), 65536)
