"""The queries behind the routes. Importing this loads DuckDB and Arrow."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from fastapi import HTTPException

from tracer.analysis.device.work import has_device_time
from tracer.analysis.diagnosis.checks import examine
from tracer.analysis.diagnosis.finding import Diagnosis
from tracer.analysis.reports.by_name import REPORTS, Order, make_report, quick_lines
from tracer.analysis.reports.results import Report
from tracer.analysis.reports.results.lines import LineReport
from tracer.analysis.timeline import types
from tracer.analysis.timeline.details import span_details, stack_details
from tracer.analysis.timeline.devices import device_timeline, is_shown, launch_details, launch_times
from tracer.analysis.timeline.flame import flame
from tracer.analysis.timeline.matches import Cursor, Position, search
from tracer.analysis.timeline.memory import live_memory, memory_track
from tracer.analysis.timeline.memory_types import LiveMemory, MemoryTrack, WhoseMemory
from tracer.analysis.timeline.overview import overview
from tracer.analysis.timeline.selections import Selections
from tracer.analysis.timeline.source_times import source_files, source_text
from tracer.analysis.timeline.span_filter import EVERYTHING
from tracer.analysis.timeline.span_index import IndexedRecording
from tracer.analysis.timeline.steps import Whose, step_details, step_strip
from tracer.analysis.timeline.types import Basis
from tracer.analysis.timeline.view import Indexes, timeline
from tracer.linux.heap import release_heap
from tracer.model.log import ignoring
from tracer.model.selection import Frames, Selection
from tracer.recordings import Recordings
from tracer.store import memory_limits
from tracer.store.database import Database
from tracer.store.query_errors import OutOfMemory
from tracer.store.reader import Reader

Result = TypeVar("Result")
Hidden = tuple[frozenset[str], int]  # from the picture: kinds, and spans shorter than this

_MAX_MB = 192  # for DuckDB, in place of the timeline's caches
_MANY_SPANS = 2_000_000

_log = logging.getLogger(__name__)


class Engine:
    """Answers each request from a fresh view of the recordings, within a limit on memory."""

    def __init__(self, own: Sequence[str] = ()) -> None:
        self._own = own
        # Arrow's own allocator keeps tens of megabytes that it no longer uses.
        pa.set_memory_pool(pa.system_memory_pool())
        self._database = Database(memory_limits.query_mb, memory_limits.query_threads)
        self._indexes = Indexes()
        self._selections = Selections()
        self._stretching = threading.Lock()

    def prepare(self, paths: list[Path]) -> None:
        """Check the files and read their footers, which later requests then find done."""
        self._indexed(paths, lambda _: None)

    def work_until(self, abandoned: threading.Event) -> None:
        self._database.work_until(abandoned)

    def overview(self, paths: list[Path], timeout_s: float | None) -> types.Overview:
        return self._indexed(paths, lambda recordings: overview(recordings, timeout_s))

    def timeline(
        self,
        paths: list[Path],
        view: tuple[int, int],
        buckets: int,
        selection: Selection,
        hidden: Hidden,
        frames: Frames,
        selects_samples: bool,
    ) -> types.Timeline:
        def draw(recordings: list[IndexedRecording]) -> types.Timeline:
            selected = self._selections.filter_of(recordings, selection)
            wanted = replace(selected, hidden_kinds=hidden[0], shortest_ns=hidden[1])
            sampled = selected if selects_samples else EVERYTHING
            return timeline(recordings, *view, buckets, wanted, frames, sampled)

        return self._indexed(paths, draw)

    def devices(
        self,
        paths: list[Path],
        view: tuple[int, int],
        buckets: int,
        selection: Selection,
        hidden: Hidden,
    ) -> types.DeviceTimeline:
        def draw(recordings: list[IndexedRecording]) -> types.DeviceTimeline:
            launched = launch_times(recordings[0].reader, *view)
            with self._selections.reader_of(recordings, selection, launched) as reader:
                return device_timeline(reader, *view, buckets, is_shown(*hidden))

        return self._indexed(paths, draw)

    def launch(self, copies: list[Path], tid: int, time_ns: int) -> types.SpanDetails | None:
        return self._read(copies, lambda reader: launch_details(reader, tid, time_ns))

    def search(
        self,
        paths: list[Path],
        selection: Selection,
        hidden: Hidden,
        beyond: Position,
        backwards: bool,
        counts: bool,
    ) -> types.Matches:
        def find(recordings: list[IndexedRecording]) -> types.Matches:
            selected = self._selections.filter_of(recordings, selection)
            return search(
                recordings,
                replace(selected, hidden_kinds=hidden[0], shortest_ns=hidden[1]),
                Cursor(beyond, backwards, counts),
                lambda: self._selections.compiling(recordings[0].reader),
                lambda: self._selections.reader_of(recordings, selection),
                lambda: self._selections.reader_of(recordings, replace(selection, match="")),
            )

        return self._indexed(paths, find)

    def flame(
        self, paths: list[Path], selection: Selection, basis: Basis, frames: Frames
    ) -> types.Flame:
        return self._selected(
            paths, selection, lambda r: flame(r, self._indexes.open(r), basis, frames)
        )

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

    def report(
        self,
        paths: list[Path],
        selection: Selection,
        by: str,
        limit: int,
        order: tuple[str, bool] | None,
    ) -> Report:
        if by not in REPORTS:
            raise HTTPException(422, f"`by` must be one of: {', '.join(REPORTS)}.")
        return self._selected(
            paths, selection, lambda r: make_report(r, by, limit, order=order and Order(*order))
        )

    def report_names(self) -> list[str]:
        return list(REPORTS)

    def hottest_lines(self, paths: list[Path], selection: Selection, limit: int) -> LineReport:
        return self._selected(paths, selection, lambda reader: quick_lines(reader, limit))

    def findings(self, paths: list[Path], selection: Selection) -> Diagnosis:
        diagnosis = self._selected(paths, selection, examine)
        for finding in diagnosis.findings:
            for name in {"start_ns", "end_ns"} & finding.evidence.keys():
                finding.evidence[name] = str(finding.evidence[name])  # too large for a double
        return diagnosis

    def source_files(self, paths: list[Path], selection: Selection) -> list[types.SourceFile]:
        return self._selected(paths, selection, source_files)

    def source(self, paths: list[Path], selection: Selection, file: str) -> types.SourceText | None:
        return self._selected(paths, selection, lambda reader: source_text(reader, file))

    def span(self, copies: list[Path], span_id: int) -> types.SpanDetails | None:
        return self._read(copies, lambda reader: span_details(reader, span_id))

    def stack(self, copies: list[Path], stack_id: int) -> types.StackDetails:
        return self._read(copies, lambda reader: stack_details(reader, stack_id))

    def _selected(
        self, paths: list[Path], selection: Selection, query: Callable[[Reader], Result]
    ) -> Result:
        def run(recordings: list[IndexedRecording]) -> Result:
            with self._selections.reader_of(recordings, selection) as reader:
                if _may_sort_millions(reader):
                    self._indexes.empty_caches()
                    release_heap()
                return query(reader)

        return self._indexed(paths, run)

    def _indexed(
        self, paths: list[Path], query: Callable[[list[IndexedRecording]], Result]
    ) -> Result:
        return self._read(paths, lambda reader: query(self._indexes.open(reader)))

    def _read(self, paths: list[Path], query: Callable[[Reader], Result]) -> Result:
        def answer() -> Result:
            with Recordings(Reader(paths, self._database, self._own)) as view:
                return view.analyze(query)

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


def _may_sort_millions(reader: Reader) -> bool:
    """Sorts take memory that DuckDB does not count, for which the caches have to make room."""
    is_large = sum(segment.footer.rows for segment in reader.segments["spans"]) > _MANY_SPANS
    return is_large and (reader.is_picked_by_name or has_device_time(reader))
