"""For random selections, every view has the figures of a plain filter over the written rows."""

import json
import random
from collections import Counter
from typing import NamedTuple

import pytest
from click.testing import CliRunner

import tracer
from tests.support.recordings import HOSTILE, MS, PID, START_NS, US, Builder, run_tracer, start
from tests.support.served import client_for
from tests.unit.api.test_routes import cells, get
from tracer.cli import group

STEPS, STEP_NS, RANKS = 6, 40 * MS, 3
WORK = ("op", "backward", "launch")


class Stack(NamedTuple):
    lines: tuple[int, ...]  # of /job/train.py, innermost first
    modules: tuple[tuple[str, str], ...] = ()


LOOP, BACKWARD, OPENS = Stack((30, 1)), Stack((31, 1)), Stack((29, 1))
FORWARD = [
    Stack((10, 20, 1), (("", "Net"), ("fc", "Linear"))),
    Stack((11, 20, 1), (("", "Net"), ("conv", "Conv2d"))),
    Stack((12, 20, 1), (("", "Net"),)),
    Stack((10, 21, 1), (("", "Critic"), ("fc", "Linear"))),
    LOOP,
]


class Job:
    """Three ranks in two recordings. The last runs backward on a thread without Python frames."""

    def __init__(self, folder):
        self.chance = random.Random(3)
        self.spans, self.samples, self.allocations, self.runs, self.steps = [], [], [], [], {}
        self.paths = [self._write(folder / "a", [0, 1]), self._write(folder / "b", [2])]

    def _write(self, path, ranks):
        self.builder = builder = Builder(path, host=path.name)
        self.ids = {None: None}
        for stack in (*FORWARD, BACKWARD, OPENS):
            frames = [("/job/train.py", line, "f", f"code_{line}()") for line in stack.lines]
            self.ids[stack] = builder.stack(*frames, modules=stack.modules)
        for rank in ranks:
            builder.process(PID + rank, (STEPS + 1) * STEP_NS, rank=rank)
            builder.gap(0, MS, "attaching", pid=PID + rank)
        for index in range(STEPS):
            for rank in ranks:
                self._step(index, rank)
            builder.flush()
        return builder.finish()

    def _span(self, name, at, length, stack, rank, cause=None, inside=None, **fields):
        where = {} if inside else {"pid": PID + rank, "rank": rank}
        row = self.builder.span(
            name, at, length, self.ids[stack], inside=inside, **where, **fields,
            link_stack_id=self.ids[cause],
        )  # fmt: skip
        row["first_on_stack"] = row["kind"] != "range" and not inside
        self.spans.append((row, stack, cause))
        return row

    def _step(self, index, rank):
        chance, builder, who = self.chance, self.builder, {"pid": PID + rank, "rank": rank}
        at = began = 2 * MS + index * STEP_NS + rank * 3 * MS
        builder.step(index, began, STEP_NS, traced=True, **who)
        self.steps[rank, index] = START_NS + began, START_NS + began + STEP_NS
        self._span("data", at, 300 * US, OPENS, rank, kind="range")
        for stack in chance.choices(FORWARD, k=8):
            at, length = at + MS, chance.randrange(400, 900) * US
            name = chance.choice(["aten::linear", "aten::Conv"])
            outer = self._span(name, at, length, stack, rank)
            inner = self._span("aten::mm", at + 10 * US, 200 * US, stack, rank, inside=outer)
            kernel = chance.choice(["void gemm<float>", "void fill<int>"])
            launch = self._span(
                kernel, at + 20 * US, 9 * US, stack, rank, inside=inner, kind="launch",
                attrs={"short_name": f"short {kernel[5:9]}"},
            )  # fmt: skip
            run = builder.on_device(kernel, at + 40 * US, chance.randrange(1, 90) * US, launch)
            self.runs.append((run, [outer, inner, launch]))
            size = chance.randrange(1, 99) << 10
            builder.allocation(at + 5 * US, size, self.ids[stack], operator=name, **who)
            self.allocations.append((START_NS + at + 5 * US, rank, stack, name, size))
            builder.samples(1, self.ids[stack], start=at + 7 * US - 10 * MS, **who)
            self.samples.append((START_NS + at + 7 * US, rank, stack))
            own, thread = (None, {"tid": 77}) if rank == 2 else (BACKWARD, {})
            node = self._span(
                "MmBackward0", at + 15 * MS, 700 * US, own, rank, stack, kind="backward",
                link=outer["id"], **thread,
            )  # fmt: skip
            self._span("aten::mm", at + 15 * MS, 300 * US, own, rank, stack, inside=node)
        self._span("gc", at + 17 * MS, MS, LOOP, rank, kind="gc")


