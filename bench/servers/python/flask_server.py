"""Serves Flask-Limiter with its moving window, its headers and its memory store."""

from flask import Flask, request
from flask_limiter import Limiter

from serve import COUNT, KEY_HEADER, WINDOW_SECONDS, serve

app = Flask(__name__)
limiter = Limiter(
    key_func=lambda: request.headers[KEY_HEADER],
    app=app,
    default_limits=[f"{COUNT} per {int(WINDOW_SECONDS)} seconds"],
    strategy="moving-window",
    headers_enabled=True,
    storage_uri="memory://",
)


@app.route("/")
def index():
    return "ok"


serve(app)
