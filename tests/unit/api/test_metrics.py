"""The Prometheus metrics, scraped from synthetic manifests."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.recordings import HOSTILE, MS, SECOND, US, hostile, start
from tracer.api.metrics.exporter import EXPIRY_NS, MAX_NAMES, MAX_TARGETS, OTHER, Metrics
from tracer.api.metrics.targets import MAX_LINES, MAX_OPERATORS
from tracer.store.activity import DeviceTotal, LineTotal, RankTotal, StepTotal
from tracer.store.manifest import Manifest, ProcessInfo, Total
from tracer.store.manifest_file import dump_manifest


class Job:
    """A live recording that has only a manifest."""

    def __init__(self, path, target="train", ranks=(None,)):
        self.path = path
        self.manifest = Manifest("node", 0, 0, "test", target=target, budget_percent=2)
        self.manifest.id = path.name
        self.manifest.processes = [
            ProcessInfo(pid, "python", [], 0, SECOND, rank=rank) for pid, rank in enumerate(ranks)
        ]
        self.activity = self.manifest.activity
        self._totals = {}
        (path / "spans").mkdir(parents=True)

    def call(self, name, count=1, each_ns=MS, kind="op"):
        total = self._totals.setdefault((kind, name), Total(kind, name, 0, 0, [0] * 9))
        total.count += count
        total.buckets[3] += count
        total.duration_ns += count * each_ns
        return self

    def flush(self, ended=False):
        self.manifest.totals = list(self._totals.values())
        self.manifest.updated_ns = time.time_ns()
        self.manifest.ended_ns = self.manifest.updated_ns if ended else None
        (self.path / "next").write_bytes(dump_manifest(self.manifest))
        return (self.path / "next").replace(self.path / "manifest.json").parent


@pytest.fixture
def pass_time(monkeypatch):
    def advance(time_ns):
        now = time.time_ns() + time_ns
        monkeypatch.setattr(time, "time_ns", lambda: now)

    return advance


def series(values, name):
    return {key[1:]: value for key, value in values.items() if key[0] == f"tracer_{name}"}


def scrape(metrics):
    """By the metric's name followed by its label values, in the order of the label names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(metrics.render().decode())
        for sample in family.samples
        if sample.name.startswith("tracer_")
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
        assert len(spans) == MAX_NAMES + 1
        assert all(spans[key] >= count for key, count in before.items())
        before = spans
    assert sum(spans.values()) == 900
    assert spans["tracer_spans_total", "op", OTHER] == 900 - 2 * MAX_NAMES


def test_the_last_values_outlive_the_manifest(tmp_path):
    metrics = Metrics([hostile(tmp_path)])
    before = scrape(metrics)
    (tmp_path / "manifest.json").write_text("{")
    assert scrape(metrics) == before
    assert before["tracer_spans_total", "op", HOSTILE] == 1


def test_recordings_come_and_go_and_dead_targets_expire(tmp_path, pass_time):
    paths = []
    metrics, first = Metrics(paths), Job(tmp_path / "1").call("mm", 5)
    assert scrape(metrics)["tracer_live_recordings",] == 0
    paths.append(first.flush())
    assert scrape(metrics)["tracer_operator_calls_total", "op", "mm", "train"] == 5

    # It ends and is taken away between two scrapes, and another takes over its name.
    first.call("mm", 2).flush(ended=True)
    second = Job(tmp_path / "2").call("mm", 1)
    paths[:] = [second.flush()]
    values = scrape(metrics)
    assert values["tracer_operator_calls_total", "op", "mm", "train"] == 8
    assert values["tracer_target_up", "train"] == 1

    second.flush(ended=True)
    values = scrape(metrics)
    assert values["tracer_operator_calls_total", "op", "mm", "train"] == 8
    assert not series(values, "target_up")
    pass_time(EXPIRY_NS)
    values = scrape(metrics)
    assert not [key for key in values if "train" in key]
    assert values["tracer_spans_total", "op", "mm"] == 8


def test_a_recording_that_is_no_longer_written_is_down(tmp_path, pass_time):
    job = Job(tmp_path)
    job.activity.ranks = [RankTotal("", progress_ns=0, watched_ns=SECOND)]
    metrics = Metrics([job.flush()])
    assert series(scrape(metrics), "rank_stalled_seconds") == {("", "train"): 1}
    pass_time(60 * SECOND)
    values = scrape(metrics)
    assert values["tracer_target_up", "train"] == 0
    assert not series(values, "rank_stalled_seconds")
    (tmp_path / "manifest.json").write_text("{")
    assert scrape(metrics)["tracer_unreadable_recordings",] == 1


def test_operators_that_become_busy_take_over_and_every_call_counts_once(tmp_path, pass_time):
    job = Job(tmp_path)
    metrics, highest = Metrics([tmp_path]), {}
    for turn, phase in enumerate("aabbaa", 1):
        for index in range(50):
            job.call(f"{phase}{index}", each_ns=MS + index)
        pass_time(120 * SECOND)
        job.flush()
        calls = series(scrape(metrics), "operator_calls_total")
        names = {name for _, name, _ in calls}
        assert names == {OTHER, *(f"{phase}{index}" for index in range(50 - MAX_OPERATORS, 50))}
        assert all(count >= highest.get(key, 0) for key, count in calls.items())
        highest |= calls
        assert sum(highest.values()) == 50 * turn


