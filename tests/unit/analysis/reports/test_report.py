"""The tables of `tracer report`."""

import json

import pytest
from rich.cells import cell_len

from tests.support.recordings import (
    HOSTILE,
    MS,
    PID,
    SECOND,
    SHAPE_ERROR,
    US,
    detailed,
    hostile,
    hostile_details,
    run_tracer,
    start,
    training,
)
from tracer.analysis.reports import by_name
from tracer.cli.commands.report import print_summary
from tracer.model.notes import Sentence
from tracer.model.text import printable

GROUPINGS = ["line", "op", "module", "thread"]


def report(*paths, by="line"):
    return json.loads(run_tracer("report", *paths, "--by", by, "--json").stdout)


def operators(*paths):
    return {row["name"]: row for row in report(*paths, by="op")["rows"]}


def test_operator_counts_times_and_percentiles(tmp_path):
    builder = start(tmp_path)
    for step in range(1, 101):
        status = "raised" if step <= 7 else "ok"
        outer = builder.span("aten::linear", step * MS, step * US, status=status)
        builder.span("aten::addmm", step * MS, 400, inside=outer)
    linear = operators(builder.finish())["aten::linear"]
    assert (linear["calls"], linear["raised"], linear["estimated_calls"]) == (100, 7, None)
    assert (linear["total_ns"], linear["self_ns"]) == (5050 * US, 5010 * US)
    assert (linear["p50_ns"], linear["p99_ns"]) == (50 * US, 99 * US)


def test_recursion_counts_no_time_twice(tmp_path):
    builder = start(tmp_path)
    outer = builder.span("f", 0, 100)
    builder.span("f", 20, 30, inside=builder.span("g", 10, 80, inside=outer))
    builder.span("f", 210, 5, inside=builder.span("g", 200, 50))
    builder.span("f", 20, 7, tid=PID + 1)
    rows = operators(builder.finish())
    assert (rows["f"]["calls"], rows["f"]["total_ns"]) == (4, 112)
    assert rows["g"]["total_ns"] == 130


def test_spans_without_a_true_duration_are_counted_but_not_timed(tmp_path):
    builder = start(tmp_path)
    builder.span("aten::mm", 0, 10)
    builder.span("aten::mm", 20, 500 * MS, status="inferred")
    builder.span("aten::mm", 600 * MS, 400 * MS, status="open")
    row = operators(builder.finish())["aten::mm"]
    assert (row["calls"], row["inferred"], row["open"]) == (3, 1, 1)
    assert row["total_ns"] == row["p99_ns"] == 10
    text = run_tracer("report", tmp_path, "--by", "op").stdout
    assert "1 inferred" in text and "1 open" in text


def test_estimates_scale_each_process_and_never_gc(tmp_path):
    builder = start(tmp_path, traced_ns=15 * MS, probe_ns=5 * MS, overhead_ns=20 * MS)
    builder.process(PID + 1)
    builder.process(PID + 2, traced_ns=10 * US)
    builder.span("aten::add", 0, 1)
    builder.span("aten::add", 0, 1, pid=PID + 1)
    builder.span("aten::rare", 0, 1, pid=PID + 2)
    builder.span("collect", 5, 1, kind="gc")
    builder.gap(10, 900 * MS)
    rows = operators(builder.finish())
    assert {name: (row["calls"], row["estimated_calls"]) for name, row in rows.items()} == {
        "aten::add": (2, 98 + 1),
        "aten::rare": (1, None),
        "collect": (1, None),
    }
    assert "is an estimate" in run_tracer("report", tmp_path, "--by", "op").stdout


def test_lines_are_the_users_own_and_count_outermost_calls(tmp_path):
    builder = start(tmp_path)
    own = ("/job/train.py", 31, "step", "    out = model(x)")
    for index in range(2):
        stack = builder.stack(("/venv/site-packages/torch/nn.py", index, "forward", ""), own)
        outer = builder.span("aten::linear", index * MS, 100, stack)
        builder.span("aten::addmm", index * MS, 60, inside=outer)
    builder.span("collect", 5 * MS, 999, stack, kind="gc")
    builder.span("aten::mm", 6 * MS, 50)
    result = report(builder.finish())
    line, frameless = result["rows"]
    assert result["ranked_by"] == "spans"
    assert (line["place"], line["source"]) == ("/job/train.py:31", "out = model(x)")
    assert (line["calls"], line["total_ns"], line["self_ns"], line["share"]) == (2, 200, 200, 0.8)
    assert line["operators"] == [{"name": "aten::linear", "calls": 2, "total_ns": 200}]
    assert (frameless["place"], frameless["calls"]) == (None, 1)


