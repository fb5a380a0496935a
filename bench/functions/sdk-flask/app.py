from flask import Flask, request

app = Flask(__name__)


@app.get("/")
def hello() -> str:
    return "hello\n"


@app.get("/users/<user>")
def show(user: str) -> dict[str, object]:
    return {"id": user, "tags": request.args.getlist("tag")}
