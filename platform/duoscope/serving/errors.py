"""The one shape of every error that the server answers with, including those of Ray Serve's proxy."""

import asyncio

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BUSY = "The server is busy. Try again in a moment."
_REPLICA_LOST = "The replica that had this request has stopped. Try again."
_HEADERS_BY_STATUS = {
    401: {"www-authenticate": 'Basic realm="Duoscope", charset="UTF-8"'},
    503: {"retry-after": "1"},
}


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    # A message may repeat a user's text, which need not be valid Unicode.
    valid_message = message.encode(errors="replace").decode()
    body = {"error": {"status": status, "message": valid_message}}
    return JSONResponse(body, status, headers or _HEADERS_BY_STATUS.get(status))


class ProxyErrors:
    """Middleware for the proxy, which answers in plain text, or not at all, if it is full or a replica has died."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        forwarded = False
        status = 500

        async def forward_if_ours(message: Message) -> None:
            nonlocal forwarded, status
            if message["type"] == "http.response.start":
                status = message["status"]
                content_type = Headers(raw=message["headers"]).get("content-type", "")
                forwarded = status < 500 or content_type.endswith("json")
            if forwarded:
                await send(message)

        try:
            await self.app(scope, receive, forward_if_ours)
        except (Exception, asyncio.CancelledError):  # the server would drop the connection, and its next request
            if forwarded:
                raise
        if not forwarded:
            response = error_response(503, BUSY if status == 503 else _REPLICA_LOST)
            await response(scope, receive, send)