class Oracle:
    """The rules of docs/reference/selections.md, row by row."""

    def __init__(self, job, fields):
        self.job, self.fields = job, fields
        self.is_named = bool({"kind", "name", "match"} & fields.keys())
        self.is_of_module = bool({"module", "module_class", "model"} & fields.keys())
        self.is_by_stack = self.is_of_module or bool({"line", "site"} & fields.keys())
        self.spans = [each for each in job.spans if self.has_span(*each)]
        self.samples = [
            stack
            for time_ns, rank, stack in job.samples
            if self.in_scope(time_ns, time_ns, rank) and self.on(stack) and not self.is_named
            and fields.get("part") != "caused"
        ]  # fmt: skip

    def in_scope(self, start_ns, end_ns, rank):
        fields = self.fields
        first_ns, last_ns = map(int, fields.get("range", f"0-{2**62}").split("-"))
        if "steps" in fields:
            first, last = map(int, fields["steps"].split("-"))
            if not self.job.steps[rank, first][0] <= start_ns < self.job.steps[rank, last][1]:
                return False
        return (
            first_ns <= start_ns <= end_ns <= last_ns
            and fields.get("rank", rank) == rank
            and fields.get("process", PID + rank) == PID + rank
        )

    def on(self, stack):
        if stack is None:
            return not self.is_by_stack
        fields, lines = self.fields, [f"train.py:{line}" for line in stack.lines]
        return (
            fields.get("line", lines[0]) in lines
            and fields.get("site", lines[0]) == lines[0]
            and (
                not self.is_of_module
                or any(
                    fields.get("module", path) == path
                    and fields.get("module_class", name) == name
                    and fields.get("model", stack.modules[0][1]) == stack.modules[0][1]
                    for path, name in stack.modules
                )
            )
        )

    def has_span(self, row, stack, cause):
        fields, part = self.fields, self.fields.get("part", "own")
        is_own = self.on(stack or cause) and not (self.is_of_module and cause and part == "own")
        is_caused = self.on(cause) if cause else False
        texts = row["name"].lower(), json.loads(row["attrs"]).get("short_name", "")
        return (
            self.in_scope(row["start_ns"], row["end_ns"], row["rank"])
            and {"own": is_own, "caused": is_caused, "both": is_own or is_caused}[part]
            and fields.get("kind", row["kind"]) == row["kind"]
            and fields.get("name", row["name"]) == row["name"]
            and any(fields.get("match", "").lower() in text for text in texts)
        )

    def by_line(self, figure, is_inclusive=False):
        sums = Counter()
        for row, stack, cause in self.spans:
            if row["kind"] in WORK or self.is_named:
                for line in (stack or cause).lines[: None if is_inclusive else 1]:
                    sums[line] += figure(row)
        return +sums

    def is_call(self, row):
        return self.is_named or (row["first_on_stack"] and row["kind"] in WORK)


def random_fields(chance):
    def some_range():
        first = START_NS + chance.randrange(100 * MS)
        return {"range": f"{first}-{first + chance.randrange(30, 150) * MS}"}

    first = chance.randrange(STEPS - 1)
    times = [some_range(), {"steps": f"{first}-{first + chance.randrange(2)}"}]
    whose = [{"rank": chance.randrange(RANKS)}, {"process": PID + chance.randrange(RANKS)}]
    names = [
        *({"kind": "op", "name": "aten::mm"}, {"kind": "launch"}, {"name": "aten::linear"}),
        *({"match": "conV"}, {"match": "ATEN"}, {"match": "Short gemm"}),
    ]
    stacks = [
        *({"line": "train.py:20"}, {"site": "train.py:10"}, {"line": "train.py:29"}),
        *({"module": "fc", "model": "Critic"}, {"module_class": "Linear"}, {"module": ""}),
        *({"line": "train.py:20", "part": "caused"}, {"module": "fc", "part": "both"}),
    ]
    fields = {}
    for options, likelihood in ((times, 0.6), (whose, 0.4), (names, 0.4), (stacks, 0.7)):
        fields |= chance.choice(options) if chance.random() < likelihood else {}
    return fields


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def client(job):
    return client_for(*job.paths)