def test_samples_rank_lines_and_idle_helpers_stay_aside(tmp_path):
    builder = start(tmp_path)
    compute, plain = builder.line(1, "x @ y"), builder.line(2, "sum(range(n))")
    builder.span("aten::mm", 0, 900 * MS, compute)
    builder.samples(10, compute)
    builder.samples(45, plain)
    builder.samples(15, plain, "gil")
    builder.samples(30, builder.line(3, "time.sleep(1)"), "blocked")
    waiting = builder.line(4, "queue.get()")
    for helper in range(1, 4):
        builder.samples(100, waiting, "blocked", tid=PID + helper)
    result = report(builder.finish())
    assert [(row["line"], row["share"]) for row in result["rows"]] == [(2, 0.6), (3, 0.3), (1, 0.1)]
    assert result["rows"][0]["states_ns"] == {"running": 450 * MS, "gil": 150 * MS}
    assert result["idle"] == [
        {
            "place": "/job/train.py:4",
            "source": "queue.get()",
            "threads": 3,
            "blocked_ns": 3 * SECOND,
        }
    ]


def test_time_with_unreadable_stacks_is_not_given_to_other_lines(tmp_path):
    builder = start(tmp_path)
    builder.samples(25, builder.line(1, "work()"))
    builder.samples(75, builder.stack(doubt="unreadable"))
    rows = report(builder.finish())["rows"]
    assert [(row["stack_doubt"], row["share"]) for row in rows] == [
        ("unreadable", 0.75),
        (None, 0.25),
    ]
    assert "(stack unreadable)" in run_tracer("report", tmp_path).stdout


def test_a_hung_main_thread_is_not_idle(tmp_path):
    builder = start(tmp_path)
    builder.samples(100, builder.line(9, "lock.acquire()"), "blocked")
    assert [row["line"] for row in report(builder.finish())["rows"]] == [9]


def test_recordings_with_the_same_ids_keep_their_own_lines(tmp_path):
    for name, lines in (("a", [1, 2]), ("b", [2])):
        builder = start(tmp_path / name)
        for line in lines:
            builder.span("aten::add", line * MS, 10, builder.line(line, "x + y"))
        builder.finish()
    rows = report(tmp_path / "a", tmp_path / "b", tmp_path / "b/../a")["rows"]
    assert [(row["line"], row["calls"]) for row in rows] == [(2, 2), (1, 1)]


def test_threads_show_their_latest_delays_and_hottest_functions(tmp_path):
    builder = start(tmp_path)
    builder.thread(PID, "renamed", time=5, cpu_delay_ns=7 * MS)
    builder.samples(6, None, function="sgemm", library="libblas.so")
    builder.samples(4, None, "blocked", function="futex")
    (row,) = report(builder.finish(), by="thread")["rows"]
    assert (row["name"], row["cpu_delay_ns"], row["io_delay_ns"]) == ("renamed", 7 * MS, None)
    assert row["states_ns"] == {"running": 60 * MS, "blocked": 40 * MS}
    assert [function["function"] for function in row["functions"]] == ["sgemm"]
    assert "unavailable" in run_tracer("report", tmp_path, "--by", "thread").stdout


def test_the_head_says_what_is_missing(tmp_path):
    builder = start(tmp_path, traced_ns=100 * MS, overhead_ns=15 * MS, lost_events=1234)
    builder.manifest.counters |= {"stacks_cut": 5, "never_happened": 0}
    builder.manifest.notes.append(Sentence("No USDT markers."))
    builder.flush()  # and never closed
    text = run_tracer("report", tmp_path).stdout
    assert "Coverage 10.0%, estimated overhead 1.5%, lost events 1,234" in text
    assert "Counters: stacks_cut 5\n" in text
    assert "No USDT markers." in text
    assert "is not closed" in text


def test_a_lost_manifest_makes_the_figures_unknown(tmp_path):
    (training(tmp_path, seconds=1) / "manifest.json").unlink()
    result = run_tracer("report", tmp_path)
    assert "Coverage unknown, estimated overhead unknown, lost events unknown" in result.stdout
    assert "train.py:31" in result.stdout
    assert result.stderr.startswith("warning: ")


@pytest.mark.parametrize("by", GROUPINGS)
def test_an_empty_recording(tmp_path, by):
    assert report(start(tmp_path).finish(), by=by)["summary"]["spans"] == 0
    assert "0 spans" in run_tracer("report", tmp_path, "--by", by).stdout


