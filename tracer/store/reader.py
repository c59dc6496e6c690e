"""Queries over one or several recordings, live or finished."""

import copy
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from typing_extensions import Self

from tracer.model.errors import TracerError
from tracer.store import coverage
from tracer.store.contents import open_contents
from tracer.store.copies import emptied, group_copies
from tracer.store.database import Database
from tracer.store.late_ranks import LateRanks
from tracer.store.omissions import hole_notes, loss_warnings, range_note
from tracer.store.ownership import reassign
from tracer.store.query_errors import explaining_failures
from tracer.store.recording import ALL_TIME, Recording, open_recording
from tracer.store.scan import scan
from tracer.store.schema import TABLES, TIME_COLUMNS
from tracer.store.segment_file import SegmentFile, allow_many_open_files
from tracer.store.segments import segment_name
from tracer.store.step_scope import StepScope, find_steps

_STREAMED_ROWS = 50_000
_ADDED_GAPS = segment_name(10**10 - 1, 10**10 - 1)


@dataclasses.dataclass(frozen=True)
class Pick:
    """Some of the rows of some tables, whatever their time and process."""

    selects: Mapping[str, str]  # by table. They read `unpicked_spans` and so on
    # If spans are picked by name, the SQL condition on them. One may then be there without those
    # around it on its stack.
    by_name: str | None


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What a reader has been narrowed to."""

    within: tuple[int, int] = ALL_TIME
    ranks: frozenset[int] | None = None
    processes: frozenset[tuple[int, int]] | None = None  # by recording and pid
    steps: StepScope | None = None
    pick: Pick | None = None


class Reader:
    """An immutable view of some recordings, as they were when it was made.

    SQL sees each table of the schema as a view with one more column, `recording`: the index
    into `recordings`. Span, stack and frame ids are unique only together with it.

    Every segment is checked on opening. The time of one that is missing or damaged becomes a gap,
    with rows in `spans` like any other. Copies of a recording count as one, at the first's index.

    Narrowing and refreshing give a new reader, which does not depend on this one staying open.
    A reader is for one thread.
    """

    def __init__(self, paths: Sequence[Path], database: Database, own: Sequence[str] = ()) -> None:
        """`own` names installed packages to count as the user's, beside those recorded so."""
        allow_many_open_files()
        self.database = database
        # Whatever this reader is narrowed to, these two have the whole of the recordings.
        self.stored = [open_recording(path) for path in paths]
        self.segments: dict[str, list[SegmentFile]] = {table: [] for table in TABLES}
        self._own = own
        self._own_seen: set[str] = set()
        self._damaged: list[Path] = []
        self._missing: list[Path] = []
        self._added_gaps: dict[int, list[coverage.AddedGap]] = {}
        self._scope = _Scope()
        self._views: set[str] = set()
        self._cursor = database.cursor()
        with explaining_failures():
            for first, *others in group_copies(self.stored):
                self._open(first, others)
        self._late_ranks = [LateRanks(each.manifest.processes) for each in self.stored]

    def view(self) -> Self:
        """Return the same view with a connection of its own, as for another thread."""
        return self._with(self._scope)

    def between(self, start_ns: int | None, end_ns: int | None) -> Self:
        """Return a view of the spans and samples wholly within a range of Unix time.

        Gaps are cut to the range, and the processes' coverage and overhead are those of it.
        """
        first_ns, last_ns = self._scope.within
        first_ns = min(max(first_ns, start_ns or 0), ALL_TIME[1])
        last_ns = max(first_ns, last_ns if end_ns is None else min(last_ns, end_ns))
        return self._with(dataclasses.replace(self._scope, within=(first_ns, last_ns)))

    def for_ranks(self, ranks: Collection[int]) -> Self:
        """Return a view of the processes that have one of these ranks."""
        found = self._ranks()
        wanted = frozenset(ranks)
        if self._scope.ranks is not None:
            wanted &= self._scope.ranks
        if not (kept := frozenset(key for key, rank in found.items() if rank in wanted)):
            known = ", ".join(map(str, sorted(set(found.values()))))
            raise TracerError(
                f"No process has rank {' or '.join(map(str, sorted(ranks)))}.",
                f"The ranks are {known}." if known else "None has a rank: leave out --ranks.",
            )
        return self._with(dataclasses.replace(self._scope, ranks=wanted, processes=self._of(kept)))

    def for_process(self, recording: int | None, pid: int) -> Self:
        """Return a view of the process with this pid, in one recording or in any."""
        numbers = range(len(self.stored)) if recording is None else [recording]
        kept = self._of(frozenset((number, pid) for number in numbers))
        return self._with(dataclasses.replace(self._scope, ranks=None, processes=kept))

    def for_whole_job(self) -> Self:
        """Return a view of the same time, with every process and every row."""
        return self._with(dataclasses.replace(self._scope, ranks=None, processes=None, pick=None))

    def picking(self, pick: Pick | None) -> Self:
        """Return a view with just these rows in place of those picked so far, or with all."""
        return self._with(dataclasses.replace(self._scope, pick=pick))

    def for_steps(self, indices: range) -> Self:
        """Return a view of the steps with these indices, and of what began in them."""
        steps = find_steps(self.rows, indices)
        return self._with(dataclasses.replace(self._scope, within=steps.within, steps=steps))

    def refreshed(self, added: Sequence[Path] = ()) -> Self:
        """Return a view of the recordings as they are now, narrowed in the same way."""
        paths = [*(recording.path for recording in self.stored), *added]
        with type(self)(paths, self.database, self._own) as whole:
            if self._scope.ranks is None:
                return whole._with(self._scope)
            fresh = whole._with(dataclasses.replace(self._scope, ranks=None, processes=None))
        return fresh.for_ranks(self._scope.ranks)

    @functools.cached_property
    def recordings(self) -> list[Recording]:
        """The recordings, with the processes, figures and notes of this view."""
        return [self._narrowed(*numbered) for numbered in enumerate(self.stored)]

    @property
    def warnings(self) -> list[str]:
        warnings = [warning for recording in self.stored for warning in recording.warnings]
        warnings += loss_warnings(self.stored, self._damaged, self._missing)
        for package in self._own:
            if package not in self._own_seen:
                warnings.append(f"No code of an installed package {package} was seen to run.")
        return warnings

    @property
    def within(self) -> tuple[int, int] | None:
        """The range of Unix time that this view is narrowed to, if any."""
        return None if self._scope.within == ALL_TIME else self._scope.within

    @property
    def processes(self) -> frozenset[tuple[int, int]] | None:
        """The processes that this view is narrowed to, if any, by recording and pid."""
        return self._scope.processes

    @property
    def steps(self) -> StepScope | None:
        return self._scope.steps

    @property
    def is_picked(self) -> bool:
        return self._scope.pick is not None

    @property
    def is_picked_by_name(self) -> bool:
        return self.picked_by_name is not None

    @property
    def picked_by_name(self) -> str | None:
        """If spans are picked by name, the SQL condition on them."""
        return self._scope.pick.by_name if self._scope.pick else None

    @property
    def is_narrowed(self) -> bool:
        return self._scope != _Scope()

    @property
    def started_ns(self) -> int:
        started_ns = min(recording.started_ns for recording in self.stored)
        return max(started_ns, self._scope.within[0])

    @property
    def until_ns(self) -> int:
        until_ns = max(recording.until_ns for recording in self.stored)
        return max(self.started_ns, min(until_ns, self._scope.within[1]))

    def count(self, table: str) -> int:
        """Return the number of recorded rows, without the gaps that stand for missing ones."""
        if self._condition(table) == "true" and not self.is_picked:
            recorded = (each for each in self.segments[table] if each.path.name != _ADDED_GAPS)
            return sum(segment.footer.rows for segment in recorded)
        is_added = f"kind = 'gap' AND id >= {coverage.FIRST_ADDED_ID}"
        where = f"WHERE ({is_added}) IS NOT true" if table == "spans" else ""
        return int(self.rows(f"SELECT count(*) FROM {table} {where}")[0][0])

    def count_spans(self) -> int:
        """Return the number of spans that are no gaps."""
        if self.is_narrowed:
            return int(self.rows("SELECT count(*) FROM spans WHERE kind <> 'gap'")[0][0])
        # Most row groups have no gap, and are skipped.
        ((gaps,),) = self.rows("SELECT count(*) FROM spans WHERE kind = 'gap'")
        return sum(segment.footer.rows for segment in self.segments["spans"]) - int(gaps)

    def rows(self, sql: str, **parameters: object) -> list[Any]:
        """Run `sql` and return its rows. Values go in `parameters` and are named `$name`."""
        self._make_views(sql)
        return self._fetch(sql, **parameters)

    def table(self, sql: str) -> pa.Table:
        """Run `sql` and return its rows as Arrow."""
        self._make_views(sql)
        table: pa.Table = self._cursor.sql(sql).to_arrow_table()
        return table

    def stream(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Run `sql` on a connection of its own, and yield its rows a batch at a time."""
        with self.view() as own:
            own._make_views(sql)
            yield from own._cursor.sql(sql).to_arrow_reader(_STREAMED_ROWS)

    def select(self, table: str) -> str:
        """Return the SELECT behind a table's view."""
        if not self._scope.pick or not (picked := self._scope.pick.selects.get(table)):
            return self._in_scope(table)
        sources = ", ".join(
            f"unpicked_{name} AS NOT MATERIALIZED ({self._in_scope(name)})"
            for name in TABLES
            if f"unpicked_{name}" in picked
        )
        return f"WITH {sources} {picked}"

    def unpicked(self, table: str) -> str:
        """SQL for a table with the rows that were not picked, which are context for the rest."""
        return f"({self._in_scope(table)})" if self.is_picked else table

    def batches(self, table: str) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield a whole table in the order written, with the index of each batch's recording."""
        for segment in self.segments[table]:
            for batch in self.batches_of(segment):
                yield segment.recording, batch

    def batches_of(self, segment: SegmentFile) -> Iterator[pa.RecordBatch]:
        """Yield a segment's rows, with the ranks that were learnt after they were written."""
        late = self._late_ranks[segment.recording]
        return (late.apply(segment.table, batch) for batch in segment.batches())

    def close(self) -> None:
        """Close the connection, and the files that no other reader shares."""
        self._cursor.close()
        self.segments = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, number: int, others: Sequence[int]) -> None:
        contents = open_contents([self.stored[each] for each in (number, *others)], number)
        recording = self.stored[number] = contents.recording
        for other in others:
            self.stored[other] = emptied(self.stored[other], recording)
        self._damaged += contents.damaged
        self._missing += contents.missing
        tables = dict(contents.segments)
        if self._own or recording.manifest.format_version == 1:
            found = reassign(tables["frames"], tables["stacks"], self._own)
            tables["frames"], tables["stacks"] = found.frames, found.stacks
            self._own_seen |= found.packages_seen
        for table, segments in tables.items():
            self.segments[table] += segments
        if gaps := coverage.gaps_for_holes(self._fetch, self._all_spans(number), recording):
            self._added_gaps[number] = gaps
            rows = coverage.gap_rows(gaps, recording.manifest.host)
            path = recording.path / "spans" / _ADDED_GAPS
            self.segments["spans"].append(SegmentFile.in_memory(path, "spans", number, [rows]))

    def _with(self, scope: _Scope) -> Self:
        if not self.segments:
            raise ValueError("the reader is closed")
        other = copy.copy(self)
        if scope != self._scope:
            vars(other).pop("recordings", None)
        other._scope, other._views, other._cursor = scope, set(), self.database.cursor()
        return other

    def _narrowed(self, number: int, stored: Recording) -> Recording:
        first_ns, last_ns = self._scope.within
        holes = tuple(
            hole._replace(start_ns=max(hole.start_ns, first_ns), end_ns=min(hole.end_ns, last_ns))
            if hole.table in TIME_COLUMNS
            else hole
            for hole in stored.holes
            if hole.table not in TIME_COLUMNS
            or (hole.end_ns > first_ns and hole.start_ns < last_ns)
        )
        recording = dataclasses.replace(stored, within=self._scope.within)
        processes = stored.manifest.processes
        if processes and (self.within or not stored.is_whole):
            added = self._added_gaps.get(number, ())
            processes = coverage.remeasured(self._fetch, self._all_spans(number), recording, added)
        if self._scope.processes is not None:
            processes = [each for each in processes if (number, each.pid) in self._scope.processes]
        recording = dataclasses.replace(recording, holes=holes)
        notes = [*stored.manifest.notes, *hole_notes(recording)]
        if self.within:
            notes.append(range_note(self.stored, self.started_ns, self.until_ns))
        manifest = dataclasses.replace(stored.manifest, processes=processes, notes=notes)
        return dataclasses.replace(recording, manifest=manifest)

    def _of(self, processes: frozenset[tuple[int, int]]) -> frozenset[tuple[int, int]]:
        return processes if self._scope.processes is None else processes & self._scope.processes

    def _ranks(self) -> dict[tuple[int, int], int]:
        ranks = {
            (number, process.pid): process.rank
            for number, recording in enumerate(self.stored)
            for process in recording.manifest.processes
            if process.rank is not None
        }
        found = self.rows(
            """SELECT DISTINCT recording, pid, rank FROM spans WHERE rank NOT NULL
               UNION SELECT DISTINCT recording, pid, rank FROM samples WHERE rank NOT NULL"""
        )
        return ranks | {(number, pid): rank for number, pid, rank in found if pid is not None}

    def _in_scope(self, table: str) -> str:
        rows = f"SELECT * FROM ({self._scan(table)})"
        select = f"{rows} WHERE {self._condition(table)}"
        if table != "spans" or not self.within:
            return select
        first_ns, last_ns = self.within
        start, end = f"greatest(start_ns, {first_ns:d})", f"least(end_ns, {last_ns:d})"
        return f"""{select} UNION ALL
            SELECT * REPLACE ({start} AS start_ns, {end} AS end_ns, {end} - {start} AS self_ns)
            FROM ({rows} WHERE kind = 'gap' AND {self._of_processes()} AND {start} < {end}
                               AND (start_ns < {first_ns:d} OR end_ns > {last_ns:d}))"""

    def _scan(self, table: str) -> str:
        if not any(late.affects(table) for late in self._late_ranks):
            return scan(table, self.segments[table])
        by_recording: list[list[SegmentFile]] = [[] for _ in self.stored]
        for segment in self.segments[table]:
            by_recording[segment.recording].append(segment)
        return " UNION ALL ".join(
            late.select(table, scan(table, segments))
            for late, segments in zip(self._late_ranks, by_recording, strict=True)
        )

    def _all_spans(self, number: int) -> str:
        return scan("spans", [each for each in self.segments["spans"] if each.recording == number])

    def _condition(self, table: str) -> str:
        condition = self._of_processes() if "pid" in TABLES[table].names else "true"
        may_outlast = table == "device_activity" and self._scope.steps
        if self.within and table in TIME_COLUMNS and not may_outlast:
            (start, end), (first_ns, last_ns) = TIME_COLUMNS[table], self.within
            inside = f"{start} >= {first_ns:d} AND {end} <= {last_ns:d}"
            if table == "device_activity":  # a loss that reaches into the range matters there
                inside += f" OR kind = 'lost' AND {start} < {last_ns:d} AND {end} > {first_ns:d}"
            condition += f" AND ({inside})"
        if self._scope.steps:
            condition += f" AND {self._scope.steps.condition(table)}"
        return condition

    def _of_processes(self) -> str:
        if self._scope.processes is None:
            return "true"
        # By process, since gaps and threads carry no rank.
        keys = ", ".join(f"{(number << 32) + pid:d}" for number, pid in self._scope.processes)
        return f"(recording::BIGINT << 32) + pid IN ({keys or -1})"

    def _make_views(self, sql: str) -> None:
        # A view opens its files, so only those that may be needed are made.
        for table in self.segments:
            if table in sql and table not in self._views:
                self._cursor.execute(f"CREATE TEMP VIEW {table} AS {self.select(table)}")
                self._views.add(table)

    def _fetch(self, sql: str, **parameters: object) -> list[Any]:
        self.database.check_wanted()
        return self._cursor.execute(sql, parameters).fetchall()
