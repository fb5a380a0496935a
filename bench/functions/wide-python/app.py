"""A route for each job of the `wide` benchmark."""

import gzip
import re
from collections import Counter
from pathlib import Path
from typing import Any

from jinja2 import Template
from linguine import Request, Response

PAGE = Template(Path("orders.html").read_text(), autoescape=True)
REQUEST = re.compile(r'"(GET|POST) /([a-z]+)/[0-9]+ HTTP/1\.1" ([0-9]{3})')


def render(orders: list[Any]) -> Response:
    return Response(PAGE.render(orders=orders), headers={"content-type": "text/html; charset=utf-8"})


def bill(order: dict[str, Any]) -> dict[str, Any]:
    cents = sum(line["quantity"] * line["cents"] for line in order["lines"])
    return {"id": order["id"], "customer": order["customer"], "cents": cents}


def app(request: Request) -> Response:
    match request.path:
        case "/":
            return render([])
        case "/template":
            return render(request.json())
        case "/json":
            return Response([bill(order) for order in request.json() if not order["paid"]])
        case "/regex":
            return Response(Counter(" ".join(parts) for parts in REQUEST.findall(request.text)))
        case "/gzip":
            return Response(gzip.compress(request.body, compresslevel=6, mtime=0))
    return Response("no such route\n", 404)
