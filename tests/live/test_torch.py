"""PyTorch's operators, on the real wheel."""

import json
import re
import subprocess
import sys
import urllib.request
from collections import Counter

import pytest

from tests.support.browser import open_timeline
from tests.support.harness import PROGRAMS, Target, line_named, tree, wait_until
from tests.support.sessions import record_parts
from tracer import open as open_recording
from tracer.importer.recording import import_traces

JOB = "torch_job.py"


@pytest.fixture(scope="module")
def torch_job():
    target = Target([sys.executable, PROGRAMS / JOB])
    yield target
    target.close()


@pytest.fixture
def trace(torch_job, attach):
    return lambda *arguments: attach(torch_job, *arguments, probe=())


@pytest.fixture(scope="module")
def by_default(torch_job, tmp_path_factory):
    torch_job.define_custom_operator()
    return record_parts(
        tmp_path_factory,
        torch_job,
        threads=lambda: torch_job.on_own_lines(16, 300),
        errors=lambda: torch_job.shape_errors(500),
        boxed=torch_job.boxed,
        ranges=lambda: (torch_job.ranges(), torch_job.crossed_ranges()),
    )


@pytest.fixture(scope="module")
def profiled(torch_job):
    """What torch.profiler counts in each workload, with no tracer attached."""
    torch_job.prepare_generation()
    torch_job.prepare_training()
    return {name: Counter(torch_job.profile(name)) for name in ("generation", "training")}


@pytest.fixture(scope="module")
def in_all_detail(torch_job, profiled, tmp_path_factory):
    return record_parts(
        tmp_path_factory,
        torch_job,
        "--detail=all",
        linear=torch_job.linear,
        generation=lambda: torch_job.work("generation"),
        training=lambda: torch_job.work("training"),
        under_the_profiler=lambda: torch_job.profile("training"),
    )


def lines(spans):
    """The innermost of our own program."""
    return [next(f["line"] for f in span["stack"] if JOB in f["file"]) for span in spans]


@pytest.mark.core
def test_ops_detail_leaves_out_views(torch_job, trace):
    tracer = trace()
    torch_job.linear()
    spans = tracer.stop().spans("op")
    assert tree(spans) == ["aten::linear", "  aten::matmul", "    aten::mm"]
    assert set(lines(spans)) == {line_named(JOB, "linear")}
    assert spans[0]["stack"][0]["file"] == str(PROGRAMS / JOB)


def test_all_detail_has_views_and_overloads(in_all_detail):
    spans = in_all_detail.linear.spans("op")
    assert tree(spans)[:4] == [
        "aten::linear",
        "  aten::t",
        "    aten::transpose",
        "      aten::as_strided",
    ]
    assert spans[2]["attrs"]["overload"] == "int"


@pytest.mark.parametrize("workload", ["generation", "training"])
def test_counts_equal_those_of_torch_profiler(workload, profiled, in_all_detail):
    expected = profiled[workload]
    counted = Counter(span["name"] for span in getattr(in_all_detail, workload).spans("op"))
    print(counted.total(), expected.total(), counted - expected, expected - counted)
    assert expected.total() > 400
    assert counted == expected


@pytest.mark.parametrize("workload", ["generation", "training"])
def test_an_imported_trace_has_our_counts(workload, torch_job, in_all_detail, tmp_path):
    torch_job.export_trace(workload, str(tmp_path / "trace.json"))
    rows = (
        open_recording(import_traces([tmp_path / "trace.json"], tmp_path / "rec")).report("op").rows
    )
    ours = Counter(
        span["name"] for span in getattr(in_all_detail, workload).spans("op", "backward")
    )
    assert ours.total() > 400
    assert {row.name: row.calls for row in rows if row.kind in ("op", "backward")} == ours


def test_we_and_torch_profiler_are_both_right_at_once(profiled, in_all_detail):
    together = in_all_detail.under_the_profiler
    counted = Counter(span["name"] for span in together.spans("op"))
    assert Counter(together.result) == profiled["training"] == counted


