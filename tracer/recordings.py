"""The Python API, on which the reading commands and the HTTP routes are built."""

import logging
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

import duckdb
import pyarrow as pa
from typing_extensions import Self

from tracer.analysis.calltree.explain import explain_line
from tracer.analysis.calltree.report import report_tree
from tracer.analysis.calltree.results import Explanation, TreeReport
from tracer.analysis.common.joined import joined_views
from tracer.analysis.common.places import WantedLine
from tracer.analysis.common.results import Summary
from tracer.analysis.common.summary import summarize
from tracer.analysis.device.table import activity_table
from tracer.analysis.diagnosis.checks import examine
from tracer.analysis.diagnosis.finding import Diagnosis, Finding
from tracer.analysis.reports.by_name import REPORTS, make_report
from tracer.analysis.reports.kernels import report_kernels
from tracer.analysis.reports.results import Report
from tracer.analysis.reports.results.devices import DeviceReport
from tracer.analysis.reports.results.functions import FunctionReport
from tracer.analysis.reports.results.kernels import KernelReport
from tracer.analysis.reports.results.lines import LineReport
from tracer.analysis.reports.results.memory import MemoryReport
from tracer.analysis.reports.results.modules import ModuleReport
from tracer.analysis.reports.results.operators import OperatorReport
from tracer.analysis.reports.results.steps import StepReport
from tracer.analysis.reports.steps import steps_table
from tracer.analysis.selection.narrow import narrow
from tracer.model.code import parse_package
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.moments import Moment, resolve_range
from tracer.model.selection import Selection
from tracer.model.verbosity import Verbosity
from tracer.store.database import Database
from tracer.store.locations import find_folders
from tracer.store.query_errors import explaining_failures
from tracer.store.reader import Reader

Result = TypeVar("Result")
Time = float | str | timedelta | datetime | Moment

_log = logging.getLogger(__name__)


