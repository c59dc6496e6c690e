import re
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import DOCS
from tests.support.recordings import HOSTILE, SECOND, hostile, start
from tests.unit.api.test_metrics import Job
from tracer.api.metrics.exporter import Metrics
from tracer.store.activity import DeviceTotal, LineTotal, MemoryTotal, RankTotal, StepTotal, Usage
from tracer.store.gpus import GpuState


def test_promtool_accepts_a_scrape_with_hostile_names(tmp_path):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool: apt install prometheus")
    budgeted = start(tmp_path / "b")
    budgeted.manifest.budget_percent = 2
    live = Job(tmp_path / "c", HOSTILE).call(HOSTILE)
    live.activity.lines = [LineTotal(HOSTILE, {"running": 1})]
    live.activity.ranks = [RankTotal("", 1, 1, 0, 60 * SECOND, HOSTILE)]
    live.activity.capture = Usage(1, 1, 1)
    kinds = ("launch", "memcpy", "alloc", "sync", "collective", HOSTILE)
    live.activity.device = [DeviceTotal(kind, HOSTILE, HOSTILE, 1, 1, 1) for kind in kinds]
    live.activity.steps = StepTotal([1], SECOND, {"forward": SECOND, HOSTILE: 1})
    live.activity.memory = [MemoryTotal("", HOSTILE, 1, 1, 1, 1)]
    live.manifest.gpus = [GpuState(0, 0.5, 1, 1, 1, 1, ["power"])]
    text = Metrics([hostile(tmp_path / "a"), budgeted.finish(), live.flush()]).render()
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")
    manual = (DOCS / "reference/metrics.md").read_text()
    names = re.findall(r"^# TYPE (tracer_\w+)", text.decode(), re.MULTILINE)
    assert set(names) == set(re.findall(r"`(tracer_\w+)", manual))


def test_a_scrape_loads_no_query_engine(tmp_path):
    program = """if True:
        import pathlib, sys
        from tracer.api.metrics.exporter import Metrics
        assert b'name="mm"' in Metrics([pathlib.Path(sys.argv[1])]).render()
        assert not {"duckdb", "pyarrow", "numpy"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program, Job(tmp_path).call("mm").flush()], check=True)
