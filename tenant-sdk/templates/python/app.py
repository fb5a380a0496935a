from linguine import Request, Response, config


def app(request: Request) -> Response:
    """A plain handler. A WSGI application, such as `Flask(__name__)`, can take its place."""
    if request.path == "/health":
        return Response("ok\n")
    greeting = config("GREETING", str, "hello")
    return Response(f"{greeting}, {request.query.get('name', 'world')}\n")