@pytest.mark.parametrize("by", GROUPINGS)
@pytest.mark.parametrize("columns", [80, 160])
def test_tables_fit_the_terminal(tmp_path, by, columns):
    builder = start(tmp_path / "long", traced_ns=10 * MS, command=["x" * 300])
    stack = builder.line(123, "名前 " * 80, "/deep" * 40 + "/train.py")
    builder.span("at::" * 80, 0, 5 * MS, stack)
    builder.samples(60, stack, function="f" * 300)
    paths = builder.finish(), training(tmp_path / "usual", seconds=1)
    text = run_tracer("report", *paths, "--by", by, columns=columns).stdout
    assert max(map(cell_len, text.splitlines())) <= columns
    assert by != "line" or "/train.py:123" in text


@pytest.mark.parametrize("by", GROUPINGS)
def test_hostile_names_are_shown_but_not_obeyed(tmp_path, by):
    text = run_tracer("report", hostile(tmp_path), "--by", by).stdout
    assert text.split("\n\n")[1].count(printable(HOSTILE)) >= 1
    assert all(line == printable(line) for line in text.split("\n"))
    assert report(tmp_path, by=by)["summary"]["notes"] == [HOSTILE]


def test_limit(tmp_path):
    text = run_tracer("report", training(tmp_path, seconds=1), "--by", "op", "--limit", 1).stdout
    assert text.count("aten::") == 1
    assert "4 more" in text


def test_the_summary_of_a_large_recording_reads_no_spans(tmp_path, monkeypatch, capsys):
    training(tmp_path, seconds=2)
    print_summary(tmp_path)
    small = capsys.readouterr().out
    monkeypatch.setattr(by_name, "_QUICK_SPANS", 10)
    print_summary(tmp_path)
    large = capsys.readouterr().out
    assert "p99" in small and "p99" not in large
    for text in (small, large):
        assert "/job/train.py:31  out = model(batch)" in text
        assert "aten::addmm" in text
        assert f"tracer serve {tmp_path}" in text


def test_a_line_has_its_forward_backward_compile_and_kernel_time(tmp_path):
    result = report(detailed(tmp_path))
    rows = {row["place"]: row for row in result["rows"]}
    layer, compiled = rows["/job/model.py:12"], rows["/job/train.py:35"]
    assert (layer["forward_ns"], layer["backward_ns"]) == (6 * MS, 9 * MS)
    assert (compiled["compile_ns"], compiled["total_ns"]) == (50 * MS, 300 * US)
    assert rows["/job/train.py:33"]["total_ns"] == result["backward_ns"] == 9600 * US
    assert rows["/job/train.py:33"]["forward_ns"] is None
    text = run_tracer("report", tmp_path).stdout
    assert "forward 6.00 ms, backward 9.00 ms" in text
    assert "600 µs of it has no known forward line" in " ".join(text.split())


def test_a_module_includes_those_inside_it(tmp_path):
    result = report(detailed(tmp_path, traced_ns=9 * MS), by="module")
    figures = ("module", "module_class", "calls", "estimated_calls", "self_ns", "backward_ns")
    assert [tuple(row[name] for name in figures) for row in result["rows"]] == [
        ("", "Net", 3, 30, None, 9 * MS),
        ("fc", "Linear", 3, 30, 6 * MS, 9 * MS),
    ]
    assert result["unlinked_backward_ns"] == 600 * US
    assert "fc (Linear)" in run_tracer("report", tmp_path, "--by", "module").stdout


def test_samples_rank_modules(tmp_path):
    builder = start(tmp_path)
    frame = ("/job/model.py", 1, "forward", "")
    for path, samples in (("a", 20), ("b", 60)):
        builder.samples(samples, builder.stack(frame, modules=[("", "Net"), (path, "Block")]))
    rows = report(builder.finish(), by="module")["rows"]
    assert [(row["module"], row["share"]) for row in rows] == [("", 1), ("b", 0.75), ("a", 0.25)]


def test_errors_are_folded_listed_and_never_scaled(tmp_path, capsys):
    detailed(tmp_path, traced_ns=9 * MS)
    (row,) = report(tmp_path)["errors"]["rows"]
    assert (row["count"], row["message"]) == (2, SHAPE_ERROR["message"])
    assert operators(tmp_path)["c10::Error"]["estimated_calls"] is None
    print_summary(tmp_path)
    for text in (capsys.readouterr().out, run_tracer("report", tmp_path).stdout):
        listed = text.partition("Native errors")[2]
        assert SHAPE_ERROR["message"] in listed
        assert "LinearAlgebra.cpp:204 in meta" in listed and "/job/train.py:36" in listed


def test_hostile_errors_are_shown_but_not_obeyed(tmp_path):
    text = run_tracer("report", hostile_details(tmp_path)).stdout
    assert "onerror" in text.partition("Native errors")[2]
    assert all(line == printable(line) for line in text.split("\n"))
