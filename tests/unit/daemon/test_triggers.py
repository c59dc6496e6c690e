"""When the daemon saves a snapshot by itself."""

from tracer.daemon.config import Recorder
from tracer.daemon.triggers import Triggers
from tracer.model.kinds import KILLED
from tracer.store.activity import SlowStep, StepTotal
from tracer.store.manifest import Manifest, Total


def test_a_job_that_keeps_raising_errors_keeps_ever_fewer_snapshots():
    triggers, manifest = Triggers(), Manifest("host", 0, 0, "")
    manifest.totals.append(errors := Total("error", "c10::Error", 0, 0, []))
    assert triggers.look(manifest, Recorder(), 0) is None
    kept_at = []
    for second in range(1, 1000):
        errors.count += 1
        if triggers.look(manifest, Recorder(), second):
            kept_at.append(second)
    assert kept_at == [1, 61, 181, 421, 901]


def test_a_slow_step_is_kept_once_from_its_start_and_only_if_asked_for():
    second = 10**9
    triggers, manifest, limits = Triggers(), Manifest("host", 0, 0, ""), Recorder(slow_step=5)
    manifest.activity.steps = StepTotal([], slow=[SlowStep(3, 1, 0, 4 * second, second)])
    assert triggers.look(manifest, limits, 0) is None
    manifest.activity.steps.slow.append(SlowStep(9, 1, 10 * second, 100 * second, second))
    manifest.updated_ns = 101 * second
    assert Triggers().look(manifest, Recorder(), 1) is None
    text = "Step 9 of rank 1 took 90.000 s, 90.0 times as long as a typical one."
    assert triggers.look(manifest, limits, 1) == (("slow-step", text), 91)
    assert triggers.look(manifest, limits, 1000) is None


def test_lack_of_memory_is_kept_also_without_errors_and_a_kill_despite_earlier_failures():
    triggers, manifest, limits = Triggers(), Manifest("host", 0, 0, ""), Recorder(keep_errors=False)
    manifest.totals.append(failed := Total("oom", "allocation failed", 1, 0, []))
    assert triggers.look(manifest, limits, 0) == (("out-of-memory", "An allocation failed."), 0)
    failed.count += 1
    assert triggers.look(manifest, limits, 1) is None
    manifest.totals.append(Total("oom", KILLED, 1, 0, []))
    assert "killed" in triggers.look(manifest, limits, 2)[0].text
    assert triggers.look(manifest, limits, 1000) is None
