"""`/api/v1`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.security import HTTPBearer

from tracer.analysis.pictures import Overview, Picture, SpanDetails, StackDetails
from tracer.analysis.results import LineReport, Report
from tracer.api.queries import Queries
from tracer.errors import TracerError
from tracer.store.recording import open_recording
from tracer.text import valid

_LONGEST_RANGE_NS = 2**53  # so that offsets within it are exact in a browser
_Time = Annotated[int, Query(ge=0, lt=2**62, description="Unix time in nanoseconds")]
_Id = Annotated[int, InPath(ge=-(2**63), lt=2**63)]
_Limit = Annotated[int, Query(ge=1, le=1000)]
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong"},
    404: {"description": "No such recording or span"},
    409: {"description": "The recording cannot be read; `detail` says why"},
    429: {"description": "Too many queries are waiting"},
}


# The recordings that the sender of a request may read, by id. A daemon's come and go.
Visible = Callable[[Request], Mapping[int, Path]]


@dataclass
class RecordingEntry:
    id: int
    name: str
    state: str  # live, finished, interrupted or unreadable
    host: str | None
    started_ns: str | None
    duration_ns: int | None
    pids: list[int]


def create_router(visible: Visible) -> APIRouter:
    # `Guard` checks the token; this dependency only declares it in the OpenAPI document.
    router = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))], responses=_REFUSALS)
    queries = Queries()

    Paths = Annotated[Mapping[int, Path], Depends(visible)]

    def path_of(recording: int, paths: Paths) -> Path:
        if recording not in paths:
            raise HTTPException(404, "No such recording.")
        return paths[recording]

    async def chosen(
        paths: Paths,
        recording: Annotated[
            list[int] | None, Query(description="Repeatable. Default: all, together")
        ] = None,
    ) -> list[Path]:
        return [path_of(index, paths) for index in dict.fromkeys(recording or paths)]

    Chosen = Annotated[list[Path], Depends(chosen)]
    One = Annotated[Path, Depends(path_of)]

    @router.get("/recordings")
    def recordings(paths: Paths) -> list[RecordingEntry]:
        """The recordings that this server reads."""
        return [_entry(index, path) for index, path in paths.items()]

    @router.get("/overview", response_model=Overview)
    async def overview(selection: Chosen) -> Response:
        """The extent, coverage, threads and traced windows."""
        return await queries.answer(lambda engine: engine.overview(selection))

    @router.get("/timeline", response_model=Picture)
    async def timeline(
        selection: Chosen,
        start_ns: _Time,
        end_ns: _Time,
        buckets: Annotated[int, Query(ge=1, le=8192)] = 1000,
    ) -> Response:
        """Spans, samples and gaps in a range, merged where they are shorter than a bucket."""
        if not 0 < end_ns - start_ns <= _LONGEST_RANGE_NS:
            raise HTTPException(422, "end_ns must come after start_ns, by at most 104 days.")
        return await queries.answer(lambda e: e.picture(selection, start_ns, end_ns, buckets))

    @router.get("/report", response_model=Report)
    async def report(
        selection: Chosen,
        by: Literal["line", "op", "module", "thread"] = "line",
        limit: _Limit = 50,
    ) -> Response:
        """What `tracer report --json` prints."""
        return await queries.answer(lambda engine: engine.report(selection, by, limit))

    @router.get("/hottest-lines", response_model=LineReport)
    async def hottest_lines(selection: Chosen, limit: _Limit = 10) -> Response:
        """The report by line; for a large recording from its samples alone, to be quick."""
        return await queries.answer(lambda engine: engine.hottest_lines(selection, limit))

    @router.get("/recordings/{recording}/spans/{span_id}", response_model=SpanDetails)
    async def span(path: One, span_id: _Id) -> Response:
        """One span, with its stack and attributes."""
        return await queries.answer(lambda engine: engine.span(path, span_id))

    @router.get("/recordings/{recording}/stacks/{stack_id}", response_model=StackDetails)
    async def stack(path: One, stack_id: _Id) -> Response:
        """One Python stack. An unknown one has no frames and the doubt `unreadable`."""
        return await queries.answer(lambda engine: engine.stack(path, stack_id))

    return router


def _entry(index: int, path: Path) -> RecordingEntry:
    try:
        recording = open_recording(path)
    except TracerError:
        return RecordingEntry(index, valid(path.name), "unreadable", None, None, None, [])
    if not recording.has_manifest:
        return RecordingEntry(index, recording.name, recording.state, None, None, None, [])
    manifest = recording.manifest
    return RecordingEntry(
        index,
        recording.name,
        recording.state,
        manifest.host,
        str(manifest.started_ns),
        recording.until_ns - manifest.started_ns,
        [process.pid for process in manifest.processes],
    )
