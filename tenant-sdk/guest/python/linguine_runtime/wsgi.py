"""WSGI, which every kind of handler is turned into."""

import inspect
import io
import sys
import traceback
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import IO, Any
from urllib.parse import unquote

from linguine import Request, Response
from linguine._call import later

from . import files

Headers = list[tuple[str, str]]
Environ = dict[str, Any]
Application = Callable[[Environ, Callable[..., Any]], Iterable[bytes]]
#: Sends a status and headers, and returns the function that sends the body.
SendHead = Callable[[int, Headers], Callable[[bytes], object]]

_USUAL_NAMES = ("app", "application", "handler")


class NoHandler(Exception):
    """The main module has nothing that can answer a request."""


def describe(error: BaseException) -> str:
    """A traceback with the project's own paths, and without this runtime's frames."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith((f"{files.LIBRARY}/", "<frozen"))]
    return "".join(trace.format()).replace(f'"{files.PROJECT}/', '"').rstrip()


def _plain(handler: Callable[[Request], Any]) -> Application:
    def app(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        url = f"{environ['wsgi.url_scheme']}://{environ['HTTP_HOST']}{environ['REQUEST_URI']}"
        result = handler(Request(url, environ["REQUEST_METHOD"], environ["linguine.headers"], environ["wsgi.input"]))
        if not isinstance(result, Response | str | bytes | dict | list):
            raise TypeError(f"the handler must return a Response, text, bytes, a dict or a list, not {result!r:.40}")
        response = result if isinstance(result, Response) else Response(result)
        start_response(f"{response.status:d} ", response.headers.items())
        return response.chunks

    return app


def failing(reason: str) -> Application:
    def handler(_: Request) -> Response:
        print(reason, file=sys.stderr)
        return Response("Internal Server Error\n", 500)

    return _plain(handler)


def application(module: ModuleType, name: str) -> Application:
    """Joins the module's handler, WSGI or plain, and its `scheduled` function."""
    found = next((getattr(module, each) for each in ([name] if name else _USUAL_NAMES) if hasattr(module, each)), None)
    scheduled = getattr(module, "scheduled", None)
    if found is None and scheduled and not name:
        app = _plain(lambda _: Response("Not Found\n", 404))
    elif not callable(found):
        wanted = name or "app or handler"
        raise NoHandler(f'{module.__name__} has no {wanted}: define it, or set main = "MODULE:OBJECT" in linguine.toml')
    elif inspect.iscoroutinefunction(found) or inspect.iscoroutinefunction(type(found).__call__):
        raise NoHandler(f"{module.__name__} is asynchronous (ASGI): use a WSGI framework, or a plain `def` handler")
    else:
        app = _plain(found) if len(inspect.signature(found).parameters) == 1 else found
    if not callable(scheduled):
        return app

    def with_cron(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        if "HTTP_LINGUINE_CRON" not in environ:
            return app(environ, start_response)
        scheduled(environ["HTTP_LINGUINE_CRON"])
        start_response("204 No Content", [])
        return ()

    return with_cron


def environ_of(method: str, scheme: str, authority: str, target: str, headers: Headers, body: IO[bytes]) -> Environ:
    path, _, query = target.partition("?")
    host, _, port = authority.rpartition(":")
    if not port.isdigit():
        host, port = authority, "443" if scheme == "https" else "80"
    environ: Environ = {}
    for name, value in headers:
        # `x_user` would pass for the `x-user` that a proxy vouches for.
        if "_" not in name:
            key = name.upper().replace("-", "_")
            key = key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
            separator = "; " if key == "HTTP_COOKIE" else ", "
            environ[key] = f"{environ[key]}{separator}{value}" if key in environ else value
    if client := environ.get("HTTP_FORWARDED", "").partition("for=")[2].partition(";")[0].strip('"'):
        environ["REMOTE_ADDR"] = client[1:].partition("]")[0] if client[0] == "[" else client.partition(":")[0]
    environ |= {
        "REQUEST_METHOD": method,
        "REQUEST_URI": target,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "HTTP_HOST": authority,
        "SERVER_NAME": host,
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scheme,
        "wsgi.input": body,
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": False,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
        "linguine.headers": headers,
    }
    return environ


def run(app: Application, environ: Environ, send_head: SendHead) -> bool:
    """Runs one request, logging what it raises. Returns whether the response that went out is whole."""
    head: tuple[int, Headers] | None = None
    send: Callable[[bytes], object] | None = None

    def write(data: bytes) -> None:
        nonlocal send
        if not isinstance(data, bytes):
            raise TypeError(f"a response's body must be bytes, not {type(data).__name__}")
        if head is None:
            raise RuntimeError("the application did not call start_response")
        send = send or send_head(*head)
        send(data)

    def start_response(status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], None]:
        nonlocal head
        if exc_info and send:
            raise exc_info[1]
        head = int(status[:3]), headers
        return write

    try:
        chunks = app(environ, start_response)
        try:
            for chunk in chunks:
                if chunk:
                    write(chunk)
            write(b"")
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
    except (Exception, SystemExit) as error:
        print(describe(error), file=sys.stderr)
        if send:
            return False
        send_head(500, [("content-type", "text/plain")])(b"Internal Server Error\n")
    return True


def finish_work() -> None:
    """Does what `wait_until` has queued."""
    while later:
        try:
            later.pop(0)()
        except Exception as error:
            print(describe(error), file=sys.stderr)


def rehearse(app: Application, target: str) -> int:
    """Runs a `GET` with nobody listening, and returns its status."""
    statuses = []

    def send_head(status: int, _: Headers) -> Callable[[bytes], object]:
        statuses.append(status)
        return len

    whole = run(app, environ_of("GET", "http", "localhost", target, [], io.BytesIO()), send_head)
    finish_work()
    return statuses[0] if whole else 500
