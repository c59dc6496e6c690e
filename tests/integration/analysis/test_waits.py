"""The classifier of waits, on the stacks of real threads in the real libraries."""

import json
import subprocess
import sys

from tests.support.harness import PROGRAMS
from tracer.analysis.frameworks.waits import wait_of
from tracer.store.frames import Frame


def test_each_thread_waits_for_what_it_is_named_after():
    stacks = json.loads(subprocess.check_output([sys.executable, PROGRAMS / "waiting_threads.py"]))
    found = {name: str(wait_of([Frame(*f) for f in frames])) for name, frames in stacks.items()}
    assert found == {name: name.partition(":")[0] for name in stacks}
    assert len(found) == 33
