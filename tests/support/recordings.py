"""Synthetic recordings, written by the real writer. Times are nanoseconds from the start."""

import bisect
import json
import random

import pyarrow as pa
from click.testing import CliRunner

from tracer.cli import group
from tracer.model.notes import Sentence
from tracer.store.manifest import DURATION_BOUNDS_NS, Manifest, ProcessInfo, Total
from tracer.store.schema import TABLES
from tracer.store.segments import WRITE_ORDER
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


def report(*arguments):
    """What `tracer report --json` prints."""
    return json.loads(run_tracer("report", "--json", *arguments).stdout)


def walk(nodes):
    """Yield every node of a tree in such a report."""
    for node in nodes:
        yield node
        yield from walk(node["children"])


def rows(recording, query):
    """The result of SQL on what `tracer.open` gave, as tuples."""
    return [tuple(row.values()) for row in recording.sql(query).to_pylist()]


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

    def stack(self, *frames, doubt=None, modules=()):
        """Frames are (file, line, function, source), innermost first; modules (path, class)."""
        ids = [self._frame(*frame) for frame in frames]
        own = [i for i, frame in zip(ids, frames, strict=True) if "site-packages" not in frame[0]]
        self._stacks += 1
        stack_id = (1 << 60) + self._stacks
        site_id = next(iter(own + ids), None)
        self._add(
            "stacks",
            stack_id=stack_id,
            frame_ids=ids,
            site_id=site_id,
            doubt=doubt,
            module_paths=[path for path, _ in modules],
            module_classes=[name for _, name in modules],
        )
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
            row |= {"pid": inside["pid"], "tid": inside["tid"], "rank": inside.get("rank")}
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

    def step(self, index, start, duration, pid=PID, **fields):
        row = {"tid": pid, "traced": False, "slowed": fields.get("traced", False)}
        row |= {"marker": "Optimizer.step#SGD.step", "marker_kind": "range"}
        row |= {"marker_place": "/job/train.py:9", "host": self.manifest.host, **fields}
        start_ns = START_NS + start
        self._add(
            "steps", pid=pid, index=index, start_ns=start_ns, end_ns=start_ns + duration, **row
        )

    def memory(self, time, pid=PID, device="cpu", **figures):
        self._add("memory", time_ns=START_NS + time, pid=pid, device=device, **figures)

    def allocation(self, time, size, stack=None, *, freed=None, pid=PID, **fields):
        """Add an allocation, and its free at the time `freed`."""
        row = {"pid": pid, "tid": pid, "device": "cpu", "stretch": 0, "stack_id": stack, **fields}
        time_ns = START_NS + time
        self._add("allocations", time_ns=time_ns, bytes=size, **row)
        if freed is not None:
            self._add(
                "allocations", time_ns=START_NS + freed, bytes=-size, allocated_ns=time_ns, **row
            )

    def page_fault(self, time, address, stack, pid=PID, stretch=1):
        row = {"pid": pid, "tid": pid, "address": address, "bytes": 1 << 18, "stack_id": stack}
        self._add("page_faults", time_ns=START_NS + time, stretch=stretch, **row)

    def on_device(self, name, start, duration, launch=None, *, attrs=None, **fields):
        """Add what a GPU ran, a kernel by default. `launch` is the span that asked for it."""
        row = {"kind": "kernel", "pid": PID, "device": 0, "stream": 7}
        if launch:
            row |= {"pid": launch["pid"], "tid": launch["tid"], "rank": launch.get("rank")}
            row |= {"launch_ns": (launch["start_ns"] + launch["end_ns"]) // 2}
            row |= {"correlation": launch["id"]}
        return self._add(
            "device_activity",
            host=self.manifest.host,
            name=name,
            start_ns=START_NS + start,
            end_ns=START_NS + start + duration,
            attrs=json.dumps(attrs or {}),
            **row | fields,
        )

    def take(self, table):
        """The rows so far, which are then not written."""
        rows, self._rows[table] = self._rows[table], []
        return rows

    def flush(self):
        for table in WRITE_ORDER:
            self.writer.append(table, batch(table, self.take(table)))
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
    stack = builder.stack((HOSTILE, 7, HOSTILE, HOSTILE), modules=[(HOSTILE, HOSTILE)])
    builder.span(HOSTILE, 100 * MS, 800 * MS, stack, attrs={HOSTILE: HOSTILE})
    builder.samples(100, stack, function=HOSTILE, library=HOSTILE)
    builder.manifest.notes.append(Sentence(HOSTILE))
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


SHAPE_ERROR = {
    "message": "mat1 and mat2 shapes cannot be multiplied (1x2 and 1x2)",
    "file": "/pytorch/aten/LinearAlgebra.cpp",
    "line": 204,
    "function": "meta",
    "native_frames": [{"function": "c10::detail::torchCheckFail", "library": "libc10.so"}],
}
_ADDMM = {
    "shapes": [[3], [4, 8], [8, 3]],
    "dtypes": ["float32"] * 3,
    "devices": ["cpu"] * 3,
    "dispatch_keys": ["AutogradCPU", "CPU"],
    "kernel": "wrapper_CPU_addmm",
    "kernel_symbol": "_ZN2at17wrapper_CPU_addmmEv",
    "kernel_library": "libtorch_cpu.so",
    "native_frames": [
        {"function": "sgemm_", "symbol": "sgemm_", "library": "libblas.so"},
        {
            "function": "gemm",
            "symbol": "_Z4gemmv",
            "library": "libtorch_cpu.so",
            "file": "/src/Blas.cpp",
            "line": 9,
        },
    ],
}


def model_steps(builder, steps=3, **process):
    """Training steps at full detail, 10 ms apart, then a compilation and a caught error."""
    loop = ("/job/train.py", 40, "<module>", "step()")
    call = ("/job/train.py", 31, "step", "out = model(x)")
    layer = ("/job/model.py", 12, "forward", "return self.fc(x)")
    library = ("/venv/site-packages/torch/nn/linear.py", 134, "forward", "return F.linear(x, w, b)")
    modules = [("", "Net"), ("fc", "Linear")]
    forward = builder.stack(library, layer, call, loop, modules=modules)
    loss, backward, update, compiled, failing = (
        builder.stack(("/job/train.py", line, "step", source), loop)
        for line, source in enumerate(
            ("loss = out.sum()", "loss.backward()", "optimizer.step()", "fast(x)", "x @ x"), 32
        )
    )
    linear = {
        "shapes": [[4, 8], [3, 8], None],
        "dtypes": ["float32", "float32", None],
        "caller": "torch::autograd::THPVariable_linear",
        "caller_library": "libtorch_python.so",
        "module": "fc",
        "module_class": "Linear",
    }

    def outermost(*arguments, **fields):
        return builder.span(*arguments, **fields, **process)

    for at in range(0, steps * 10 * MS, 10 * MS):
        outer = outermost("aten::linear", at, 2 * MS, forward, attrs=linear)
        builder.span("aten::t", at, 100 * US, inside=outer)
        builder.span("aten::addmm", at + 200 * US, 1500 * US, inside=outer, attrs=_ADDMM)
        outermost("aten::sum", at + 2 * MS, 500 * US, loss, attrs={"overload": "dim_IntList"})
        outermost("SumBackward0", at + 3 * MS, 200 * US, backward, kind="backward")
        link = {"kind": "backward", "link": outer["id"], "link_stack_id": forward}
        node = outermost("AddmmBackward0", at + 4 * MS, 3 * MS, backward, **link)
        builder.span("aten::mm", at + 4 * MS, 2 * MS, inside=node)
        step = outermost("Optimizer.step#SGD.step", at + 8 * MS, MS, update, kind="range")
        builder.span("aten::add_", at + 8 * MS, 400 * US, inside=step)
    at = steps * 10 * MS
    outermost("torch.compile", at, 50 * MS, compiled, kind="compile")
    outermost("cpp_fused_add_0", at + 50 * MS, 300 * US, compiled, kind="kernel")
    for start in (at + 52 * MS, at + 54 * MS):
        raised = outermost("aten::matmul", start, MS, failing, status="raised")
        builder.span(
            "c10::Error", start + 500 * US, 0, inside=raised, kind="error", attrs=SHAPE_ERROR
        )
    return builder


def detailed(path, **process):
    builder = start(path, **{"duration": 90 * MS, **process})
    builder.manifest.detail = "all"
    return model_steps(builder).finish()


def hostile_details(path):
    """Hostile text in every attribute, and attributes of the wrong type."""
    builder = start(path)
    stack = builder.stack(("/job/a.py", 7, HOSTILE, HOSTILE), modules=[(HOSTILE, HOSTILE)])
    texts = "caller caller_library kernel kernel_symbol kernel_library overload message file"
    attrs = dict.fromkeys([*texts.split(), "function", "symbol", "library"], HOSTILE)
    attrs |= {"dtypes": [HOSTILE], "dispatch_keys": [HOSTILE], "native_frames": [dict(attrs)]}
    outer = builder.span("aten::mm", 0, 100 * MS, stack, attrs=attrs)
    builder.span(HOSTILE, 50 * MS, 0, inside=outer, kind="error", attrs=attrs)
    builder.span(HOSTILE, 200 * MS, 100 * MS, stack, kind="native", attrs=attrs)
    wrong = {name: [{"a": [1]}, 2, None] for name in [*attrs, "shapes", "line"]}
    builder.span("aten::add", 400 * MS, 100 * MS, stack, attrs=wrong)
    builder.span("c10::Error", 600 * MS, 0, stack, kind="error", attrs="{not json")
    return builder.finish()