def test_lines_and_targets_are_bounded_with_the_rest_summed(tmp_path):
    jobs = [Job(tmp_path / str(index), f"job{index}") for index in range(MAX_TARGETS + 6)]
    for job in jobs:
        job.activity.lines = [LineTotal(f"a.py:{n}", {"running": n * SECOND}) for n in range(31)]
    lines = series(scrape(Metrics([job.flush() for job in jobs])), "line_seconds_total")
    assert len(lines) == (MAX_TARGETS + 1) * (MAX_LINES + 1)
    assert lines[OTHER, "running", "job0"] == sum(range(11))
    assert lines["a.py:30", "running", OTHER] == 6 * 30


def test_imports_leave_series_for_operators(tmp_path):
    job = Job(tmp_path)
    for index in range(300):
        job.call(f"module{index}", kind="import")
    metrics = Metrics([job.flush()])
    metrics.render()
    job.call("mm").flush()
    assert scrape(metrics)["tracer_spans_total", "op", "mm"] == 1


def test_counters_go_on_rising_when_a_process_leaves_the_manifest(tmp_path):
    job = Job(tmp_path, ranks=[None, None])
    main, worker = job.manifest.processes
    worker.lost_events = 10
    metrics = Metrics([job.flush()])
    metrics.render()
    job.manifest.processes.remove(worker)
    main.lost_events = 1
    job.flush()
    values = scrape(metrics)
    assert values["tracer_lost_events_total",] == 11
    assert values["tracer_target_lost_events_total", "train"] == 11


def test_only_running_ranks_can_stall_and_not_their_launcher(tmp_path):
    job = Job(tmp_path, ranks=[None, 0, 1, 2])
    job.manifest.processes[3].exited = True
    job.activity.ranks = [
        RankTotal(rank, 0, 0, progress_s * SECOND, 100 * SECOND, "train.py:9")
        for rank, progress_s in (("", 0), ("0", 99), ("1", 40), ("2", 0))
    ]
    values = scrape(Metrics([job.flush()]))
    assert series(values, "rank_stalled_seconds") == {("0", "train"): 1, ("1", "train"): 60}
    assert series(values, "rank_stalled_line_info") == {("train.py:9", "1", "train"): 1}


def test_of_two_jobs_with_one_name_the_stalled_one_shows(tmp_path):
    jobs = [Job(tmp_path / name, ranks=[0]) for name in "abc"]
    for job, stalled_s in zip(jobs, (0, 400, 1), strict=True):
        job.activity.ranks = [RankTotal("0", progress_ns=0, watched_ns=stalled_s * SECOND)]
    values = scrape(Metrics([job.flush() for job in jobs]))
    assert values["tracer_rank_stalled_seconds", "0", "train"] == 400
    assert values["tracer_rank_jobs", "0", "train"] == 3


def test_launches_copies_and_syncs(tmp_path):
    job = Job(tmp_path)
    job.activity.device = [
        DeviceTotal("launch", "kernel", "", 7, 0, 70 * US),
        DeviceTotal("memcpy", "device_to_host", "", 2, 4096, MS),
        DeviceTotal("sync", "stream", "", 3, 0, 250 * MS),
        DeviceTotal("collective", "all_reduce", "nccl", 1, 512, US),
    ]
    values = scrape(Metrics([job.flush()]))
    assert values["tracer_launches_total", "train", "kernel"] == 7
    assert values["tracer_copied_bytes_total", "device_to_host", "train"] == 4096
    assert values["tracer_sync_host_seconds_total", "train", "stream"] == 0.25
    assert values["tracer_collective_bytes_total", "nccl", "all_reduce", "train"] == 512


def test_a_restarted_server_counts_only_what_comes_after(tmp_path):
    live, ended = Job(tmp_path / "live").call("mm", 1000), Job(tmp_path / "ended").call("mm", 500)
    metrics = Metrics([live.flush(), ended.flush(ended=True)])
    metrics.skip_the_past()
    live.call("mm", 7).flush()
    values = scrape(metrics)
    assert list(series(values, "spans_total").values()) == [7]
    assert list(series(values, "operator_calls_total").values()) == [7]


def test_steps_have_a_histogram_and_a_split(tmp_path):
    job = Job(tmp_path / "job", ranks=(0,))
    metrics = Metrics([job.flush()])
    assert not series(scrape(metrics), "step_duration_seconds_count")
    job.activity.ranks.append(RankTotal("0", steps=5))
    job.activity.steps = StepTotal([0, 3, 0, 1], 7 * MS, {"forward": 4 * MS, HOSTILE: MS})
    job.flush()
    values = scrape(metrics)
    buckets = series(values, "step_duration_seconds_bucket")
    bounds = ("0.001", "0.0015", "0.002", "0.003", "700.0", "+Inf")
    assert [buckets[bound, "train"] for bound in bounds] == [0, 3, 3, 4, 4, 4]
    assert values["tracer_step_duration_seconds_sum", "train"] == 0.007
    assert series(values, "step_stage_seconds_total") == {
        ("forward", "train"): 0.004,
        ("other", "train"): 0.001,
    }
    assert values["tracer_rank_steps_total", "0", "train"] == 5
    assert b'stage="forward"' in metrics.render(is_public=True)