class Recordings:
    """An immutable view of one or several recordings, as they were when it was opened.

    Narrowing and refreshing return a new view. Any thread may use it. Its files close when the
    last view of them is closed or dropped.
    """

    def __init__(self, reader: Reader, urls: Sequence[str] = ()) -> None:
        self._reader = reader
        self._urls = urls

    def __repr__(self) -> str:
        names = ", ".join(repr(str(path)) for path in self.paths)
        return f"<Recordings {names}, {(self.until_ns - self.started_ns) / 1e9:,.1f} s>"

    @property
    def paths(self) -> list[Path]:
        """The folders. The column `recording` of every table is an index into them."""
        return [recording.path for recording in self._reader.stored]

    @property
    def started_ns(self) -> int:
        """The start of the view, in Unix time."""
        return self._reader.started_ns

    @property
    def until_ns(self) -> int:
        """The end of the view, in Unix time."""
        return self._reader.until_ns

    @property
    def warnings(self) -> list[str]:
        """What is damaged or missing."""
        return self._reader.warnings

    def between(self, start: Time | None = None, end: Time | None = None) -> Self:
        """Narrow to a range of time, as `--from` and `--to` do.

        A number is seconds since the start of this view or, if negative, before its end. Text is
        read as on the command line: `"200ms"`, `"-10s"`, `"2026-03-01T14:30"`.
        """
        try:
            first, last = (None if time is None else Moment.of(time) for time in (start, end))
        except ValueError as error:
            raise TracerError(f"That is not a time: {error}") from error
        return self.between_ns(*resolve_range(first, last, self.started_ns, self.until_ns))

    def between_ns(self, start_ns: int | None, end_ns: int | None) -> Self:
        """Narrow to a range of Unix time, such as that of a span or of a finding."""
        return type(self)(self._reader.between(start_ns, end_ns), self._urls)

    def for_ranks(self, *ranks: int) -> Self:
        """Narrow to the processes that have one of these ranks."""
        return type(self)(self.analyze(lambda reader: reader.for_ranks(ranks)), self._urls)

    def for_steps(self, first: int, last: int | None = None) -> Self:
        """Narrow to one step, or to those from `first` to `last`, by their index."""
        if not (indices := range(first, (first if last is None else last) + 1)):
            raise TracerError(f"Step {first} comes after step {last}.")
        return type(self)(self.analyze(lambda reader: reader.for_steps(indices)), self._urls)

    def select(self, selection: Selection | None = None, /, **fields: object) -> Self:
        """Narrow as `--select` does: `select(module="fc", model="Net")`.

        It takes the place of the names, lines and modules that were selected before.
        """
        try:
            given = ((name, str(value)) for name, value in fields.items())
            chosen = selection or Selection.parse(given)
        except ValueError as error:
            raise TracerError(str(error)) from error
        with self._reader.picking(None) as reader, explaining_failures():
            return type(self)(narrow(reader, chosen), self._urls)

    def refreshed(self) -> Self:
        """Return the same view with all that has been recorded, or uploaded, since."""
        added = [path for path in find_folders(self._urls) if path not in self.paths]
        return type(self)(self.analyze(lambda reader: reader.refreshed(added)), self._urls)

    def spans(self) -> pa.Table:
        """Return the traced calls and the gaps between them, in the order in which they began."""
        return self.sql("FROM spans ORDER BY start_ns, depth, recording, id")

    def samples(self) -> pa.Table:
        """Return the samples in order of time. Each stands for `weight_ns` of one thread."""
        return self.sql("FROM samples ORDER BY time_ns, recording, tid")

    def steps(self) -> pa.Table:
        """Return every step in order, with its marker's line and its stages by samples."""
        return self.analyze(steps_table)

    def device_activity(self) -> pa.Table:
        """Return what the GPUs ran, in order, with the operator, line and module of its launch."""
        return self.analyze(activity_table)

    def memory(self) -> pa.Table:
        """Return the readings of each process's size and of its devices, in order of time."""
        return self.sql("FROM memory ORDER BY time_ns, recording, pid")

    def allocations(self) -> pa.Table:
        """Return the allocations and frees of tensors in order, with their lines and modules."""
        return self.sql("FROM allocations ORDER BY time_ns, recording, tid")

    def sql(self, query: str, /, **parameters: object) -> pa.Table:
        """Run a query in DuckDB's SQL, in which `$name` stands for a parameter.

        It sees `spans`, `samples` and `allocations` as those methods return them, and every other
        table as stored.
        """

        def run(reader: Reader) -> pa.Table:
            with reader.database.cursor() as cursor:
                for name, select in joined_views(reader).items():
                    cursor.execute(f"CREATE TEMP VIEW {name} AS {select}")
                try:
                    # A statement that has no result gives None.
                    result = cursor.sql(query, params=parameters or None)
                    table: pa.Table | None = None if result is None else result.to_arrow_table()
                except (duckdb.ProgrammingError, duckdb.DataError) as error:
                    tables = ", ".join(reader.segments)
                    step = f"The tables are {tables}; `DESCRIBE spans` lists the columns."
                    raise TracerError(str(error), step) from None
            return pa.table({}) if table is None else _with_plain_sums(table)

        return self.analyze(run)

    def summary(self) -> Summary:
        """Return the processes, coverage, overhead, losses and notes that head every report."""
        return self.analyze(summarize)

    @overload
    def report(
        self, by: Literal["line"] = ..., *, limit: int | None = ..., device_time: bool = ...
    ) -> LineReport: ...
    @overload
    def report(
        self, by: Literal["op"], *, limit: int | None = ..., device_time: bool = ...
    ) -> OperatorReport: ...
    @overload
    def report(
        self, by: Literal["function"], *, limit: int | None = ..., device_time: bool = ...
    ) -> FunctionReport: ...
    @overload
    def report(
        self, by: Literal["module", "class"], *, limit: int | None = ..., device_time: bool = ...
    ) -> ModuleReport: ...
    @overload
    def report(
        self, by: Literal["step"], *, limit: int | None = ..., device_time: bool = ...
    ) -> StepReport: ...
    @overload
    def report(self, by: Literal["memory"], *, limit: int | None = ...) -> MemoryReport: ...
    @overload
    def report(self, by: Literal["device"], *, limit: int | None = ...) -> DeviceReport: ...
    @overload
    def report(self, by: str, *, limit: int | None = ..., device_time: bool = ...) -> Report: ...
    def report(
        self, by: str = "line", *, limit: int | None = None, device_time: bool = False
    ) -> Report:
        """Return what `tracer report --by BY --json` prints, with at most `limit` rows.

        `device_time` sorts them by their time on the GPU.
        """
        if by not in REPORTS:
            raise UnknownReport(by)
        return self.analyze(lambda reader: make_report(reader, by, limit, device_time))

    def kernels(
        self,
        name: str | None = None,
        at: str | WantedLine | None = None,
        *,
        limit: int | None = None,
    ) -> KernelReport:
        """Return the kernels whose names match a glob, or which a `FILE:LINE` launches."""
        wanted = None if at is None else _line(at)
        return self.analyze(lambda reader: report_kernels(reader, limit, name, wanted))

    def tree(self, verbosity: int | Verbosity = 2, *, limit: int | None = None) -> TreeReport:
        """Return the call tree of `tracer report -v`, with at most `limit` branches a node."""
        shown = Verbosity(verbosity) if isinstance(verbosity, int) else verbosity
        return self.analyze(lambda reader: report_tree(reader, shown, limit))

    def explain(self, line: str | WantedLine, *, limit: int | None = None) -> Explanation:
        """Return what a `FILE:LINE` runs, as `tracer explain` does."""
        return self.analyze(lambda reader: explain_line(reader, _line(line), limit))

    def diagnosis(self) -> Diagnosis:
        """Return the findings, with a list of what the data could not show."""
        return self.analyze(examine)

    def findings(self) -> list[Finding]:
        """Return what `tracer diagnose` finds, the costliest first.

        An empty list says nothing about what `diagnosis().unchecked` lists.
        """
        return self.diagnosis().findings

    def analyze(self, analysis: Callable[[Reader], Result]) -> Result:
        """Run one of the tracer's own analyses. A `Reader` is no part of the stable interface."""
        with self._reader.view() as reader, explaining_failures():
            return analysis(reader)

    def close(self) -> None:
        """Release the files, unless another view shares them."""
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


