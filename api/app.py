"""The HTTP interface; docs/reference/http.md describes it."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse

from tracer import __version__
from tracer.api.metrics.exporter import CONTENT_TYPE, Metrics
from tracer.api.queries import Queries
from tracer.api.routes.ending import create_ending_router
from tracer.api.routes.recordings import Visible, create_router
from tracer.api.server.access import Access
from tracer.api.server.ending import Ending
from tracer.api.server.guard import Guard
from tracer.model import kinds
from tracer.model.errors import TracerError
from tracer.model.text import valid

_STATIC = Path(__file__).parent / "static"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


@dataclass(frozen=True)
class Service:
    """What a server offers."""

    visible: Visible
    metrics: Callable[[bool], bytes]  # given whether the client has no token
    routers: Sequence[APIRouter] = ()  # further routes under /api/v1
    own: Sequence[str] = ()  # installed packages to count as the user's
    ending: Ending | None = None  # if the server ends with its recording
    shown_first: Sequence[Path] = ()  # the recordings that a page opens with, if that is known

    @classmethod
    def of(cls, recordings: list[Path], own: Sequence[str] = ()) -> "Service":
        def visible(_: Request) -> dict[int, Path]:
            return dict(enumerate(recordings))

        return cls(visible, Metrics(recordings).render, own=own, shown_first=recordings)


def create_app(service: Service, access: Access, loopback: bool = True) -> FastAPI:
    app = FastAPI(
        title="tracer",
        version=__version__,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both load scripts from the network
        redoc_url=None,
    )
    app.add_middleware(Guard, access=access, loopback=loopback)
    queries = Queries(service.own)
    routers = create_router(service.visible, queries), create_ending_router(service.ending)
    for router in (*routers, *service.routers):
        app.include_router(router, prefix="/api/v1")
    files = {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in _STATIC.iterdir()
        if path.suffix in _MEDIA_TYPES
    }
    files["kinds.json"] = json.dumps(kinds.for_page()).encode(), "application/json"
    files["index.html"] = _with_preloads(files["index.html"][0], files), _MEDIA_TYPES[".html"]

    @app.exception_handler(TracerError)
    async def explain(_: Request, error: TracerError) -> Response:
        return JSONResponse({"detail": valid(str(error))}, 409)

    @app.exception_handler(RequestValidationError)
    async def reject(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own answer repeats the input, and fails on NaN or a lone surrogate.
        problems = [
            {
                "loc": [valid(part) if isinstance(part, str) else part for part in each["loc"]],
                "msg": valid(each["msg"]),
                "type": each["type"],
            }
            for each in error.errors()
        ]
        return JSONResponse({"detail": problems}, 422)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def health() -> str:
        return "ok\n"

    @app.get("/metrics", response_class=PlainTextResponse)
    def scrape(request: Request) -> Response:
        return Response(service.metrics(not request.state.has_token), media_type=CONTENT_TYPE)

    @app.get("/static/{name}", include_in_schema=False)
    async def static_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        content, media_type = files[name]
        return Response(content, media_type=media_type)

    @app.get("/", include_in_schema=False)
    async def page(request: Request) -> Response:
        if "text/html" in request.headers.get("accept", ""):  # a browser, and no health check
            queries.prepare(list(service.shown_first))
        return await static_file("index.html")

    return app


def _with_preloads(page: bytes, names: Iterable[str]) -> bytes:
    """Name every module, or a browser would find them one level of imports at a time."""
    links = [f'<link rel="modulepreload" href="static/{n}" />' for n in names if n.endswith(".js")]
    return page.replace(b"</head>", "\n".join([*links, "</head>"]).encode(), 1)
