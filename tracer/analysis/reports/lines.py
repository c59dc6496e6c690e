"""Time by the user's own source line, from samples and from spans."""

from collections import defaultdict
from dataclasses import dataclass, field

from tracer.analysis.common.calls import HAS_DURATION, measure_calls
from tracer.analysis.common.line_work import is_call, is_work, samples_with_imports
from tracer.analysis.common.results import Calls
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.common.stage_times import find_stage_times
from tracer.analysis.common.summary import summarize
from tracer.analysis.reports import opened_line
from tracer.analysis.reports.results.lines import (
    IdleLine,
    ImportLine,
    LineReport,
    LineRow,
    OperatorShare,
)
from tracer.model.units import time_text
from tracer.store.attrs import attribute
from tracer.store.frames import place
from tracer.store.reader import Reader

ENOUGH_SAMPLES = 50
_TOP_OPERATORS = 3
_IDLE_LINES = _IMPORT_LINES = 3
_QUICKLY_OPENED_STACKS = 20_000
_NO_LINE, _UNREADABLE = 0, -1  # keys beside those of real lines
_KEY = f"if(stack_id IS NULL, {_NO_LINE}, coalesce(key, {_UNREADABLE}))"
_SHORT_NAME = f"coalesce(CASE WHEN kind = 'launch' THEN {attribute('short_name')} END, name)"


@dataclass
class _Sampled:
    samples: int = 0
    states_ns: dict[str, int] = field(default_factory=dict)
    idle_ns: int = 0
    idle_threads: int = 0
    import_ns: int = 0

    @property
    def time_ns(self) -> int:
        return sum(self.states_ns.values())


def report_lines(reader: Reader, limit: int | None, read_spans: bool = True) -> LineReport:
    """Without `read_spans` the time taken does not depend on how many spans there are."""
    with Scratch(reader) as scratch:
        return _report(scratch, limit, read_spans)


def _report(scratch: Scratch, limit: int | None, read_spans: bool) -> LineReport:
    reader = scratch.reader
    summary = summarize(reader)
    lines, sites = _number_lines(scratch)
    judged = samples_with_imports(scratch)
    sampled = _sample_lines(reader, judged, sites)
    calls: dict[int, Calls] = {}
    backward_ns: dict[int, int] = {}
    forward_ns: dict[int, int] = {}
    compile_ns: dict[int, int] = {}
    if read_spans:
        times = find_stage_times(scratch)
        nested = times.nested_spans(scratch)
        calls = measure_calls(reader, summary, _calls(reader, nested, sites), "first_on_stack")
        backward_ns = _time_by_line(reader, times.backward_by_forward_stack, sites)
        compile_ns = _time_by_line(reader, times.compile_by_stack, sites)
        if backward_ns:
            forward_ns = _time_by_line(reader, times.forward_by_stack(nested), sites)
            if compiling_ns := times.compiling_in_backward_ns(reader):
                summary.notes.append(
                    f"By the samples, {time_text(compiling_ns)} of the backward time was "
                    "compiling, which this recording has no spans for."
                )
    unlinked_ns = backward_ns.pop(_NO_LINE, 0) + backward_ns.pop(_UNREADABLE, 0)

    samples = sum(line.samples for line in sampled.values())
    by_samples = samples >= ENOUGH_SAMPLES or not calls
    sampled_ns = {key: line.time_ns for key, line in sampled.items() if line.states_ns}
    span_ns = {key: figures.total_ns or 0 for key, figures in calls.items()}
    for key in {*backward_ns, *compile_ns}:
        # A compiler's passes are in both times.
        span_ns[key] = max(span_ns.get(key, 0), compile_ns.get(key, 0))
    first, second = (sampled_ns, span_ns) if by_samples else (span_ns, sampled_ns)
    keys = sorted({*first, *second}, key=lambda k: (-first.get(k, 0), -second.get(k, 0), k))
    shown = keys[:limit]
    idle = [key for key, line in sampled.items() if line.idle_ns and key != _UNREADABLE]
    idle = sorted(idle, key=lambda key: -sampled[key].idle_ns)[:_IDLE_LINES]

    imports = [key for key, line in sampled.items() if line.import_ns and key > _NO_LINE]
    imports = sorted(imports, key=lambda key: -sampled[key].import_ns)[:_IMPORT_LINES]

    rows = _describe_lines(reader, lines, shown + idle + imports)
    operators = _top_operators(reader, _calls(reader, nested, sites), shown) if calls else {}
    no_calls = Calls(calls=0, raised=0, inferred=0, open=0) if read_spans else Calls()
    whole_ns = sum(first.values())
    for key in shown:
        row = rows[key]
        vars(row).update(vars(calls.get(key, no_calls)))
        if row.self_ns and key in compile_ns and row.total_ns is not None:
            row.self_ns = min(row.self_ns, row.total_ns)  # a compilation's passes are in neither
        elif row.self_ns and row.total_ns is not None:
            row.total_ns = max(row.self_ns, row.total_ns)  # an outer call is open, or out of range
        # Samples without a Python frame belong to no line, so they give that row no share.
        if whole_ns and (key != _NO_LINE or not by_samples):
            row.share = first.get(key, 0) / whole_ns
        row.backward_ns, row.compile_ns = backward_ns.get(key), compile_ns.get(key)
        if row.backward_ns is not None and row.total_ns is not None:
            row.forward_ns = forward_ns.get(key, 0)
        row.sampled_ns = sampled[key].time_ns
        row.states_ns = sampled[key].states_ns
        row.operators = operators.get(key, [])
    opened = None
    is_dominant = by_samples and shown and (rows[shown[0]].share or 0) > opened_line.MIN_SHARE
    if is_dominant and (read_spans or reader.count("stacks") <= _QUICKLY_OPENED_STACKS):
        working = f"(FROM {judged} WHERE NOT is_import)"
        opened = opened_line.open_line(scratch, working, rows[shown[0]], whole_ns)
    return LineReport(
        summary,
        rows=[rows[key] for key in shown],
        rows_left_out=len(keys) - len(shown),
        ranked_by="samples" if by_samples else "spans",
        idle=[
            IdleLine(
                rows[k].place or "", rows[k].source, sampled[k].idle_threads, sampled[k].idle_ns
            )
            for k in idle
        ],
        backward_ns=sum(backward_ns.values()) + unlinked_ns,
        unlinked_backward_ns=unlinked_ns,
        idle_ns=sum(line.idle_ns for line in sampled.values()),
        imports=[_import_line(rows[key], sampled[key].import_ns) for key in imports],
        import_ns=sum(line.import_ns for line in sampled.values()),
        opened=opened,
    )


