"""Sends the requests of `urllib` and `requests` through outbound HTTP, since a function has no sockets."""

import importlib
from types import ModuleType, SimpleNamespace
from typing import Any

from . import modules
from .outbound import send


def _head(status: int, headers: list[tuple[str, str]]) -> tuple[str, Any]:
    """The reason phrase, and the headers as `http.client` holds them."""
    from http.client import HTTPMessage, responses

    message = HTTPMessage()
    for name, value in headers:
        message[name] = value
    return responses.get(status, ""), message


def _patch_urllib(urllib: ModuleType) -> None:
    def open_url(_: Any, request: Any) -> Any:
        timeout = request.timeout if isinstance(request.timeout, int | float) else None
        try:
            status, headers, body = send(
                request.get_method(), request.full_url, request.header_items(), request.data, timeout
            )
        except OSError as error:
            raise urllib.URLError(error) from None
        reason, message = _head(status, headers)
        response = urllib.addinfourl(body, message, request.full_url, status)
        response.msg = response.reason = reason
        response.getheader, response.getheaders = message.get, message.items
        return response

    # Without the `ssl` module there is no handler for HTTPS, so this one takes both schemes.
    handler = urllib.HTTPHandler
    handler.http_open = handler.https_open = open_url
    handler.https_request = handler.http_request


def _patch_requests(adapters: ModuleType) -> None:
    urllib3 = importlib.import_module("urllib3")
    importlib.import_module("netrc")  # Each request does.

    def send_request(self: Any, request: Any, stream: bool = False, timeout: Any = None, *_: Any, **__: Any) -> Any:
        fields = [(_text(name), _text(value)) for name, value in request.headers.items()]
        seconds = timeout[-1] if isinstance(timeout, tuple) else timeout
        try:
            status, headers, body = send(request.method, request.url, fields, request.body, seconds)
        except OSError as error:
            kind = adapters.ReadTimeout if isinstance(error, TimeoutError) else adapters.ConnectionError
            raise kind(error, request=request) from None
        reason, message = _head(status, headers)
        raw = urllib3.HTTPResponse(
            body,
            headers,
            status,
            reason=reason,
            preload_content=False,
            decode_content=False,
            request_method=request.method,
            # `requests` reads cookies from here.
            original_response=SimpleNamespace(msg=message, isclosed=lambda: body.closed, close=body.close),
        )
        return self.build_response(request, raw)

    adapters.HTTPAdapter.send = send_request


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def install() -> None:
    modules.after_import.update({"urllib.request": _patch_urllib, "requests.adapters": _patch_requests})