def test_each_of_16_threads_has_its_own_line(by_default):
    tids, spans = by_default.threads.result, by_default.threads.spans("op")
    found = Counter((span["tid"], span["stack"][0]["line"]) for span in spans)
    assert found == {(tid, number + 3): 3 * 300 for number, tid in enumerate(tids)}


def test_caught_shape_errors_are_raised_spans(by_default):
    assert by_default.errors.result == 500
    spans = by_default.errors.spans("op")
    assert tree(spans) == ["aten::mm [raised]"] * 500 + ["aten::sin"]
    assert lines(spans) == [line_named(JOB, "bad_mm")] * 500 + [line_named(JOB, "after_errors")]


def test_boxed_and_custom_operators(by_default):
    spans = by_default.boxed.spans("op")
    assert tree(spans)[:3] == ["aten::cos", "demo::twice", "  aten::mul"]
    assert lines(spans[:3]) == [line_named(JOB, n) for n in ("boxed", "custom", "custom_body")]
    assert spans[1]["attrs"]["overload"] == "plain"


def test_ranges_hold_their_operators(by_default):
    spans = by_default.ranges.spans("op", "range")
    assert tree(spans) == [
        *("outer", "  шаг 🙂", "    aten::sin", "  aten::cos", "aten::tan"),
        *("first", "  second", "    aten::sin", "aten::cos"),
    ]
    assert line_named(JOB, "outer_range") in [frame["line"] for frame in spans[0]["stack"]]
    first, second, sine = spans[5:8]
    assert first["end_ns"] < sine["start_ns"] < second["end_ns"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.heavy
def test_data_loader_workers_are_followed_each_epoch(method, start_target, attach, tmp_path):
    job = start_target(sys.executable, PROGRAMS / JOB)
    tracer = attach(job, probe=())
    job.tell("epochs", 2, method, tmp_path)

    def release_the_traced():
        pids = {s["pid"] for s in tracer.recording.spans("op") if s["name"] == "aten::square"}
        for pid in pids:
            (tmp_path / str(pid)).touch()
        return len(pids)

    for workers in (2, 4):
        wait_until(lambda n=workers: release_the_traced() >= n, "they are traced", pause_s=0.5)
    assert job.result() == 16
    squares = [span for span in tracer.stop().spans("op") if span["name"] == "aten::square"]
    assert len({span["pid"] for span in squares} - {job.pid}) == 4
    assert set(lines(squares)) == {line_named(JOB, "dataset")}


def test_reports_name_the_users_line(torch_job, trace):
    tracer = trace()
    torch_job.linear(1000)
    recording = tracer.stop()
    place = f"{PROGRAMS / JOB}:{line_named(JOB, 'linear')}"
    assert f"{JOB}:{line_named(JOB, 'linear')}" in tracer.summary
    assert "F.linear(x, weight)" in recording.command("report", "--by", "line")
    assert place in recording.command("report", "--by", "line", "--json")
    assert re.search(r"aten::mm +1,000 ", recording.command("report", "--by", "op"))
    events = json.loads(recording.command("export", "--format", "chrome"))["traceEvents"]
    assert sum(event["name"] == "aten::linear" for event in events) == 1000


def test_a_live_attach_serves_metrics_and_the_timeline(torch_job, trace):
    tracer = trace("--listen", "127.0.0.1:0")
    url = re.search(r"http://\S+", tracer.announcement)[0]
    torch_job.linear(50)
    wait_until(lambda: tracer.recording.count("aten::mm") == 50, "the spans are written")
    with urllib.request.urlopen(url.partition("#")[0] + "metrics") as response:
        scrape = response.read()
    subprocess.run(["promtool", "check", "metrics"], input=scrape, check=True)
    assert re.search(rb'tracer_spans_total{.*name="aten::mm".*} 50', scrape)
    with open_timeline(url) as timeline:
        details = timeline.click(timeline.wait_for_span("aten::linear"))
    assert f"{JOB}:{line_named(JOB, 'linear')}" in details
    tracer.stop()