def column(rows, key, figure):
    return +Counter({row[key]: row[figure] or 0 for row in rows})


def calls_in(nodes):
    own = (Counter({node.name: node.calls or 0}) + calls_in(node.children) for node in nodes)
    return sum(own, Counter())


def flame_by_line(flame):
    """The lines' boxes, without those in the branches that are set apart."""
    sums, is_apart = Counter(), []
    for parent, label, time_ns in flame["nodes"]:
        label = flame["labels"][label]
        is_apart.append(is_apart[parent] if parent >= 0 else label["kind"] == "doubt")
        if label["kind"] == "line" and not is_apart[-1]:
            sums[int(label["name"].rpartition(":")[2])] += time_ns
    return sums


SEEDS = [
    *range(2),
    24,  # its range cuts a call in two
    *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(2, 10)),
    *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(10, 40) if seed != 24),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_view_has_the_figures_of_a_plain_filter(job, client, seed):
    fields = random_fields(random.Random(seed))
    oracle = Oracle(job, fields)
    rows = [row for row, *_ in oracle.spans]
    options = [f"--select={name}={value}" for name, value in fields.items()]

    table = get(client, "report", by="op", **fields)
    assert table["summary"]["spans"] == len(rows)
    assert column(table["rows"], "name", "calls") == Counter(row["name"] for row in rows)
    printed = json.loads(run_tracer("report", *job.paths, "--by=op", "--json", *options).stdout)
    assert printed["rows"] == table["rows"]
    exported = map(json.loads, run_tracer("export", *job.paths, *options).stdout.splitlines())
    assert sorted(
        (each["pid"], each["start_ns"], each["name"])
        for each in exported
        if each["kind"] not in ("gap", "device")
    ) == sorted((row["pid"], row["start_ns"], row["name"]) for row in rows)

    lines = get(client, "report", by="line", **fields)["rows"]
    source = get(client, "source", file="/job/train.py", **fields)["lines"]
    flame = get(client, "flame", **fields)
    own_ns = oracle.by_line(lambda row: row["self_ns"])
    assert column(lines, "line", "self_ns") == column(source, "line", "self_ns") == own_ns
    whole_ns = oracle.by_line(lambda row: row["self_ns"], is_inclusive=True)
    assert flame_by_line(flame) == column(source, "line", "span_ns") == whole_ns
    assert flame["total_ns"] == sum(row["self_ns"] for row in rows)
    assert column(lines, "line", "calls") == oracle.by_line(oracle.is_call)
    assert column(source, "line", "calls") == oracle.by_line(oracle.is_call, is_inclusive=True)
    sampled = Counter(stack.lines[0] for stack in oracle.samples for _ in range(10))
    assert column(lines, "line", "sampled_ns") == {line: n * MS for line, n in sampled.items()}

    calls = [row for row in rows if oracle.is_call(row)] if oracle.is_by_stack else rows
    found = get(client, "search", **fields)
    assert found["count"] == (len(calls or rows) or len(oracle.samples) * oracle.is_by_stack)
    view = {"start_ns": START_NS, "end_ns": START_NS + (STEPS + 2) * STEP_NS}
    assert sum(c["count"] for c in cells(get(client, "timeline", **view, **fields))) == len(rows)

    runs = Counter()
    for run, around in job.runs:
        in_time = oracle.in_scope(run["launch_ns"], run["end_ns"], run["rank"])
        if in_time and any(span in rows for span in around):
            runs[run["name"]] += run["end_ns"] - run["start_ns"]
    kernels = get(client, "report", by="kernel", **fields)["rows"]
    assert column(kernels, "name", "device_ns") == runs
    lanes = get(client, "devices", **view, **fields)["lanes"]
    assert sum(run[3] for lane in lanes if lane["stream"] for run in lane["runs"]) == runs.total()

    # A tree has no collections, but has what runs inside the calls that were selected by name.
    in_tree = {(row["pid"], row["id"]): row["name"] for row in rows if row["kind"] != "gc"}
    for row, *_ in job.spans if oracle.is_named else ():
        is_inside = (row["pid"], row.get("parent")) in in_tree
        if is_inside and oracle.in_scope(row["start_ns"], row["end_ns"], row["rank"]):
            in_tree[row["pid"], row["id"]] = row["name"]
    with tracer.open(*job.paths) as whole:
        tree = whole.select(**fields).tree(3)
    assert calls_in(tree.tree) == Counter(in_tree.values())

    allocated = Counter()
    for time_ns, rank, stack, operator, size in job.allocations:
        is_named = fields.get("name", operator) == operator and fields.get("kind", "op") == "op"
        is_named &= fields.get("match", "").lower() in operator.lower()
        if is_named and oracle.in_scope(time_ns, time_ns, rank) and oracle.on(stack):
            allocated[stack.lines[0]] += size
    memory = get(client, "report", by="memory", **fields)["rows"]
    assert column(memory, "line", "allocated_bytes") == allocated


