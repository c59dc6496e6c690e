"""Kernel records, built by hand, through the correlator. No privilege is needed."""

import json
import sys
from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from tracer.arch.cpython import LAYOUTS
from tracer.capture.abi import const, struct
from tracer.correlate.correlator import Correlator
from tracer.correlate.coverage import Coverage
from tracer.correlate.views import Module
from tracer.spec import Annotation, Call, Label, NativeFrame
from tracer.store.manifest import Manifest
from tracer.target.program import Located

PID, OFFSET_NS, CODE_AT, KEY = 7, 10**18, 0x1000, 1 << 63
VERSION = sys.version_info[:2]
LAYOUT = LAYOUTS[(*VERSION, "")]


class ProcessDouble:
    python_version = VERSION
    python_layout = LAYOUT
    rank = 3
    window_end_ns = None

    def read(self, address, size):
        return None

    def constant(self, address, size):
        return b""

    def enter_epoch(self, epoch):
        pass

    def locate(self, frame, is_outermost=False):
        return Located(frame.file.encode("utf-8", "replace").decode(), None, True)

    def modules(self, chain, callers):
        return [Module(f"at{one.address}", "Linear") for one in chain]

    def end_batch(self):
        pass

    def stops_early(self, frames):
        return any(frame.function == "here" for frame in frames)

    def frame_at(self, address):
        return NativeFrame(f"f{address}", None, "lib.so")

    def unwind(self, registers, stack):
        return []

    def waiting(self, tid, switches):
        return None

    def disarmed_after(self, tier, time_ns):
        return self.window_end_ns


def name_by_text(reading):
    return (
        Label("range", reading.fields[0].text()) if reading.fields and reading.fields[0] else None
    )


def add_key(reading):
    keys = [*reading.label.attrs.get("keys", []), len(reading.fields)]
    return Label(reading.label.kind, reading.label.name, {"keys": keys})


PROBES = [
    None,
    Call(Label("op", "aten::mm"), []),
    Call(Label("range", "(unnamed)"), [], name_by_text),
    Annotation([], add_key),
]


class Replay:
    def __init__(self):
        self.process = ProcessDouble()
        self.manifest = Manifest("host", 0, OFFSET_NS, "0")
        self.rows = defaultdict(list)
        views = {PID: self.process}.get
        self.correlator = Correlator(self.manifest, PROBES, views, self.append)

    def append(self, table, batch):
        batch.validate(full=True)
        self.rows[table] += batch.to_pylist()

    def spans(self, definitions, *spans):
        self.correlator.take(definitions, b"".join(spans), b"")
        return self.rows["spans"][-len(spans) :]

    def stack(self, span):
        row = next(row for row in self.rows["stacks"] if row["stack_id"] == span["stack_id"])
        frames = {frame["frame_id"]: frame for frame in self.rows["frames"]}
        return [(frames[id]["function"], frames[id]["line"]) for id in row["frame_ids"]], row[
            "doubt"
        ]


def span(function=1, **fields):
    defaults = {"id": 1, "pid": PID, "tid": PID, "label": function, "start_ns": 10, "end_ns": 50}
    return bytes(8) + bytes(struct.span(function=function, **defaults | fields))


def fields(key, function, *values, annotates=0):
    body = b"".join(len(v).to_bytes(8, "little") + v + bytes(-len(v) % 8) for v in values)
    return bytes(struct.fields_record(const.DEFINES_FIELDS, function, key, PID, annotates)) + body


def code(number, function):
    content = function.__code__
    parts = [content.co_name.encode(), b"/job.py", content.co_linetable]
    sizes = (struct.part(0, len(part), len(part), 1) for part in parts)
    header = struct.code_record(const.DEFINES_CODE, PID, number, content.co_firstlineno, *sizes)
    return bytes(header) + b"".join(parts)


def instruction(offset):
    """What a frame holds at a bytecode offset: an index on 3.10, and later an address."""
    return offset // 2 if VERSION == (3, 10) else CODE_AT + LAYOUT.code_instructions + offset


def stack(key, *frames, doubt=const.DOUBT_NONE):
    """Each frame is a code id, a bytecode offset, and perhaps an object with its type."""
    packed = (bytes(struct.frame(id, CODE_AT, instruction(at), *self)) for id, at, *self in frames)
    return bytes(struct.stack_record(const.DEFINES_STACK, doubt, key)) + b"".join(packed)


def here():
    frame = sys._getframe()
    return frame.f_lasti, frame.f_lineno


def test_a_model_is_read_once_for_a_batch_and_anew_for_the_next():
    replay, (offset, _) = Replay(), here()
    names = iter(["before", "after"])
    replay.process.modules = lambda *_: [Module(next(names), "Linear")]
    first, second, third = (stack(KEY + n, (5, offset + 2 * n, 64, 128)) for n in range(3))
    rows = replay.spans([code(5, here), first, second], span(stack=KEY), span(stack=KEY + 1))
    rows += replay.spans([third], span(stack=KEY + 2))
    assert [json.loads(row["attrs"])["module"] for row in rows] == ["before", "before", "after"]


