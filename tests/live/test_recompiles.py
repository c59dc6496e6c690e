"""All compiling is compile time, and recompiles have their cause, as Dynamo itself counts them."""

import contextlib
import json
import sys

import duckdb
import pytest

from tests.support.findings import findings_of, place_named, place_of
from tests.support.harness import PROGRAMS, Target, Tracer
from tests.support.paths import ENVIRONMENTS

JOB = "recompiling_job.py"
PYTHONS = {"2.13.0": sys.executable, "2.14.1": ENVIRONMENTS / "torch-2.14.1/bin/python"}
pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module", params=PYTHONS)
def traced(request, tmp_path_factory):
    python = PYTHONS[request.param]
    if python != sys.executable and not python.exists():
        pytest.skip("needs torch 2.14.1: run `make test-all`")
    path = tmp_path_factory.mktemp("recompiles") / "recording"
    with contextlib.closing(Target([python, PROGRAMS / JOB])) as job:
        tracer = Tracer(path, "attach", "--pid", job.pid, "--budget=off")
        with contextlib.closing(tracer):
            tracer.wait_for_line("tracing ")
            account = job.train()
            return tracer.stop(), account


def duration(span):
    return span["end_ns"] - span["start_ns"]


def test_backward_graphs_are_compiled_in_spans_of_their_own(traced):
    recording, account = traced
    spans = [s for s in recording.spans("compile") if s["name"] == "torch.compile backward"]
    assert len(spans) == len(account["backward_s"]) == 4
    for span, seconds in zip(spans, account["backward_s"], strict=True):
        assert span["status"] == "ok" and 0 < duration(span) <= seconds * 1e9
    assert {span["status"] for span in recording.spans("phase")} == {"ok"}


def test_their_time_is_not_backward_time(traced):
    recording, _ = traced
    lazily_ns = sum(duration(s) for s in recording.spans("compile") if "backward" in s["name"])
    nodes = [s for s in recording.spans("backward") if s["parent"] is None]
    report = json.loads(recording.command("report", "--json"))
    assert report["backward_ns"] == sum(map(duration, nodes)) - lazily_ns
    tree = json.loads(recording.command("report", "-v", "0", "--json"))["tree"]
    stages = {node["name"]: node["total_ns"] for node in tree}
    seeds = [span for span in recording.spans("op") if span["name"] == "aten::ones_like"]
    seeds_ns = sum(duration(span) for span in seeds if span["parent"] is None)
    assert stages["backward"] == report["backward_ns"] + seeds_ns
    assert stages["compile"] >= sum(row["compile_ns"] or 0 for row in report["rows"]) > lazily_ns


def test_the_finding_tells_the_graph_break_from_the_recompiles(traced):
    recording, account = traced
    (found,) = (each for each in findings_of(recording) if each["kind"] == "compile")
    evidence = found["evidence"]
    assert place_of(found) == place_named(JOB, "step")
    assert evidence["compiles"] == account["frames"] == 4
    assert [evidence[key] for key in ("recompiles", "graph_breaks", "backward_compiles")] == [
        2,
        1,
        4,
    ]
    assert evidence["guards"] == ["len(self.names) == 1", "len(self.names) == 2"]
    assert all(any(guard in text for text in account["failures"]) for guard in evidence["guards"])
    assert place_named(JOB, "break") in evidence["details"][0]
    assert place_named(JOB, "guard") in evidence["details"][0]
    assert "dynamic" not in found["next_step"]


def test_the_kernel_says_which_spans_stay_in(traced):
    recording, _ = traced
    query = "SELECT DISTINCT kind, tier FROM '{}/spans/*.parquet' WHERE kind IN ('op', 'compile')"
    with duckdb.connect() as connection:
        tiers = connection.execute(query.format(recording.path)).fetchall()
    assert sorted(tiers) == [("compile", "always"), ("op", "windowed")]
    (process,) = recording.manifest["processes"]
    assert process["always_traced_ns"] > 0 == process["always_paused_ns"]
