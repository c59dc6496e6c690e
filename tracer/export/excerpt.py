"""The part of some recordings that an export covers, a batch at a time."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.device.work import Work, has_device_time
from tracer.analysis.steps.table import job_steps
from tracer.store.reader import Reader
from tracer.store.schema import TIME_COLUMNS

Spelling = Callable[[Any], Any]

STEP = "step"  # the kind of a step that is given as a span
DEVICE = "device"  # likewise, of a kernel, copy or memset on a GPU
_FIRST_DEVICE_ID = 2**51
_PAGE_SPANS = 50_000
_PAGE_GRAIN_BITS = 22  # pages begin at multiples of 4 ms
_FOR_EVER_NS = 2**63 - 1


class Span(NamedTuple):
    """One selected span, with its links in both directions."""

    recording: int
    id: int
    parent: int | None
    link: int | None
    pid: int
    tid: int
    kind: str
    name: str
    start_ns: int
    end_ns: int
    self_ns: int
    status: str
    stack_id: int | None
    link_stack_id: int | None
    attrs: str
    effects: list[int] | None  # the ids of the selected spans whose `link` this one is
    has_cause: bool  # whether its own `link` is selected

    @property
    def description(self) -> tuple[Any, ...]:
        """Equal for spans that differ only in ids and times, which formats encode once."""
        stacks = self.recording, self.stack_id, self.link_stack_id
        return self.kind, self.name, self.status, self.attrs, *stacks


class Excerpt:
    """Whole spans that overlap a range of Unix time, and the samples in it."""

    def __init__(
        self,
        reader: Reader,
        from_ns: int | None = None,
        to_ns: int | None = None,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> None:
        self.reader = reader
        self.from_ns = 0 if from_ns is None else max(from_ns, 0)
        self.to_ns = _FOR_EVER_NS if to_ns is None else min(max(to_ns, 0), _FOR_EVER_NS)
        self._is_whole = from_ns is None and to_ns is None
        self._advance = advance

    def count(self, table: str) -> int:
        if self._is_whole:
            return self.reader.count(table)
        return int(self.reader.rows(f"SELECT count(*) FROM {self._selected(table)}")[0][0])

    def id_offsets(self) -> list[int]:
        """What to add to each recording's span ids so that none is used twice."""
        recordings = range(len(self.reader.recordings))
        if len(recordings) == 1:
            return [0]
        spans = self.reader.unpicked("spans")
        highest = dict(
            self.reader.rows(
                f"SELECT recording, max(greatest(id, parent, link)) FROM {spans} GROUP BY ALL"
            )
        )
        return list(
            itertools.accumulate(((highest.get(r) or 0) + 1 for r in recordings), initial=0)
        )

    def as_written(
        self, table: str, columns: Mapping[str, Spelling | None]
    ) -> Iterator[tuple[int, Iterator[tuple[Any, ...]]]]:
        """The recording's index and some of its rows. A spelling runs once per distinct value."""
        for recording, batch in self._batches(table, list(columns)):
            values = [_values(batch.column(name), spell) for name, spell in columns.items()]
            yield recording, zip(*values, strict=True)
            self._advance(batch.num_rows)

    def _batches(self, table: str, columns: list[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        start, end = TIME_COLUMNS[table]
        if self.reader.is_narrowed:
            names = ", ".join(f'"{name}"' for name in columns)
            for recording in range(len(self.reader.stored)):
                for batch in self.reader.stream(
                    f"""SELECT {names} FROM {self._selected(table)} WHERE recording = {recording}
                        ORDER BY {end}, {start} DESC"""
                ):
                    yield recording, batch
            return
        for segment in self.reader.segments[table]:
            if segment.footer.start_ns >= self.to_ns or segment.footer.end_ns < self.from_ns:
                continue
            for batch in self.reader.batches_of(segment):
                if not self._is_whole:
                    began = pc.less(batch.column(start), pa.scalar(self.to_ns))
                    lasted = pc.greater_equal(batch.column(end), pa.scalar(self.from_ns))
                    batch = batch.filter(pc.and_(began, lasted))
                yield segment.recording, batch

    def by_start(self, with_device: bool = False) -> Iterator[Span]:
        """Parents before children. Sorted a page of time at a time, to bound memory.

        `with_device` adds what the GPUs ran, each linked to its launch and with that call's stack.
        """
        with Scratch(self.reader) as scratch:
            spans = self._selected("spans")
            if with_device and has_device_time(self.reader):
                spans = f"({spans} UNION ALL BY NAME FROM {self._device_spans(scratch)})"
            yield from self._pages(scratch, spans)

    def on_device(self) -> Iterator[Span]:
        """Only what the GPUs ran, as `by_start` has it."""
        if has_device_time(self.reader):
            with Scratch(self.reader) as scratch:
                yield from self._pages(scratch, self._device_spans(scratch))

    def steps(self) -> Iterator[Span]:
        """The steps that overlap the range, as spans, in the order in which they began."""
        if not self.reader.segments["steps"]:
            return
        with Scratch(self.reader) as scratch:
            steps = scratch.table(
                f"""SELECT recording, pid, tid, index, start_ns, end_ns, marker, traced, slowed,
                           row_number() OVER (ORDER BY start_ns, end_ns DESC) AS number
                    FROM {job_steps(self.reader)} WHERE pid NOT NULL
                    AND start_ns < {self.to_ns:d} AND end_ns > {self.from_ns:d}"""
            )
            for before in itertools.count(0, _PAGE_SPANS):
                page = self.reader.rows(
                    f"""FROM {steps} WHERE number BETWEEN {before + 1} AND {before + _PAGE_SPANS}
                        ORDER BY number"""
                )
                if not page:
                    return
                yield from itertools.starmap(_step_as_span, page)

    def _device_spans(self, scratch: Scratch) -> str:
        facts = """json_object('activity', kind, 'device', device, 'stream', stream, 'bytes', bytes,
                               'clock', 'device time')"""
        return scratch.table(
            f"""FROM (
                SELECT recording, {_FIRST_DEVICE_ID} + row_number() OVER (
                           ORDER BY recording, start_ns, pid, device, stream) AS id,
                       NULL::BIGINT AS parent, launch_id AS link, pid, coalesce(tid, pid) AS tid,
                       0::SMALLINT AS depth, '{DEVICE}' AS kind, name, start_ns, end_ns,
                       ns AS self_ns, 'ok' AS status, stack_id, NULL::BIGINT AS link_stack_id,
                       json_merge_patch(if(json_valid(attrs), attrs, '{{}}'), {facts})::VARCHAR
                           AS attrs
                FROM {Work(scratch).placed} AS runs
            ) WHERE start_ns < {self.to_ns:d} AND end_ns >= {self.from_ns:d}"""
        )

    def _pages(self, scratch: Scratch, spans: str) -> Iterator[Span]:
        links = scratch.table(
            f"""SELECT effect.recording, effect.id, effect.link, effect.start_ns,
                       cause.start_ns AS cause_start_ns
                FROM {spans} AS effect JOIN {spans} AS cause
                ON effect.recording = cause.recording AND effect.link = cause.id
                WHERE effect.link NOT NULL AND cause.start_ns <= effect.start_ns"""
        )
        for first_ns, last_ns in self.reader.rows(
            f"""SELECT min(first_ns), max(last_ns) FROM (
                    SELECT min(start_ns) AS first_ns, max(start_ns) AS last_ns,
                           sum(count(*)) OVER (ORDER BY min(start_ns)) // {_PAGE_SPANS} AS page
                    FROM {spans} GROUP BY start_ns >> {_PAGE_GRAIN_BITS}
                ) GROUP BY page ORDER BY page"""
        ):
            within = f"BETWEEN {first_ns:d} AND {last_ns:d}"
            page = self.reader.rows(
                f"""SELECT recording, id, parent, link, pid, tid, coalesce(kind, ''),
                           coalesce(name, ''), start_ns, greatest(start_ns, end_ns), self_ns,
                           status, stack_id, link_stack_id, attrs, effects, has_cause NOT NULL
                    FROM {spans}
                    LEFT JOIN (SELECT recording, link AS id, list(id) AS effects FROM {links}
                               WHERE cause_start_ns {within} GROUP BY recording, link)
                        USING (recording, id)
                    LEFT JOIN (SELECT recording, id, true AS has_cause FROM {links}
                               WHERE start_ns {within}) USING (recording, id)
                    WHERE start_ns {within} ORDER BY start_ns, depth, end_ns, id"""
            )
            yield from map(Span._make, page)
            self._advance(len(page))
            del page

    def _selected(self, table: str) -> str:
        start, end = TIME_COLUMNS[table]
        return f"(FROM {table} WHERE {start} < {self.to_ns:d} AND {end} >= {self.from_ns:d})"


def _step_as_span(
    recording: int, pid: int, tid: int, index: int, start_ns: int, end_ns: int, *facts: Any
) -> Span:
    marker, traced, slowed, _ = facts
    attrs = {"index": index, "marker": marker, "traced": bool(traced), "slowed": bool(slowed)}
    return Span(
        recording=recording,
        id=0,
        parent=None,
        link=None,
        pid=pid,
        tid=tid,
        kind=STEP,
        name=f"step {index} (traced)" if traced else f"step {index}",
        start_ns=start_ns,
        end_ns=end_ns,
        self_ns=end_ns - start_ns,
        status="ok",
        stack_id=None,
        link_stack_id=None,
        attrs=json.dumps(attrs),
        effects=None,
        has_cause=False,
    )


def _values(column: "pa.Array[Any]", spell: Spelling | None) -> list[Any]:
    if spell is None:
        return column.to_pylist()
    if isinstance(column, pa.DictionaryArray):
        keys: list[Any] = column.indices.to_pylist()
        words = column.dictionary
        spelled = {key: spell(None if key is None else words[key].as_py()) for key in set(keys)}
    else:
        keys = column.to_pylist()
        spelled = {key: spell(key) for key in set(keys)}
    return [spelled[key] for key in keys]