def _import_line(row: LineRow, time_ns: int) -> ImportLine:
    return ImportLine(row.place or "", row.file or "", row.line, row.source, time_ns)


def _calls(reader: Reader, nested_spans: str, sites: str) -> str:
    return f"""
        SELECT charged.*, {_KEY} AS key, {is_call(reader)} AS is_call
        FROM ({nested_spans}) AS charged LEFT JOIN {sites} USING (recording, stack_id)
        WHERE {is_work(reader)}
    """


def _time_by_line(reader: Reader, spans: str, sites: str) -> dict[int, int]:
    rows = reader.rows(
        f"""SELECT {_KEY}, sum(ns)
            FROM (SELECT recording, stack_id, sum(ns) AS ns FROM ({spans}) GROUP BY ALL)
            LEFT JOIN {sites} USING (recording, stack_id) GROUP BY ALL"""
    )
    return dict(rows)


def _number_lines(scratch: Scratch) -> tuple[str, str]:
    """Give each line one key, whichever frames, stacks and recordings name it.

    Returns two tables: the frames that are sites, with their keys, and the key of each stack.
    """
    lines = scratch.table(
        """SELECT *, dense_rank() OVER (ORDER BY file, line) AS key
           FROM frames SEMI JOIN stacks
           ON frames.recording = stacks.recording AND frame_id = site_id"""
    )
    sites = scratch.table(
        f"""SELECT stacks.recording, stack_id, min(key) AS key
           FROM stacks JOIN {lines} AS lines
           ON stacks.recording = lines.recording AND site_id = frame_id
           GROUP BY ALL
           UNION ALL
           SELECT DISTINCT recording, stack_id, {_NO_LINE} FROM stacks
           WHERE len(frame_ids) = 0 AND doubt IS NULL"""
    )
    return lines, sites


def _sample_lines(reader: Reader, samples: str, sites: str) -> defaultdict[int, _Sampled]:
    rows = reader.rows(
        f"""
        SELECT {_KEY}, state, idle, is_import, sum(samples), sum(ns),
               count(DISTINCT (recording, tid))
        FROM (SELECT recording, tid, stack_id, state, idle, is_import, count(*) AS samples,
                     sum(weight_ns) AS ns
              FROM {samples} WHERE stack_id NOT NULL AND state NOT NULL AND weight_ns > 0
              GROUP BY ALL) LEFT JOIN {sites} USING (recording, stack_id)
        GROUP BY ALL ORDER BY sum(ns) DESC
        """
    )
    lines: defaultdict[int, _Sampled] = defaultdict(_Sampled)
    for key, state, idle, is_import, count, time_ns, threads in rows:
        line = lines[key]
        if idle:
            line.idle_ns, line.idle_threads = time_ns, threads
        elif is_import:
            line.import_ns += time_ns
        else:
            line.samples += count
            line.states_ns[state] = time_ns
    return lines


def _describe_lines(reader: Reader, lines: str, keys: list[int]) -> dict[int, LineRow]:
    rows = {_NO_LINE: LineRow(), _UNREADABLE: LineRow(stack_doubt="unreadable")}
    for key, file, line, function, source in reader.rows(
        f"""SELECT key, file, line, max(function), max(source) FROM {lines}
           WHERE key IN (SELECT unnest($keys::BIGINT[])) GROUP BY ALL""",
        keys=keys,
    ):
        source = source and source.strip()
        rows[key] = LineRow(
            place=place(file, line), file=file, line=line, function=function, source=source
        )
    return rows


def _top_operators(reader: Reader, calls: str, keys: list[int]) -> dict[int, list[OperatorShare]]:
    operators = defaultdict(list)
    for key, *figures in reader.rows(
        f"""
        SELECT key, name, coalesce(nullif(count(*) FILTER (is_call), 0), count(*)),
               coalesce(sum(end_ns - start_ns) FILTER ({HAS_DURATION}), 0) AS total_ns
        FROM (SELECT * REPLACE ({_SHORT_NAME} AS name) FROM ({calls}))
        WHERE first_on_stack AND name NOT NULL AND key IN (SELECT unnest($keys::BIGINT[]))
        GROUP BY key, name
        QUALIFY row_number() OVER (PARTITION BY key ORDER BY total_ns DESC) <= {_TOP_OPERATORS}
        ORDER BY total_ns DESC
        """,
        keys=keys,
    ):
        operators[key].append(OperatorShare(*figures))
    return operators