@pytest.mark.heavy
def test_a_row_or_a_box_selects_what_it_counts(job, client):
    scope = {"steps": "1-3"}
    for row in get(client, "report", by="module", **scope)["rows"]:
        fields = {name: row[name] for name in ("module", "module_class", "model")}
        assert get(client, "search", **scope, **fields)["count"] == row["calls"] > 0
    flame = get(client, "flame", **scope)
    boxes = list(zip(flame["nodes"], flame["selections"], strict=True))
    for (_, _, time_ns), fields in random.Random(1).sample(boxes, 5):
        assert get(client, "flame", **scope, **fields)["total_ns"] >= time_ns
        if "name" in fields:
            (row,) = get(client, "report", by="op", **scope, **fields)["rows"]
            assert row["self_ns"] == time_ns
            assert get(client, "search", **scope, **fields)["count"] == row["calls"]


@pytest.mark.parametrize(("text", "of"), [("GC", "spans"), ("not traced: Att", "gaps")])
def test_matches_are_numbered_in_order_and_go_round(client, text, of):
    wanted, position, numbers = (
        {"match": text, "steps": "0-0"} if of == "spans" else {"match": text},
        {},
        [],
    )
    for _ in range(RANKS + 1):
        found = get(client, "search", **wanted, **position)
        match = found["match"]
        position = {f"from_{name}": match[name] for name in ("recording", "id")}
        position["from_ns"] = match["start_ns"]
        numbers.append((found["of"], found["number"], found["count"]))
    assert numbers == [(of, number, RANKS) for number in (1, 2, 3, 1)]


def test_search_finds_every_label_in_any_case(job, client):
    counts = {
        text: get(client, "search", match=text)["count"]
        for text in (
            "CODE_11(",
            "conv2D",
            "TRAIN.py:29",
            "MODULE:CRITIC",
            '"ATEN::conv"',
            "nothing",
        )
    }
    calls = [(row, stack, cause) for row, stack, cause in job.spans if row["first_on_stack"]]
    charged = Counter(stack or cause for _, stack, cause in calls)
    assert counts == {
        "CODE_11(": charged[FORWARD[1]],
        "conv2D": charged[FORWARD[1]],
        "TRAIN.py:29": RANKS * STEPS,
        "MODULE:CRITIC": sum(FORWARD[3] in (stack, cause) for _, stack, cause in calls),
        '"ATEN::conv"': sum(row["name"] == "aten::Conv" for row, *_ in calls),
        "nothing": 0,
    }


def test_a_tree_of_a_name_keeps_the_stage_of_a_thread_without_frames(job):
    printed = run_tracer("report", *job.paths, "-v2", "--json", "--select=name=aten::mm").stdout
    stages = [[stage["name"] for stage in r["children"]] for r in json.loads(printed)["tree"]]
    assert stages[2] == ["forward", "backward"] and "not traced)" not in printed


