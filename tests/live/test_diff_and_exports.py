"""Real recordings of a training loop, and of an edited copy in another folder."""

import contextlib
import json
import sys

import pytest

from tests.support.export_readers import exported, read_otlp, read_perfetto, read_pprof
from tests.support.harness import PROGRAMS, Target, Tracer, line_named, wait_until

SORT, CHECKSUM = (line_named("diff_job.py", name) for name in ("sort", "checksum"))
EDITS = {
    "import sys\n": "import sys\n\n\n",
    "rand(8000)": "rand(48000)",
    "checksum(8000)": "checksum(64000)",
}


def record(folder, budget, steps, seconds, edits=None):
    source = (PROGRAMS / "diff_job.py").read_text()
    for old, new in (edits or {}).items():
        source = source.replace(old, new)
    (folder / "job.py").write_text(source)
    with contextlib.closing(Target([sys.executable, folder / "job.py"])) as job:
        arguments = "attach", "--pid", job.pid, "--budget", budget
        with contextlib.closing(Tracer(folder / "recording", *arguments)) as tracer:
            tracer.wait_for_line("tracing ")

            def has_enough():
                process = tracer.recording.process(job.pid)
                return (
                    tracer.recording.count("aten::randn") >= steps
                    and process["until_ns"] - process["started_ns"] >= seconds * 1e9
                )

            wait_until(has_enough, "enough steps were seen", pause_s=0.2)
            return tracer.stop()


@pytest.fixture(scope="module")
def every_call(tmp_path_factory):
    return record(tmp_path_factory.mktemp("job"), "off", 1000, 1)


def changes(before, after):
    result = json.loads(before.command("diff", after.path, "--json"))
    lines = {int(row["place"].rpartition(":")[2]): row["verdict"] for row in result["lines"]}
    return lines, {row["name"]: row["verdict"] for row in result["operators"]}


@pytest.mark.heavy
def test_every_format_has_the_same_spans_and_links(every_call):
    spans = every_call.spans()
    by_id = {span["id"]: span for span in spans}
    times = sorted((span["start_ns"], span["end_ns"]) for span in spans)
    links = sorted(
        (by_id[s["link"]]["start_ns"], s["start_ns"]) for s in spans if s["link"] in by_id
    )
    assert len(links) > 1000

    slices = [item for item in read_perfetto(exported("perfetto", every_call.path)) if item.end]
    slices = [item for item in slices if item.kind != "step"]
    causes = {flow: item.start for item in slices for flow in item.event.flow_ids}
    assert sorted((item.start, item.end) for item in slices) == times
    assert (
        sorted((causes[f], s.start) for s in slices for f in s.event.terminating_flow_ids) == links
    )

    traced = [item.span for item in read_otlp(exported("otlp", every_call.path))]
    starts = {(span.trace_id, span.span_id): span.start_time_unix_nano for span in traced}
    assert sorted((span.start_time_unix_nano, span.end_time_unix_nano) for span in traced) == times
    assert links == sorted(
        (starts[link.trace_id, link.span_id], span.start_time_unix_nano)
        for span in traced
        for link in span.links
    )

    samples = read_pprof(exported("pprof", every_call.path)).samples
    assert [(sum(s.traced_time for s in samples), sum(s.sampled_wall for s in samples))] == (
        every_call.query(
            """SELECT (SELECT sum(self_ns) FROM spans
                       WHERE kind <> 'gap' AND status IN ('ok', 'raised')),
                      (SELECT sum(weight_ns) FROM samples)"""
        )
    )


@pytest.mark.heavy
def test_a_dearer_operator_is_found_after_its_line_has_moved(every_call, tmp_path):
    lines, operators = changes(every_call, record(tmp_path, "off", 500, 1, EDITS))
    assert (lines.pop(SORT + 2), operators.pop("aten::sort")) == ("slower", "slower")
    lines.pop(CHECKSUM + 2, None)  # so short a recording may have too few samples for it
    assert not lines and not operators


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_under_the_default_budget_only_what_was_planted_shows(every_call, tmp_path_factory):
    first, second, edited = (
        record(tmp_path_factory.mktemp("job"), 2, 60, seconds, edits)
        for seconds, edits in ((15, None), (10, None), (15, EDITS))
    )
    assert changes(first, second) == changes(every_call, first) == ({}, {})
    lines, operators = changes(first, edited)
    assert lines == {SORT + 2: "slower", CHECKSUM + 2: "slower"}
    # Where most time is spent waiting for a CPU, that drowns the durations of calls.
    starved = "SELECT avg((state = 'runnable')::INTEGER) > 0.3 FROM samples WHERE tid = pid"
    is_starved = any(recording.query(starved)[0][0] for recording in (first, edited))
    assert operators == {"aten::sort": "slower"} or (is_starved and not operators)
