"""Who may ask: this machine alone, or whoever has the API key."""

import base64
import hashlib
import hmac
import ipaddress
import os
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duoscope.errors import DuoscopeError
from duoscope.serving.errors import ProxyErrors, error_response

KEY_VARIABLE = "DUOSCOPE_API_KEY"
DIGEST_VARIABLE = "DUOSCOPE_API_KEY_SHA256"
_SECURITY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),  # a purged image must not live on in browsers
]


def key_digest() -> str | None:
    """The API key's SHA-256. Replicas get only this, since Ray shows their arguments to whoever sees the cluster."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key:
        return os.environ.get(DIGEST_VARIABLE)
    if len(key) < 16:
        raise DuoscopeError(f"{KEY_VARIABLE} is too short. Use at least 16 random characters: openssl rand -hex 24")
    return hashlib.sha256(key.encode()).hexdigest()


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback


class Guard:
    """Middleware that refuses strangers. Without a key, only this machine is answered, wherever the server listens.

    A page in the user's browser can reach loopback too, by a name of its own or from its own origin.
    """

    def __init__(self, app: ASGIApp, digest: str | None) -> None:
        self.app = app
        self.digest = digest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        respond = refusal or self.app
        await respond(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self.digest is None:
            if _is_from_this_machine(scope, headers) and not _is_from_another_site(headers):
                return None
            return error_response(403, "This server answers requests from its own machine only.")
        if _is_from_another_site(headers):
            return error_response(403, "This server does not answer other sites' pages.")
        if hmac.compare_digest(hashlib.sha256(_key_in(headers)).hexdigest(), self.digest):
            return None
        if scope["path"] == "/healthz":  # for a load balancer, which learns nothing else
            return JSONResponse({"status": "ok"})
        return error_response(401, "Give the API key as `Authorization: Bearer KEY`, or in a browser as the password.")


def _is_from_this_machine(scope: Scope, headers: Headers) -> bool:
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return False
    client = scope.get("client")
    return client is not None and is_loopback(client[0]) and is_loopback(host)


def _is_from_another_site(headers: Headers) -> bool:
    origin = headers.get("origin")
    return origin is not None and origin.partition("//")[2] != headers.get("host", "")


def _key_in(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    key = value if scheme.lower() == "bearer" else headers.get("x-api-key", "")
    return key.strip().encode("latin-1")


def proxy_middleware() -> list[Middleware]:
    """Clusters name this function in `RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH`, so it stays in this module."""
    return [Middleware(ProxyErrors)]
