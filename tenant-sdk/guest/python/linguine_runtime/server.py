"""Serves one WASI request with a WSGI application."""

import io
import sys
from collections.abc import Callable

from componentize_py_types import Ok
from wit_world.imports.types import IncomingRequest, Method_Other, OutgoingResponse, ResponseOutparam, Scheme_Https

from . import wire, wsgi


def serve(app: wsgi.Application, request: IncomingRequest, response_out: ResponseOutparam) -> None:
    case = request.method()
    method = case.value if isinstance(case, Method_Other) else type(case).__name__.removeprefix("Method_").upper()
    scheme = "https" if isinstance(request.scheme(), Scheme_Https) else "http"
    authority, target = request.authority() or "localhost", request.path_with_query() or "/"
    headers = wire.from_fields(request.headers())
    writers = []

    def send_head(status: int, headers: wsgi.Headers) -> Callable[[bytes], object]:
        if not 200 <= status <= 599:
            raise ValueError(f"{status} is not the status of a final response")
        has_body = method != "HEAD" and status not in (204, 304)
        response = OutgoingResponse(wire.to_fields(headers))
        response.set_status_code(status)
        if has_body:
            writers.append(wire.Writer(response.body()))
        ResponseOutparam.set(response_out, Ok(response))
        return writers[0].write if has_body else len

    with io.BufferedReader(wire.Reader(request), 16384) as body:
        whole = wsgi.run(app, wsgi.environ_of(method, scheme, authority, target, headers, body), send_head)
        for writer in writers:
            try:
                writer.close(whole)
            except ValueError as error:
                print(error, file=sys.stderr)
        wsgi.finish_work()
