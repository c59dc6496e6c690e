"""The queries behind the routes. Importing this loads DuckDB and Arrow."""

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from fastapi import HTTPException

from tracer.analysis.common.results import LineReport, Report
from tracer.analysis.diagnosis.finding import Diagnosis
from tracer.analysis.reports.by_name import REPORTS, quick_lines
from tracer.analysis.timeline import types
from tracer.analysis.timeline.details import span_details, stack_details
from tracer.analysis.timeline.devices import device_timeline, launch_details
from tracer.analysis.timeline.flame import flame
from tracer.analysis.timeline.matches import Position, search
from tracer.analysis.timeline.memory import live_memory, memory_track
from tracer.analysis.timeline.memory_types import LiveMemory, MemoryTrack, WhoseMemory
from tracer.analysis.timeline.overview import overview
from tracer.analysis.timeline.source_times import source_files, source_text
from tracer.analysis.timeline.span_filter import SpanFilter
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.analysis.timeline.steps import Whose, step_details, step_strip
from tracer.analysis.timeline.types import Basis, Frames
from tracer.analysis.timeline.view import Indexes, timeline
from tracer.linux.heap import release_heap
from tracer.model.log import ignoring
from tracer.recordings import Recordings
from tracer.store import memory_limits
from tracer.store.database import Database
from tracer.store.reader import OutOfMemory, Reader

Result = TypeVar("Result")
Range = tuple[int, int] | None

_MAX_MB = 256  # for DuckDB, in place of the timeline's caches

_log = logging.getLogger(__name__)


class Engine:
    """Answers each request from a fresh view of the recordings, within a limit on memory."""

    def __init__(self, own: Sequence[str] = ()) -> None:
        self._own = own
        # Arrow's own allocator keeps tens of megabytes that it no longer uses.
        pa.set_memory_pool(pa.system_memory_pool())
        # No spilling: the server beside an attach is killed, and would leave the files behind.
        self._database = Database(
            memory_limits.query_mb, memory_limits.query_threads, may_spill=False
        )
        self._indexes = Indexes()
        self._stretching = threading.Lock()

    def overview(self, paths: list[Path], timeout_s: float | None) -> types.Overview:
        return self._indexed(paths, lambda recordings: overview(recordings, timeout_s))

    def timeline(
        self,
        paths: list[Path],
        view: tuple[int, int],
        buckets: int,
        wanted: SpanFilter,
        frames: Frames,
    ) -> types.Timeline:
        return self._indexed(paths, lambda all_: timeline(all_, *view, buckets, wanted, frames))

    def devices(
        self, paths: list[Path], view: tuple[int, int], buckets: int
    ) -> types.DeviceTimeline:
        return self._read(paths, lambda reader: device_timeline(reader, *view, buckets))

    def launch(self, copies: list[Path], tid: int, time_ns: int) -> types.SpanDetails | None:
        return self._read(copies, lambda reader: launch_details(reader, tid, time_ns))

    def search(
        self, paths: list[Path], wanted: SpanFilter, beyond: Position, backwards: bool
    ) -> types.Matches:
        return self._indexed(paths, lambda all_: search(all_, wanted, beyond, backwards))

    def flame(self, paths: list[Path], range_: Range, basis: Basis, frames: Frames) -> types.Flame:
        return self._indexed(paths, lambda recordings: flame(recordings, basis, frames), range_)

    def steps(
        self,
        paths: list[Path],
        whose: tuple[int, int | None],
        indices: tuple[int | None, int | None],
        buckets: int,
    ) -> types.StepStrip:
        return self._read(paths, lambda r: step_strip(r, Whose(*whose), *indices, buckets))

    def step(
        self, paths: list[Path], whose: tuple[int, int | None], index: int
    ) -> types.StepDetails | None:
        return self._read(paths, lambda reader: step_details(reader, Whose(*whose), index))

    def memory_track(
        self, paths: list[Path], whose: WhoseMemory, view: tuple[int, int], buckets: int
    ) -> MemoryTrack:
        return self._read(paths, lambda reader: memory_track(reader, whose, *view, buckets))

    def live_memory(self, paths: list[Path], whose: WhoseMemory, time_ns: int) -> LiveMemory:
        return self._read(paths, lambda reader: live_memory(reader, whose, time_ns))

    def report(self, paths: list[Path], range_: Range, by: str, limit: int) -> Report:
        if by not in REPORTS:
            raise HTTPException(422, f"`by` must be one of: {', '.join(REPORTS)}.")
        return self._ask(paths, lambda view: view.report(by, limit=limit), range_)

    def report_names(self) -> list[str]:
        return list(REPORTS)

    def hottest_lines(self, paths: list[Path], limit: int) -> LineReport:
        return self._read(paths, lambda reader: quick_lines(reader, limit))

    def findings(self, paths: list[Path]) -> Diagnosis:
        diagnosis = self._ask(paths, Recordings.diagnosis)
        for finding in diagnosis.findings:
            for name in {"start_ns", "end_ns"} & finding.evidence.keys():
                finding.evidence[name] = str(finding.evidence[name])  # too large for a double
        return diagnosis

    def source_files(self, paths: list[Path]) -> list[types.SourceFile]:
        return self._read(paths, source_files)

    def source(self, paths: list[Path], range_: Range, file: str) -> types.SourceText | None:
        return self._read(paths, lambda reader: source_text(reader, file), range_)

    def span(self, copies: list[Path], span_id: int) -> types.SpanDetails | None:
        return self._read(copies, lambda reader: span_details(reader, span_id))

    def stack(self, copies: list[Path], stack_id: int) -> types.StackDetails:
        return self._read(copies, lambda reader: stack_details(reader, stack_id))

    def _indexed(
        self,
        paths: list[Path],
        query: Callable[[list[IndexedRecording]], Result],
        range_: Range = None,
    ) -> Result:
        return self._read(paths, lambda reader: query(self._indexes.open(reader)), range_)

    def _read(
        self, paths: list[Path], query: Callable[[Reader], Result], range_: Range = None
    ) -> Result:
        return self._ask(paths, lambda view: view.analyze(query), range_)

    def _ask(
        self, paths: list[Path], question: Callable[[Recordings], Result], range_: Range = None
    ) -> Result:
        def answer() -> Result:
            with (
                Recordings(Reader(paths, self._database, self._own)) as whole,
                whole.between_ns(*range_ or (None, None)) as view,
            ):
                return question(view)

        # Leaving the handler frees what the query held.
        with ignoring(_log, OutOfMemory):
            return answer()
        with self._stretching:
            self._indexes.empty_caches()
            release_heap()
            try:
                with self._database.allowing(_MAX_MB):
                    return answer()
            finally:
                release_heap()
