"""The routes under `/api/v1` that read recordings."""

import functools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.security import HTTPBearer

from tracer.analysis.diagnosis.finding import Diagnosis
from tracer.analysis.reports.results import Report
from tracer.analysis.reports.results.lines import LineReport
from tracer.analysis.timeline import types
from tracer.analysis.timeline.memory_types import LiveMemory, MemoryTrack, WhoseMemory
from tracer.analysis.timeline.status import snapshot_of
from tracer.analysis.timeline.status_types import SnapshotStatus
from tracer.api.queries import Queries, note_request
from tracer.api.routes.selection import (
    LONGEST_RANGE_NS,
    UNIX_TIME,
    Selected,
    SelectedInRange,
    checked_range,
)
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.selection import Frames
from tracer.model.text import valid
from tracer.store.manifest_file import MANIFEST_NAME, load_manifest
from tracer.store.recording import open_recording

_MAX_RECORDINGS = 1024
_Time = Annotated[int, UNIX_TIME]
_Id = Annotated[int, InPath(ge=-(2**63), lt=2**63)]
_STEP_INDEX = Query(ge=0, le=2**53)
_Limit = Annotated[int, Query(ge=1, le=1000)]
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong"},
    404: {"description": "No such recording, span or file"},
    409: {"description": "The recording cannot be read; `detail` says why"},
    422: {"description": "A parameter is wrong; `detail` is text, or a list of problems"},
    429: {"description": "Too many queries are waiting"},
}

_log = logging.getLogger(__name__)

# The recordings that the sender of a request may read, by id. A daemon's come and go.
Visible = Callable[[Request], Mapping[int, Path]]


@dataclass
class RecordingEntry:
    """One recording in the list of those that a server reads."""

    id: int
    name: str
    state: str  # live, finished, interrupted or unreadable
    host: str | None
    started_ns: str | None
    duration_ns: int | None
    pids: list[int]
    snapshot: SnapshotStatus | None = None


async def _hidden(
    hide: Annotated[str, Query(max_length=512, description="Kinds, with commas between")] = "",
    shortest_ns: Annotated[int, Query(ge=0, le=LONGEST_RANGE_NS)] = 0,
) -> tuple[frozenset[str], int]:
    return frozenset(filter(None, hide.split(","))), shortest_ns


async def _whose(
    of_recording: Annotated[
        int, Query(ge=0, le=_MAX_RECORDINGS, description="Its position among the chosen")
    ] = 0,
    of_pid: Annotated[
        int | None,
        Query(ge=0, lt=2**31, description="Default: its ranks, or the process with most steps"),
    ] = None,
) -> tuple[int, int | None]:
    return of_recording, of_pid


_Whose = Annotated[tuple[int, int | None], Depends(_whose)]
_Device = Annotated[str | None, Query(max_length=64, description="Such as `cpu` or `cuda:0`")]
_Hidden = Annotated[tuple[frozenset[str], int], Depends(_hidden)]


