"""A cron job that checks a site each minute, and a Flask page that shows how it has fared."""

import os
from datetime import UTC, datetime

import requests
from flask import Flask, render_template
from linguine import Bucket

SITE = os.environ["SITE"]
app = Flask(__name__)
checks = Bucket("uptime")


def scheduled(cron: str) -> None:
    try:
        result = str(requests.get(SITE, timeout=10).status_code)
    except requests.RequestException as error:
        result = type(error).__name__
    check = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "result": result}
    checks.put_json("recent", [check, *checks.get_json("recent", [])][:60])


@app.get("/")
def status() -> str:
    return render_template("status.html", site=SITE, checks=checks.get_json("recent", []))


@app.get("/health")
def health() -> str:
    # As the warm-up request, this leaves the template compiled for every call.
    render_template("status.html", site=SITE, checks=[])
    return "ok\n"
