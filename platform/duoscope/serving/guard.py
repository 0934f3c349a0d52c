"""Keeps other web sites away from a server on loopback, and gives every error one shape."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOCAL = ("localhost", "127.0.0.1", "::1")


def error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": {"status": status, "message": message}}, status)


class LocalOnly:
    """A page in the user's browser can reach loopback, by a name of its own or from its own origin."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not _is_local(Headers(scope=scope)):
            await error_response(403, "This server answers requests from its own machine only.")(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def _is_local(headers: Headers) -> bool:
    host = headers.get("host", "")
    try:
        return urlsplit(f"//{host}").hostname in _LOCAL and headers.get("origin", f"http://{host}") == f"http://{host}"
    except ValueError:
        return False