def create_router(visible: Visible, queries: Queries) -> APIRouter:
    # `Guard` checks the token; this dependency only declares it in the OpenAPI document.
    bearer = Depends(HTTPBearer(auto_error=False))
    router = APIRouter(dependencies=[bearer, Depends(note_request)], responses=_REFUSALS)

    Paths = Annotated[Mapping[int, Path], Depends(visible)]

    def path_of(recording: int, paths: Paths) -> Path:
        if recording not in paths:
            raise HTTPException(404, "No such recording.")
        return paths[recording]

    async def chosen_paths(
        paths: Paths,
        recording: Annotated[
            list[int] | None,
            Query(max_length=_MAX_RECORDINGS, description="Repeatable. Default: all, together"),
        ] = None,
    ) -> list[Path]:
        if not paths:
            raise HTTPException(404, "There is no recording.")
        return [path_of(index, paths) for index in dict.fromkeys(recording or paths)]

    def copies_of(recording: int, paths: Paths) -> list[Path]:
        """Read together, copies show their rows under the first, whichever of them has each."""
        path = path_of(recording, paths)
        identity = _identity(path)
        others = (other for other in paths.values() if identity and other != path)
        return [path, *(other for other in others if _identity(other) == identity)]

    Chosen = Annotated[list[Path], Depends(chosen_paths)]
    One = Annotated[list[Path], Depends(copies_of)]

    @router.get("/recordings")
    def recordings(paths: Paths) -> list[RecordingEntry]:
        """The recordings that this server reads."""
        return [_entry(index, path) for index, path in paths.items()]

    @router.get("/overview", response_model=types.Overview)
    async def overview(
        chosen: Chosen,
        patience_ms: Annotated[
            int | None,
            Query(ge=0, le=60_000, description="Answer with what could be read in this time"),
        ] = None,
    ) -> Response:
        """The extent, coverage, threads, streams and traced windows."""
        timeout_s = None if patience_ms is None else patience_ms / 1000
        return await queries.answer(lambda engine: engine.overview(chosen, timeout_s))

    @router.get("/timeline", response_model=types.Timeline)
    async def timeline(
        chosen: Chosen,
        start_ns: _Time,
        end_ns: _Time,
        selection: Selected,
        hidden: _Hidden,
        buckets: Annotated[int, Query(ge=1, le=8192)] = 1000,
        frames: Frames = "none",
        samples: Literal["all", "selected"] = "all",
    ) -> Response:
        """Spans, samples and gaps in a range, merged where they are shorter than a bucket."""
        view = checked_range(start_ns, end_ns)
        return await queries.answer(
            lambda e: e.timeline(
                chosen, view, buckets, selection, hidden, frames, samples == "selected"
            )
        )

    @router.get("/devices", response_model=types.DeviceTimeline)
    async def devices(
        chosen: Chosen,
        start_ns: _Time,
        end_ns: _Time,
        selection: Selected,
        hidden: _Hidden,
        buckets: Annotated[int, Query(ge=1, le=8192)] = 1000,
    ) -> Response:
        """What the GPUs ran, merged as in `timeline`. Without a selection, their idle time too."""
        view = checked_range(start_ns, end_ns)
        return await queries.answer(lambda e: e.devices(chosen, view, buckets, selection, hidden))

    @router.get("/search", response_model=types.Matches)
    async def search(
        chosen: Chosen,
        selection: SelectedInRange,
        hidden: _Hidden,
        from_ns: _Time = 0,
        from_recording: Annotated[int, Query(ge=0, le=_MAX_RECORDINGS)] = 0,
        from_id: Annotated[int, Query(ge=0, le=2**53)] = 0,
        backwards: bool = False,
        count: Annotated[bool, Query(description="If not, only the next match is found")] = True,
    ) -> Response:
        """How many spans match, and the next in the order of start, recording and id."""
        beyond = from_ns, from_recording, from_id
        return await queries.answer(
            lambda e: e.search(chosen, selection, hidden, beyond, backwards, count)
        )

    @router.get("/steps", response_model=types.StepStrip)
    async def steps(
        chosen: Chosen,
        whose: _Whose,
        first: Annotated[int | None, _STEP_INDEX] = None,
        last: Annotated[int | None, _STEP_INDEX] = None,
        buckets: Annotated[int, Query(ge=1, le=4096)] = 500,
    ) -> Response:
        """The durations of the steps with these indices, merged into at most `buckets` bars."""
        return await queries.answer(lambda e: e.steps(chosen, whose, (first, last), buckets))

    @router.get("/step", response_model=types.StepDetails)
    async def step(chosen: Chosen, whose: _Whose, index: Annotated[int, _STEP_INDEX]) -> Response:
        """One step's stages and lines, beside those of a typical step."""
        return await queries.answer(lambda e: e.step(chosen, whose, index), is_slow=True)

    @router.get("/memory", response_model=MemoryTrack)
    async def memory(
        chosen: Chosen,
        whose: _Whose,
        start_ns: _Time,
        end_ns: _Time,
        device: _Device = None,
        buckets: Annotated[int, Query(ge=1, le=4096)] = 1000,
    ) -> Response:
        """The memory of one process on one device, with at most two points in a bucket."""
        view, wanted = checked_range(start_ns, end_ns), WhoseMemory(*whose, device)
        return await queries.answer(lambda e: e.memory_track(chosen, wanted, view, buckets))

    @router.get("/live-tensors", response_model=LiveMemory)
    async def live_tensors(
        chosen: Chosen, whose: _Whose, time_ns: _Time, device: _Device = None
    ) -> Response:
        """The tensors that were live at one moment, by line, operator and module."""
        wanted = WhoseMemory(*whose, device)
        return await queries.answer(
            lambda engine: engine.live_memory(chosen, wanted, time_ns), is_slow=True
        )

    @router.get("/reports", response_model=list[str])
    async def reports() -> Response:
        """What `report` takes for `by`."""
        return await queries.answer(lambda engine: engine.report_names())

    @router.get("/report", response_model=Report)
    async def report(
        chosen: Chosen,
        selection: SelectedInRange,
        by: Annotated[str, Query(max_length=32, description="One of `reports`")] = "line",
        limit: _Limit = 50,
        sort: Annotated[str | None, Query(max_length=64, description="A field of the rows")] = None,
        descending: bool = True,
    ) -> Response:
        """What `tracer report --json` prints."""
        order = (sort, descending) if sort else None
        return await queries.answer(
            lambda e: e.report(chosen, selection, by, limit, order), is_slow=True
        )

    @router.get("/flame", response_model=types.Flame)
    async def flame(
        chosen: Chosen,
        selection: SelectedInRange,
        basis: types.Basis = "spans",
        frames: Frames = "own",
    ) -> Response:
        """Time by path of Python lines and modules."""
        return await queries.answer(
            lambda engine: engine.flame(chosen, selection, basis, frames), is_slow=True
        )

    @router.get("/findings", response_model=Diagnosis)
    async def findings(chosen: Chosen, selection: SelectedInRange) -> Response:
        """What `tracer diagnose` finds, and what it could not check."""
        return await queries.answer(lambda e: e.findings(chosen, selection), is_slow=True)

    @router.get("/sources", response_model=list[types.SourceFile])
    async def sources(chosen: Chosen, selection: SelectedInRange) -> Response:
        """The files that frames name."""
        return await queries.answer(
            lambda engine: engine.source_files(chosen, selection), is_slow=True
        )

    @router.get("/source", response_model=types.SourceExcerpt | types.SourceText)
    async def source(
        chosen: Chosen, selection: SelectedInRange, file: Annotated[str, Query(max_length=4096)]
    ) -> Response:
        """A file as the recording keeps it, with the time of each line."""
        return await queries.answer(lambda e: e.source(chosen, selection, file), is_slow=True)

    @router.get("/hottest-lines", response_model=LineReport)
    async def hottest_lines(
        chosen: Chosen, selection: SelectedInRange, limit: _Limit = 10
    ) -> Response:
        """The report by line; for a large recording from its samples alone, to be quick."""
        return await queries.answer(
            lambda engine: engine.hottest_lines(chosen, selection, limit), is_slow=True
        )

    @router.get("/recordings/{recording}/spans/{span_id}", response_model=types.SpanDetails)
    async def span(copies: One, span_id: _Id) -> Response:
        """One span, with its stack and attributes."""
        return await queries.answer(lambda engine: engine.span(copies, span_id))

    @router.get("/recordings/{recording}/launch", response_model=types.SpanDetails)
    async def launch(
        copies: One, tid: Annotated[int, Query(ge=0, lt=2**31)], time_ns: _Time
    ) -> Response:
        """The innermost span of a thread at the time of a launch, as `devices` names it."""
        return await queries.answer(lambda engine: engine.launch(copies, tid, time_ns))

    @router.get("/recordings/{recording}/stacks/{stack_id}", response_model=types.StackDetails)
    async def stack(copies: One, stack_id: _Id) -> Response:
        """One Python stack. An unknown one has no frames and the doubt `unreadable`."""
        return await queries.answer(lambda engine: engine.stack(copies, stack_id))

    return router


@functools.lru_cache(maxsize=4 * _MAX_RECORDINGS)
def _identity_of_folder(path: Path, _inode: int, _changed_ns: int) -> object:
    return load_manifest(path).identity


def _identity(path: Path) -> object:
    with ignoring(_log, OSError, ValueError, TracerError):
        status = (path / MANIFEST_NAME).stat()
        return _identity_of_folder(path, status.st_ino, status.st_mtime_ns)
    return None


def _entry(index: int, path: Path) -> RecordingEntry:
    try:
        recording = open_recording(path)
    except TracerError:
        _log.debug("cannot open %s", path, exc_info=True)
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
        snapshot_of(recording),
    )