class UnknownReport(TracerError):
    """No report has that name."""

    def __init__(self, by: str) -> None:
        super().__init__(f"There is no report by {by!r}.", f"Give one of: {', '.join(REPORTS)}.")


def open_recordings(
    paths: Collection[str | os.PathLike[str]], own: str | Iterable[str], memory_mb: int
) -> Recordings:
    """Do the work of `tracer.open`."""
    if not paths:
        raise TracerError("No recording is named.", "Give a folder or an s3:// URL.")
    try:
        packages = [parse_package(name) for name in ([own] if isinstance(own, str) else own)]
    except ValueError as error:
        raise TracerError(str(error)) from error
    names = [os.path.expanduser(path) for path in paths]
    # Absolute, so that refreshing works after the working directory has changed.
    folders = [folder.absolute() for folder in find_folders(names)]
    urls = [name for name in names if name.startswith("s3:/")]
    recordings = Recordings(Reader(folders, Database(memory_mb), packages), urls)
    for warning in recordings.warnings:
        warnings.warn(warning, stacklevel=3)
    return recordings


def _with_plain_sums(table: pa.Table) -> pa.Table:
    """DuckDB sums integers in 128 bits, which would reach Python and pandas as `Decimal`."""
    for position, column in enumerate(table.columns):
        if column.type == pa.decimal128(38, 0):
            with ignoring(_log, pa.ArrowInvalid):  # too large
                table = table.set_column(
                    position, table.field(position).name, column.cast(pa.int64())
                )
    return table


def _line(line: str | WantedLine) -> WantedLine:
    try:
        return WantedLine.parse(line) if isinstance(line, str) else line
    except ValueError as error:
        raise TracerError(str(error)) from error
