"""Synthetic recordings, written by the real writer. Times are nanoseconds from the start."""

import bisect
import json
import random

import pyarrow as pa
from click.testing import CliRunner

from tracer.cli import group
from tracer.store.manifest import DURATION_BOUNDS_NS, Manifest, ProcessInfo, Total
from tracer.store.schema import TABLES
from tracer.store.writer import RecordingWriter

START_NS = 1_790_000_000_123_456_789  # odd and above 2**53, so a double cannot hold it
US, MS, SECOND = 10**3, 10**6, 10**9
PID = 4100
HOSTILE = "<img src=x onerror=alert(1)>[bold]\x1b[31m\x9b'\"\\\n\u202eимя 名前 🔥"


def batch(table, rows):
    return pa.RecordBatch.from_pylist(rows, schema=TABLES[table])


def run_tracer(*arguments, columns=None):
    """A command of the CLI, in this process. It has to succeed."""
    result = CliRunner().invoke(
        group,
        list(map(str, arguments)),
        env={"COLUMNS": columns and str(columns)},
        catch_exceptions=False,
    )
    assert result.exit_code == 0, result.output
    return result


class Builder:
    def __init__(self, path, host="node-a", max_bytes=1 << 30):
        self.manifest = Manifest(host, START_NS, 0, "test")
        self.writer = RecordingWriter(path, self.manifest, None, max_bytes)
        self.path = path
        self._rows = {table: [] for table in TABLES}
        self._frames = {}
        self._stacks = 0
        self._spans = 0
        self._totals = {}

    def process(self, pid=PID, duration=SECOND, name="python", **fields):
        fields = {"traced_ns": duration, "command": ["python", "train.py"], **fields}
        process = ProcessInfo(
            pid, name, started_ns=START_NS, until_ns=START_NS + duration, **fields
        )
        self.manifest.processes.append(process)
        self.thread(pid, name, pid=pid)
        return process

    def thread(self, tid, name, pid=PID, time=0, **delays):
        self._add("threads", time_ns=START_NS + time, pid=pid, tid=tid, name=name, **delays)

    def stack(self, *frames, doubt=None):
        """Frames are (file, line, function, source), innermost first."""
        ids = [self._frame(*frame) for frame in frames]
        own = [i for i, frame in zip(ids, frames, strict=True) if "site-packages" not in frame[0]]
        self._stacks += 1
        stack_id = (1 << 60) + self._stacks
        site_id = next(iter(own + ids), None)
        self._add("stacks", stack_id=stack_id, frame_ids=ids, site_id=site_id, doubt=doubt)
        return stack_id

    def line(self, line, source, file="/job/train.py"):
        return self.stack((file, line, "step", source))

    def span(self, name, start, duration, stack=None, *, inside=None, attrs=None, **fields):
        """Add a span, `inside` one that this returned before."""
        self._spans += 1
        row = {"kind": "op", "status": "ok", "pid": PID, "tid": fields.get("pid", PID), "depth": 0}
        if inside:
            inside["self_ns"] -= duration
            row |= {"parent": inside["id"], "depth": inside["depth"] + 1}
            row |= {"pid": inside["pid"], "tid": inside["tid"]}
            stack = stack or inside["stack_id"]
        row |= fields
        self._count(row["kind"], name, duration)
        return self._add(
            "spans",
            id=self._spans,
            host=self.manifest.host,
            name=name,
            start_ns=START_NS + start,
            end_ns=START_NS + start + duration,
            self_ns=duration,
            first_on_stack=not inside or inside["stack_id"] != stack,
            stack_id=stack,
            attrs=attrs if isinstance(attrs, str) else json.dumps(attrs or {}),
            **row,
        )

    def gap(self, start, duration, reason="budget", pid=PID, **attrs):
        self.span(reason, start, duration, kind="gap", pid=pid, attrs={"reason": reason, **attrs})

    def samples(self, count, stack, state="running", start=0, pid=PID, tid=None, **fields):
        for index in range(count):
            self._add(
                "samples",
                time_ns=START_NS + start + (index + 1) * 10 * MS,
                host=self.manifest.host,
                pid=pid,
                tid=tid or pid,
                weight_ns=10 * MS,
                state=state,
                stack_id=stack,
                **fields,
            )

    def flush(self):
        for table, rows in self._rows.items():
            self.writer.append(table, batch(table, rows))
            rows.clear()
        self.writer.flush()

    def finish(self):
        self.flush()
        until = [process.until_ns for process in self.manifest.processes]
        self.manifest.ended_ns = max(until, default=START_NS)
        self.writer.close()
        return self.path

    def _add(self, table, **row):
        self._rows[table].append(row)
        return row

    def _frame(self, file, line, function, source):
        key = file, line, function
        if key not in self._frames:
            self._frames[key] = len(self._frames) + 1
            own = "site-packages" not in file
            fields = {"file": file, "line": line, "function": function, "source": source}
            self._add("frames", frame_id=self._frames[key], user=own, **fields)
        return self._frames[key]

    def _count(self, kind, name, duration):
        if (kind, name) not in self._totals:
            self._totals[kind, name] = Total(kind, name, 0, 0, [0] * (len(DURATION_BOUNDS_NS) + 1))
            self.manifest.totals.append(self._totals[kind, name])
        total = self._totals[kind, name]
        total.count += 1
        total.duration_ns += duration
        total.buckets[bisect.bisect_left(DURATION_BOUNDS_NS, duration)] += 1


