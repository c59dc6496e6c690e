"""The queries behind the routes. Importing this loads DuckDB and Arrow."""

from pathlib import Path

from tracer.analysis.details import span_details, stack_details
from tracer.analysis.pictures import Overview, Picture, SpanDetails, StackDetails
from tracer.analysis.reports import make_report, quick_lines
from tracer.analysis.results import LineReport, Report
from tracer.analysis.timeline import Timeline
from tracer.store.database import Database
from tracer.store.reader import read


class Engine:
    def __init__(self) -> None:
        # No spilling: the server beside an attach is killed, and would leave the files behind.
        self._database = Database(memory_mb=320, threads=2, may_spill=False)
        self._timeline = Timeline()

    def overview(self, paths: list[Path]) -> Overview:
        return read(paths, self._database, self._timeline.overview)

    def picture(self, paths: list[Path], start_ns: int, end_ns: int, buckets: int) -> Picture:
        return read(
            paths, self._database, lambda r: self._timeline.picture(r, start_ns, end_ns, buckets)
        )

    def report(self, paths: list[Path], by: str, limit: int) -> Report:
        return read(paths, self._database, lambda reader: make_report(reader, by, limit))

    def hottest_lines(self, paths: list[Path], limit: int) -> LineReport:
        return read(paths, self._database, lambda reader: quick_lines(reader, limit))

    def span(self, path: Path, span_id: int) -> SpanDetails | None:
        return read([path], self._database, lambda reader: span_details(reader, span_id))

    def stack(self, path: Path, stack_id: int) -> StackDetails:
        return read([path], self._database, lambda reader: stack_details(reader, stack_id))
