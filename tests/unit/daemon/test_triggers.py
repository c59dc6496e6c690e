"""When the daemon saves a snapshot by itself."""

from tracer.daemon.config import Recorder
from tracer.daemon.triggers import Triggers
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
