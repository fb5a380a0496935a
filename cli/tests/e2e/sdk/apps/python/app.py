"""One route for each behaviour of the Python runtime."""

import logging
import os
import random
import secrets
import time
import urllib.request
import uuid
from pathlib import Path

import linguine
import requests
from flask import Flask, render_template, request

TOKEN = os.environ["TOKEN"]
DRAWN = {"random": random.random, "secrets": secrets.token_hex}.get(os.environ.get("DRAW"), str)()
logging.basicConfig(level=os.environ.get("LEVEL", "WARNING"))

app = Flask(__name__)
data = linguine.Bucket("data")
own_generator = random.Random()
calls = 0


def outcome(work):
    try:
        return work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@app.get("/warmed")
def warmed():
    global calls
    calls += 1
    return [calls]


@app.get("/env")
def env():
    logging.info("the level came from the server")
    return [TOKEN, linguine.secret("TOKEN"), linguine.config("N", int), outcome(lambda: linguine.config("TOKEN", int))]


@app.get("/random")
def draw():
    return [DRAWN, random.random(), own_generator.random(), str(uuid.uuid4()), secrets.token_hex()]


@app.get("/lazy")
def lazy():
    import statistics

    import shop

    return [statistics.median([1, 2, 9]), shop.PRICES, "é".encode("cp437").hex(), __import__("colorsys").ONE_THIRD > 0]


@app.get("/page")
def page():
    return render_template("page.html", name=request.args["name"])


@app.get("/files")
def files():
    return {
        "found": sorted(str(path) for path in Path().rglob("*.cs[sv]")),
        "hidden": os.path.exists(".env"),
        "write": outcome(lambda: Path("static/site.css").write_text("")),
    }


@app.post("/echo")
def echo():
    return request.get_data()


@app.post("/fetch")
def fetch():
    url = request.get_data(as_text=True)
    return [
        outcome(lambda: requests.post(url, data="requests", timeout=60).text),
        outcome(lambda: urllib.request.urlopen(url, b"urllib").read().decode()),
        outcome(lambda: linguine.fetch(url, "POST", json=["fetch"]).json()[0]),
    ]


@app.get("/bucket")
def bucket():
    data.put("k/text", "é")
    data.put_json("k/json", {"a": 1})
    data.put("k/gone", b"")
    data.delete("k/gone")
    return {
        "values": [data.get("k/text").decode(), data.get_json("k/json"), data.get("k/gone")],
        "keys": data.list("k/"),
        "count": [data.increment("n"), data.increment("n", 4)],
        "unlisted": outcome(lambda: linguine.Bucket("other").get("k")).partition(":")[0],
    }


@app.get("/later")
def later():
    def work():
        while not data.get("go"):
            time.sleep(0.02)
        data.put("later", "done")

    linguine.wait_until(work)
    return ""


@app.get("/throw")
def throw():
    from shop import fail

    fail("in the handler")


@app.get("/broken-stream")
def broken_stream():
    from shop import fail

    yield "first"
    fail("in a stream")
