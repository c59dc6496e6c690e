import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.recordings import HOSTILE, MS, US, hostile, start
from tracer.api.metrics import MOST_NAMES, OTHER, Metrics


def scrape(metrics):
    """By the metric's name followed by its label values, in the order of the label names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(metrics.render().decode())
        for sample in family.samples
    }


def test_the_promised_metrics(tmp_path):
    builder = start(tmp_path, lost_events=4)
    builder.manifest.recent_overhead_ratio = 0.015
    builder.manifest.recent_traced_ratio = 0.25
    builder.manifest.counters["stacks_cut"] = 2
    builder.span("aten::mm", 0, 5 * US)
    builder.span("aten::mm", MS, 5 * MS)
    values = scrape(Metrics([builder.finish()]))
    assert values["tracer_spans_total", "op", "aten::mm"] == 2
    assert values["tracer_span_duration_seconds_sum", "op", "aten::mm"] == 0.005005
    assert [
        values["tracer_span_duration_seconds_bucket", "op", bound, "aten::mm"]
        for bound in ("1e-06", "1e-05", "0.01", "+Inf")
    ] == [0, 1, 2, 2]
    assert values["tracer_lost_events_total",] == 4
    assert values["tracer_overhead_ratio",] == 0.015
    assert values["tracer_traced_ratio",] == 0.25
    assert values["tracer_shortfalls_total", "stacks_cut"] == 2


def test_series_are_bounded_and_counters_never_go_down(tmp_path):
    builder = start(tmp_path)
    metrics = Metrics([tmp_path])
    before = {}
    for turn in (1, 2):  # the names that come later are the hotter ones
        for index in range(300 * turn):
            builder.span(f"op{index}", 0, 1 + index * turn)
        builder.flush()
        spans = {key: n for key, n in scrape(metrics).items() if key[0] == "tracer_spans_total"}
        assert len(spans) == MOST_NAMES + 1
        assert all(spans[key] >= count for key, count in before.items())
        before = spans
    assert sum(spans.values()) == 900
    assert spans["tracer_spans_total", "op", OTHER] == 900 - 2 * MOST_NAMES


def test_the_last_values_outlive_the_manifest(tmp_path):
    metrics = Metrics([hostile(tmp_path)])
    before = scrape(metrics)
    (tmp_path / "manifest.json").write_text("{")
    assert scrape(metrics) == before
    assert before["tracer_spans_total", "op", HOSTILE] == 1


def test_promtool_accepts_a_scrape_with_hostile_names(tmp_path):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool: apt install prometheus")
    budgeted = start(tmp_path / "b")
    budgeted.manifest.budget_percent = 2
    text = Metrics([hostile(tmp_path / "a"), budgeted.finish()]).render()
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")
