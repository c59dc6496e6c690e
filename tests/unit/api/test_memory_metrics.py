"""The metrics of memory."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.recordings import HOSTILE
from tests.unit.api.test_metrics import Job
from tracer.api.metrics.exporter import Metrics
from tracer.model.kinds import KILLED
from tracer.store.activity import MemoryTotal, RankTotal


def test_sizes_by_rank_the_tightest_room_and_failures_also_without_a_token(tmp_path):
    job = Job(tmp_path / "job", ranks=(0, 1)).call(KILLED, kind="oom")
    job.call("allocation failed", 3, kind="oom")
    job.activity.ranks = [RankTotal("0", spans=1), RankTotal("1", spans=1)]
    job.activity.memory = [
        MemoryTotal("0", "cpu", 10, None, 900, 700),
        MemoryTotal("1", "cpu", 20, None, 500, 400),
        MemoryTotal("1", "cuda:1", 30, 40),
        MemoryTotal("1", HOSTILE, 50),
    ]
    text = Metrics([job.flush()]).render(is_public=True).decode()
    assert {
        (each.name, *(value for name, value in each.labels.items() if name != "target")): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
        if each.name.startswith(("tracer_memory", "tracer_out_of_memory"))
    } == {
        ("tracer_memory_bytes", "0", "cpu"): 10,
        ("tracer_memory_bytes", "1", "cpu"): 20,
        ("tracer_memory_bytes", "1", "cuda:1"): 30,
        ("tracer_memory_bytes", "1", "(other)"): 50,
        ("tracer_memory_reserved_bytes", "1", "cuda:1"): 40,
        ("tracer_memory_limit_bytes",): 500,
        ("tracer_memory_available_bytes",): 400,
        ("tracer_out_of_memory_total", "failed"): 3,
        ("tracer_out_of_memory_total", "killed"): 1,
    }
