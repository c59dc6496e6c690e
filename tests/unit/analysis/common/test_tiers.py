"""Counts are scaled by the coverage of the probe that made them, whatever their kind."""

import pytest

from tests.support.recordings import MS, SECOND, report, start, walk
from tests.unit.correlate.test_correlator import Replay, span
from tracer.capture.abi import const
from tracer.correlate.coverage import Coverage

SPANS = {
    "FoldConstant": {"kind": "pass", "tier": "windowed"},
    "FuseAdd": {"kind": "pass", "tier": "always", "attrs": {"symbol": "_ZN7oneflow"}},
    "graph capture": {"kind": "range", "tier": "always"},
    "gloo:all_reduce": {"kind": "collective", "tier": "always"},
    "aten::mm": {"kind": "op", "tier": "windowed"},
    "c10::Error": {"kind": "error", "tier": "always"},
    "torch.compile": {"kind": "compile", "tier": "always"},
}


def recorded(path, changes=(), **process):
    builder = start(path, traced_ns=100 * MS, **process)
    stack = builder.stack(("/job/a.py", 7, "step", "work()"), modules=[("", "Net")])
    for at, (name, fields) in enumerate(SPANS.items()):
        builder.span(name, at * MS, MS, stack, **fields | dict(changes))
    return builder.finish()


@pytest.mark.parametrize("changes", [{}, {"tier": None}], ids=["stored", "format 1"])
def test_only_windowed_spans_are_scaled_by_the_windows(tmp_path, changes):
    path = recorded(tmp_path, changes)
    expected = {name: 10 if f["tier"] == "windowed" else None for name, f in SPANS.items()}
    for rows in (report(path, "--by", "op")["rows"], walk(report(path, "-v", 3)["tree"])):
        assert {r["name"]: r["estimated_calls"] for r in rows if r["calls"]} == expected
    (line,) = report(path)["rows"]
    assert (line["calls"], line["estimated_calls"]) == (4, 22)


def test_spans_whose_probes_the_budget_paused_have_their_own_scale(tmp_path):
    path = recorded(tmp_path, always_traced_ns=SECOND // 4, always_paused_ns=SECOND // 2)
    found = report(path, "--by", "op")
    estimates = {row["name"]: row["estimated_calls"] for row in found["rows"]}
    assert [estimates[n] for n in ("gloo:all_reduce", "aten::mm", "torch.compile")] == [3, 10, None]
    assert estimates["c10::Error"] is None  # its probe is not paused with theirs
    (process,) = found["summary"]["processes"]
    assert (process["coverage"], process["always_coverage"]) == (0.1, 0.25)


def test_the_correlator_keeps_the_kernels_tier():
    tiers = const.TIER_CALLS, const.TIER_RARE, const.TIER_FREQUENT
    rows = Replay().spans([], *(span(id=id_, tier=tier) for id_, tier in enumerate(tiers, 1)))
    assert [row["tier"] for row in rows] == ["windowed", "always", "always"]


def test_attaching_is_untraced_time_but_no_pause():
    coverage = Coverage(0, "supervisor", "attaching")
    for reason, time_ns in ((None, 10), ("budget", 30), (None, 70), ("budget", 80)):
        coverage.report("supervisor", reason, time_ns)
    assert (coverage.traced_ns(100), coverage.paused_ns(100)) == (30, 60)
