"""Who may ask, and what a browser may do with the answer."""

import re
import secrets

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tracer.api.server.access import Access

_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::[0-9]+)?", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuses a request that is too large, comes from another site or lacks the token."""

    def __init__(self, app: ASGIApp, access: Access, loopback: bool) -> None:
        self._app = app
        self._access = access
        self._loopback = loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope, receive)
        try:
            self._check_head_size(scope)
            self._check_host(request)
            _check_site(request)
            request.state.has_token = self._check_token(request)
            unread = [{"type": "http.request", "body": await self._read_body(request)}]
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await answer(scope, receive, send_with_headers)
        except ClientDisconnect:
            return None

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send_with_headers)

    def _check_head_size(self, scope: Scope) -> None:
        limit = self._access.limits.head_bytes
        size = len(scope["raw_path"]) + len(scope["query_string"])
        if size > limit:
            raise HTTPException(414, f"A URL may have {limit:,} bytes.")
        if size + sum(len(name) + len(value) + 4 for name, value in scope["headers"]) > limit:
            raise HTTPException(431, f"A URL and its headers may have {limit:,} bytes.")

    def _check_host(self, request: Request) -> None:
        host = _HOST.fullmatch(request.headers.get("host", ""))
        if not (host and self._access.answers_to(host[1] or host[2], self._loopback)):
            raise HTTPException(
                403,
                "This server does not answer to that host name. Use its address, or add the name "
                "to its allowed hosts (TRACER_ALLOWED_HOSTS).",
            )

    def _check_token(self, request: Request) -> bool:
        """Whether the request has a token that is good for its path. Raises if it needs one."""
        access, path = self._access, request.scope["path"]
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = token.strip().encode() if scheme.lower() == "bearer" else b""
        if path.startswith("/metrics"):
            # A scraper with the wrong token should fail, not lose labels in silence.
            needs_token = access.private_metrics or bool(offered)
            accepted = [access.token, access.metrics_token]
        else:
            needs_token, accepted = path.startswith("/api"), [access.token]
        has_token = any(secrets.compare_digest(offered, each.encode()) for each in accepted if each)
        if needs_token and not has_token:
            detail = "Send `Authorization: Bearer TOKEN` with the token from the printed URL."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        return has_token

    async def _read_body(self, request: Request) -> bytes:
        limit = self._access.limits.body_bytes
        too_large = HTTPException(413, f"A body may have {limit:,} bytes.")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > limit:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
        return bytes(body)


def _check_site(request: Request) -> None:
    headers = request.headers
    # A link from elsewhere, such as a dashboard, may open the page, which holds no data.
    opens_page = (request.method, request.scope["path"]) == ("GET", "/")
    if opens_page and headers.get("sec-fetch-dest") == "document":
        return
    if "sec-fetch-site" in headers:
        is_ours = headers["sec-fetch-site"] in ("same-origin", "none")
    else:  # browsers send that header only to loopback and over TLS
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2].lower() == headers["host"].lower()
    if not is_ours:
        raise HTTPException(403, "Pages of other sites may not send requests to this server.")
