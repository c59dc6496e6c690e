"""`report --by memory`, and the other views of the same tensors."""

import json
import random

import pytest

import tracer
from tests.support.export_readers import exported, read_perfetto, read_pprof
from tests.support.leaking import FORWARD, GRADIENT, KEPT, MB, SCRATCH, STEP, VALIDATION, leaking
from tests.support.recordings import HOSTILE, MS, START_NS, Builder, run_tracer


def report_of(path, *arguments):
    return json.loads(run_tracer("report", path, "--by", "memory", "--json", *arguments).stdout)


def figures(report):
    names = ("allocated_bytes", "bytes_per_step", "live_bytes", "peak_bytes")
    return {row["line"]: tuple(row[name] for name in names) for row in report["rows"]}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    return leaking(tmp_path_factory.mktemp("memory") / "recording").finish()


def test_lines_operators_and_modules(followed):
    report, both = report_of(followed), SCRATCH + GRADIENT
    assert figures(report) == {
        VALIDATION: (100 * KEPT, KEPT, 100 * KEPT, 99 * KEPT),
        FORWARD: (100 * both, both, GRADIENT, both),
    }
    assert {row["name"]: row["live_bytes"] for row in report["operators"]} == {
        "aten::linear": 100 * KEPT,
        "aten::mm": GRADIENT,
    }
    assert [(row["module"], row["peak_bytes"]) for row in report["modules"]] == [("fc", both)]
    (use,) = report["processes"]
    assert (use["peak_ns"] - START_NS, use["limit_bytes"]) == (99 * STEP + 50 * MS, 1000 * MB)


def test_a_range_counts_only_the_tensors_that_were_made_in_it(followed):
    rows = figures(report_of(followed, "--steps", "10-19"))
    assert (rows[VALIDATION][2], rows[FORWARD][2]) == (10 * KEPT, GRADIENT)


def test_windows_and_a_loss_leave_live_bytes_unknown(tmp_path):
    windowed = report_of(leaking(tmp_path / "a", windows=[range(4, 6), range(50, 54)]).finish())
    assert figures(windowed)[VALIDATION] == (6 * KEPT, KEPT, None, 3 * KEPT)
    builder = leaking(tmp_path / "b")
    builder.allocation(100 * STEP - 1, None, device=None, stretch=1)
    path = builder.finish()
    assert {row[2] for row in figures(report_of(path)).values()} == {None}
    assert "Events were lost" in run_tracer("report", path, "--by", "memory").stdout
    assert figures(report_of(path, "--to", "1s"))[VALIDATION][2] == 10 * KEPT


@pytest.mark.parametrize("seed", range(3))
def test_the_peak_and_its_parts_are_those_of_a_replay(tmp_path, seed):
    chance, builder, tensors = random.Random(seed), Builder(tmp_path / "recording"), []
    builder.process()
    stacks = {line: builder.line(line, HOSTILE) for line in range(1, 6)}
    for _ in range(200):
        line, start, size = chance.randint(1, 5), chance.randrange(80), chance.randrange(1, 999)
        end = chance.choice([None, start + chance.randrange(1, 30)])
        tensors.append((line, start, end or 999, size))
        builder.allocation(start, size, stacks[line], freed=end)

    def live(time, lines=stacks):
        return sum(size for at, start, end, size in tensors if at in lines and start <= time < end)

    peak = max(range(200), key=live)
    path = builder.finish()
    found = {line: row[2:] for line, row in figures(report_of(path)).items()}
    assert found == {line: (live(200, [line]), live(peak, [line])) for line in stacks}
    assert "\x1b[31m" not in run_tracer("report", path, "--by", "memory", columns=80).stdout


def test_python_has_the_forward_line_of_what_backward_allocates(followed):
    with tracer.open(followed) as view:
        rows = view.sql("SELECT line, sum(bytes) AS live FROM allocations GROUP BY ALL").to_pylist()
        assert len(view.memory()) == 200 and view.allocations()["module"][0].as_py() == "fc"
    assert {row["line"]: row["live"] for row in rows} == {FORWARD: GRADIENT, VALIDATION: 100 * KEPT}


def test_exports(followed):
    heap = {
        tuple(name for name, _ in each.path): (each.alloc_space, each.inuse_space)
        for each in read_pprof(exported("pprof", followed)).samples
        if each.path[-1][1] == FORWARD
    }
    assert heap == {
        ("aten::linear", "step"): (100 * SCRATCH, 0),
        ("aten::mm", "[backward]", "step"): (100 * GRADIENT, GRADIENT),
    }
    events = read_perfetto(exported("perfetto", followed, "--from", "1s", "--to", "1.1s"))
    sizes = [(e.name, e.value // MB) for e in events if e.kind == "counter"]
    assert sizes == [
        ("memory: cpu resident", 511),
        *(("memory: cpu tensors", size) for size in (12, 10, 18, 20, 12, 13)),
    ]


def test_diff_names_the_line_that_allocates_more(followed, tmp_path):
    after = leaking(tmp_path / "after", scratch=lambda _: 3 * SCRATCH, windows=[range(2)]).finish()
    (change,) = json.loads(run_tracer("diff", followed, after, "--json").stdout)["memory"]
    assert change["place"] == f"/job/train.py:{FORWARD}"
    assert change["after_bytes"] - change["before_bytes"] == 2 * SCRATCH
    assert "10.0 MB  26.0 MB" in run_tracer("diff", followed, after).stdout