def test_findings_are_of_the_selected_time_processes_and_lines(tmp_path):
    builder = Builder(tmp_path)
    for rank, line, at in ((0, 5, 100 * MS), (1, 9, 600 * MS)):
        builder.process(PID + rank, rank=rank)
        where = {"pid": PID + rank, "rank": rank, "status": "raised"}
        raised = builder.span(f"aten::op{line}", at, MS, builder.line(line, "x @ y"), **where)
        builder.span("c10::Error", at + US, 0, inside=raised, kind="error", attrs={"message": "no"})
        builder.span("aten::add", at + 260 * MS, US, builder.line(20, "x + y"), pid=PID + rank)
    client = client_for(builder.finish())
    for fields, lines, left_out in (
        ({}, [5, 9], 0),
        ({"range": f"{START_NS}-{START_NS + 500 * MS}"}, [5], 0),
        ({"rank": 1}, [9], 1),
        ({"line": "train.py:5"}, [5], 1),
        ({"name": "aten::op9"}, [9], 1),
        ({"name": "aten::add"}, [], 2),
    ):
        found = get(client, "findings", **fields)
        assert (sorted(f["line"] for f in found["findings"]), found["left_out"]) == (
            lines,
            left_out,
        )
    printed = run_tracer("diagnose", tmp_path, "--select", "rank=0").stdout
    assert "train.py:5" in printed and "train.py:9" not in printed
    assert "Outside the selection: 1 finding." in printed


def test_imports_have_a_place_of_their_own(tmp_path):
    builder = start(tmp_path)
    line = ("/job/train.py", 57, "train", "Adam(weights)")
    loader = ("/venv/site-packages/<frozen importlib._bootstrap>", 1, "_find_and_load", None)
    importing, working = builder.stack(loader, line), builder.stack(line)
    builder.samples(70, importing)
    builder.samples(30, builder.stack(("/job/lib.py", 3, "<module>", "work()"), loader, line))
    builder.samples(30, working)
    builder.span("torch._dynamo", 0, 700 * MS, working, kind="import")
    builder.span("aten::empty", 800 * MS, MS, working)
    client = client_for(builder.finish())
    report = get(client, "report")
    assert [(row["line"], row["share"]) for row in report["rows"]] == [(57, 0.5), (3, 0.5)]
    assert [(row["line"], row["sampled_ns"]) for row in report["imports"]] == [(57, 700 * MS)]
    operators = get(client, "report", by="op")
    assert [row["name"] for row in operators["rows"] + operators["imports"]] == [
        "aten::empty",
        "torch._dynamo",
    ]
    assert len(operators["rows"]) == len(get(client, "report", by="op", kind="import")["rows"]) == 1
    assert flame_by_line(get(client, "flame")) == {57: MS}
    assert flame_by_line(get(client, "flame", basis="wall")) == {57: 600 * MS, 3: 300 * MS}
    (figures,) = get(client, "source", file="/job/train.py")["lines"]
    assert [figures[name] // MS for name in ("span_ns", "sampled_ns", "import_ns")] == [1, 600, 700]
    assert "Imports, left out of the shares" in run_tracer("report", tmp_path).stdout


def test_any_text_selects_and_a_wrong_field_is_named(tmp_path):
    builder = start(tmp_path)
    for name in (HOSTILE, "other"):
        builder.span(name, MS, MS, builder.line(1, "x", HOSTILE))
    with tracer.open(builder.finish()) as whole:
        selected = whole.select(name=HOSTILE, line=f"{HOSTILE}:1")
        assert selected.spans()["name"].to_pylist() == [HOSTILE]
    for given, words in (
        ("nmae=x", "is not one of"),
        ("line=a.py", "train.py:31"),
        ("x", "FIELD="),
    ):
        result = CliRunner().invoke(group, ["report", str(tmp_path), "--select", given])
        assert result.exit_code == 2 and words in result.output
    assert client_for(tmp_path).get("/api/v1/report?steps=3-1").status_code == 422