def start(path, **process):
    builder = Builder(path)
    builder.process(**process)
    return builder


def hostile(path):
    """The same hostile text in every place that holds text."""
    builder = Builder(path, host=HOSTILE)
    builder.process(name=HOSTILE, command=[HOSTILE])
    stack = builder.stack((HOSTILE, 7, HOSTILE, HOSTILE))
    builder.span(HOSTILE, 100 * MS, 800 * MS, stack, attrs={HOSTILE: HOSTILE})
    builder.samples(100, stack, function=HOSTILE, library=HOSTILE)
    builder.manifest.notes.append(HOSTILE)
    builder.manifest.counters[HOSTILE] = 1
    return builder.finish()


def training(path, seconds=10, window=40 * MS):
    """A training loop under a budget: one traced window a second, and samples throughout."""
    chance = random.Random(1)
    builder = Builder(path)
    builder.manifest.budget_percent = 2.0
    traced = seconds * window
    builder.process(
        duration=seconds * SECOND,
        traced_ns=traced,
        overhead_ns=seconds * 15 * MS,
        probe_ns=traced // 4,
    )
    builder.thread(PID + 1, "pt_loader", cpu_delay_ns=3 * MS)
    builder.thread(PID + 2, "watchdog")
    linear = ("/venv/site-packages/torch/nn/linear.py", 134, "forward", "return F.linear(x, w, b)")
    forward = builder.stack(linear, ("/job/train.py", 31, "step", "    out = model(batch)"))
    backward = builder.line(33, "    loss.backward()")
    wait = builder.line(29, "    batch = next(loader)")
    decode = builder.line(12, "    return decode(path)", "/job/data.py")
    idle = builder.line(8, "    stop.wait()", "/job/watchdog.py")
    states = [(forward, "running")] * 5 + [(backward, "running")] * 3
    states += [(wait, "blocked"), (forward, "gil")]
    for second in range(seconds):
        opens = second * SECOND + 300 * MS
        builder.gap(second * SECOND, 300 * MS, "budget" if second else "attaching")
        builder.gap(opens + window, 700 * MS - window)
        for at in range(opens, opens + window - 4 * MS, 5 * MS):
            shapes = {"shapes": [[64, 512], [512, 512]], "dtypes": ["float32", "float32"]}
            outer = builder.span("aten::linear", at, 2 * MS, forward, attrs=shapes)
            builder.span("aten::addmm", at + 100 * US, 1800 * US, inside=outer)
            builder.span("aten::relu", at + 2100 * US, 300 * US, forward)
            builder.span("aten::mm", at + 2600 * US, chance.randint(1200, 2000) * US, backward)
        builder.span("aten::stack", opens + MS, 9 * MS, decode, tid=PID + 1)
        for at in range(second * SECOND, (second + 1) * SECOND, 50 * MS):
            builder.samples(5, *chance.choice(states), at, function="sgemm", library="libtorch.so")
            builder.samples(5, decode, chance.choice(["running", "blocked"]), at, tid=PID + 1)
        builder.samples(100, idle, "blocked", second * SECOND, tid=PID + 2)
        builder.flush()
    return builder.finish()
