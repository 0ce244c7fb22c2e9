"""Serves the page and its documents to this machine alone.

The only files that it reads are the traces that it was started with. A request's path names an asset or a
document by looking it up, and never reaches the file system.
"""

from __future__ import annotations

import errno
import os
import socket
import threading
import webbrowser
from contextlib import suppress
from pathlib import PurePath

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from glasswork.errors import OptionError
from glasswork.view.assets import MEDIA_TYPES, assets
from glasswork.view.documents import refusal
from glasswork.view.following import TraceWatcher

HOST = "127.0.0.1"
USUAL_PORT = 8735  # taken if it is free, so that links keep working from one day to the next

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
]


def listen(port: int | None) -> socket.socket:
    """Returns a listening socket. With no port asked for, it takes the usual one, or else any."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((HOST, USUAL_PORT))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        why = (
            "is taken"
            if error.errno == errno.EADDRINUSE
            else f"cannot be used ({os.strerror(error.errno or 0)})"
        )
        raise OptionError(
            f"port {port} {why}. Choose another with --port, or any free one with --port 0."
        ) from None


def address(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}/"


def make_server(watcher: TraceWatcher) -> uvicorn.Server:
    config = uvicorn.Config(
        _application(watcher),
        headers=_HEADERS,
        log_config=None,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)


def open_browser(url: str) -> None:
    """Opens the URL in a thread, since `webbrowser` waits for some browsers. It follows BROWSER."""
    if os.environ.get("BROWSER") != "none":
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def _application(watcher: TraceWatcher) -> Starlette:
    def asset(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in assets():
            return Response("There is no such file.", 404, media_type="text/plain")
        return Response(assets()[name], media_type=MEDIA_TYPES[PurePath(name).suffix])

    def document(request: Request) -> Response:
        if request.query_params:
            status, body = refusal(400, "Documents take no query parameters.")
        else:
            status, body = watcher.answer(request.path_params["path"])
        return Response(body, status, media_type="application/json")

    # The check of the Host header stops a web page that has pointed its own name at this machine.
    return Starlette(
        routes=[Route("/", asset), Route("/api/{path:path}", document), Route("/{name}", asset)],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"], www_redirect=False)],
    )
