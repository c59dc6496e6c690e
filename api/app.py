"""The HTTP interface; docs/http.md describes it."""

from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from tracer import __version__
from tracer.api.guard import Guard
from tracer.api.metrics import CONTENT_TYPE, Metrics
from tracer.api.routes import create_router
from tracer.errors import TracerError
from tracer.text import valid

_STATIC = Path(__file__).parent / "static"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def create_app(recordings: list[Path], token: str, loopback: bool) -> FastAPI:
    app = FastAPI(
        title="tracer",
        version=__version__,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both load scripts from the network
        redoc_url=None,
    )
    app.add_middleware(Guard, token=token, loopback=loopback)

    def visible(_: Request) -> dict[int, Path]:
        return dict(enumerate(recordings))

    app.include_router(create_router(visible), prefix="/api/v1")
    metrics = Metrics(recordings)
    files = {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in _STATIC.iterdir()
        if path.suffix in _MEDIA_TYPES
    }

    @app.exception_handler(TracerError)
    async def explain(_: Request, error: TracerError) -> Response:
        return JSONResponse({"detail": valid(str(error))}, 409)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def health() -> str:
        return "ok\n"

    @app.get("/metrics", response_class=PlainTextResponse)
    def scrape() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE)

    @app.get("/static/{name}", include_in_schema=False)
    async def static_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        content, media_type = files[name]
        return Response(content, media_type=media_type)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return await static_file("index.html")

    return app