def test_a_span_gets_its_line_module_rank_and_clock():
    replay, (offset, line) = Replay(), here()
    definitions = [code(5, here), stack(KEY, (5, offset, 64, 128))]
    (row,) = replay.spans(definitions, span(stack=KEY, children_ns=15))
    assert replay.stack(row) == ([("here", line)], None)
    assert json.loads(row["attrs"]) == {"module": "at64", "module_class": "Linear"}
    assert (row["start_ns"] - OFFSET_NS, row["end_ns"] - OFFSET_NS, row["self_ns"]) == (10, 50, 25)
    assert (row["name"], row["rank"], row["parent"]) == ("aten::mm", 3, None)


def test_what_was_not_defined_is_unreadable_and_never_a_guess():
    replay, (offset, line) = Replay(), here()
    definitions = [code(5, here), stack(KEY, (5, offset), (6, 0), (5, offset))]
    partial, unknown, none = replay.spans(
        definitions, span(stack=KEY), span(2, stack=KEY + 1, label=KEY + 2), span()
    )
    assert replay.stack(partial) == ([("here", line)], "unreadable")
    assert (replay.stack(unknown), unknown["name"]) == (([], "unreadable"), "(unnamed)")
    assert none["stack_id"] is None


def test_annotations_add_up_in_order():
    definitions = [fields(KEY, 3, b"a", annotates=1), fields(KEY + 1, 3, b"a", b"b", annotates=KEY)]
    (row,) = Replay().spans(definitions, span(label=KEY + 1))
    assert (row["name"], json.loads(row["attrs"])) == ("aten::mm", {"keys": [1, 2]})


def test_a_span_that_outlasted_its_window_ends_with_the_window():
    replay = Replay()
    replay.process.window_end_ns = 30
    (row,) = replay.spans([], span(status=const.STATUS_DISARMED))
    assert (row["status"], row["end_ns"] - OFFSET_NS) == ("inferred", 30)


@given(
    st.lists(st.tuples(st.text(max_size=4), st.integers(0, 10**12)), min_size=1), st.integers(1, 9)
)
def test_rows_and_totals_do_not_depend_on_the_batches(calls, batch_size):
    replay, keys = Replay(), {}
    for start in range(0, len(calls), batch_size):
        batch = calls[start : start + batch_size]
        new = {name for name, _ in batch} - keys.keys()
        keys |= {name: KEY + len(keys) + at for at, name in enumerate(new)}
        replay.spans(
            [fields(keys[name], 2, name.encode()) for name in new],
            *(span(2, label=keys[name], end_ns=10 + duration) for name, duration in batch),
        )
    assert [(row["name"], row["end_ns"] - row["start_ns"]) for row in replay.rows["spans"]] == calls
    for total in replay.manifest.totals:
        durations = [duration for name, duration in calls if name == total.name]
        assert (total.count, total.duration_ns) == (len(durations), sum(durations))


@given(
    st.binary(max_size=80), st.binary(max_size=80), st.integers(0, 7), st.integers(-(2**20), 2**20)
)
def test_any_bytes_from_a_target_give_valid_rows(text, table, width, offset):
    """The kernel writes the headers, but what they describe is the target's."""
    replay = Replay()
    parts = [struct.part(0, len(text), len(text), width)] * 2 + [
        struct.part(0, 2**31, len(table), 1)
    ]
    definitions = [
        bytes(struct.code_record(const.DEFINES_CODE, PID, 5, offset, *parts)) + text * 2 + table,
        stack(KEY, (5, offset % 512 - 4)),
        fields(KEY + 1, 2) + table,
        bytes(struct.thread_record(const.DEFINES_THREAD, PID, PID))[:-16] + text.ljust(16)[:16],
    ]
    (row,) = replay.spans(definitions, span(2, stack=KEY, label=KEY + 1))
    assert row["kind"] == "range"
    assert len(replay.stack(row)[0]) == len(replay.rows["threads"]) == 1


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"), st.sampled_from([None, "budget", "library"]), st.integers(-5, 20)
        )
    )
)
def test_gaps_and_traced_time_add_up_without_overlap(reports):
    coverage, now = Coverage(0, "a", "attaching"), 0
    for source, reason, step in reports:
        now += max(step, 0)
        coverage.report(source, reason, now + min(step, 0))  # some are learnt of late
    coverage.finish(now + 1)
    gaps = coverage.take_gaps()
    edges = [edge for gap in gaps for edge in (gap.start_ns, gap.end_ns)]
    assert edges == sorted(edges)
    assert sum(gap.end_ns - gap.start_ns for gap in gaps) + coverage.traced_ns(now + 1) == now + 1


def test_a_reading_that_its_probe_chokes_on_keeps_the_plain_label_and_is_counted(monkeypatch):
    monkeypatch.setattr(PROBES[2], "describe", lambda reading: reading.fields[9])
    replay = Replay()
    (row,) = replay.spans([fields(KEY, 2, b"x")], span(2, label=KEY))
    assert (row["name"], replay.manifest.counters) == ("(unnamed)", {"readings_undescribed": 1})
