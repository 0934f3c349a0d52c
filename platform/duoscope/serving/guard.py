"""Who may ask: this machine alone, or whoever has the API key. Also the one shape of every error."""

import asyncio
import base64
import hashlib
import hmac
import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duoscope.errors import DuoscopeError

KEY_VARIABLE, DIGEST_VARIABLE = "DUOSCOPE_API_KEY", "DUOSCOPE_API_KEY_SHA256"
BUSY = "The server is busy. Try again in a moment."
_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),  # a purged image must not live on in browsers
]
_EXTRA = {401: {"www-authenticate": 'Basic realm="Duoscope", charset="UTF-8"'}, 503: {"retry-after": "1"}}


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    # A message may repeat a user's text, which need not be valid Unicode.
    body = {"error": {"status": status, "message": message.encode(errors="replace").decode()}}
    return JSONResponse(body, status, headers or _EXTRA.get(status))


def key_digest() -> str | None:
    """Replicas are given only this, since Ray shows their arguments to whoever can see the cluster."""
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()):
        return os.environ.get(DIGEST_VARIABLE)
    if len(key) < 16:
        raise DuoscopeError(f"{KEY_VARIABLE} is too short. Use at least 16 random characters: openssl rand -hex 24")
    return hashlib.sha256(key.encode()).hexdigest()


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host or "")
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost"


class Guard:
    """Without a key, only this machine is answered, wherever the server was told to listen.

    A page in the user's browser can reach loopback too, by a name of its own or from its own origin.
    """

    def __init__(self, app: ASGIApp, digest: str | None) -> None:
        self.app, self.digest = app, digest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        foreign = headers.get("origin", f"//{host}").partition("//")[2] != host
        if self.digest is None:
            with suppress(ValueError):
                caller = (scope.get("client") or [None])[0]
                if is_loopback(urlsplit(f"//{host}").hostname) and is_loopback(caller) and not foreign:
                    return None
            return error_response(403, "This server answers requests from its own machine only.")
        if foreign:
            return error_response(403, "This server does not answer other sites' pages.")
        if hmac.compare_digest(hashlib.sha256(_key_in(headers)).hexdigest(), self.digest):
            return None
        if scope["path"] == "/healthz":  # for a load balancer, which learns nothing else
            return JSONResponse({"status": "ok"})
        return error_response(401, "Give the API key as `Authorization: Bearer KEY`, or in a browser as the password.")


def _key_in(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return (value if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip().encode("latin-1")


class ProxyErrors:
    """When its queue is full or a replica has died, Ray Serve's proxy answers in plain text, or not at all."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        passed, status = False, 500

        async def send_ours(message: Message) -> None:
            nonlocal passed, status
            if message["type"] == "http.response.start":
                status = message["status"]
                passed = status < 500 or Headers(raw=message["headers"]).get("content-type", "").endswith("json")
            if passed:
                await send(message)

        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            await self.app(scope, receive, send_ours)
        except (Exception, asyncio.CancelledError):  # the server would drop the connection, and its next request
            if passed:
                raise
        if not passed:
            lost = "The replica that had this request has stopped. Try again."
            await error_response(503, BUSY if status == 503 else lost)(scope, receive, send)


def proxy_middleware() -> list[Middleware]:
    """For `RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH`."""
    return [Middleware(ProxyErrors)]
