"""Run as pid 1 of a new pid namespace: gives a dead target's pid to a new process."""

import signal
import sys
from pathlib import Path

from tests.support.harness import DEMO_PROBE, PROGRAMS, Target, Tracer, changed_code_bytes

library, recording = sys.argv[1], Path(sys.argv[2])
command = [sys.executable, PROGRAMS / "native_job.py", library]
doomed, survivor = Target(command), Target(command)
tracer = Tracer(recording, "attach", "--pid", doomed.pid, "--pid", survivor.pid, *DEMO_PROBE)
tracer.wait_for_line("tracing ")
tracer.process.send_signal(signal.SIGSTOP)  # so that it learns of the death only afterwards
doomed.close()
Path("/proc/sys/kernel/ns_last_pid").write_text(str(doomed.pid - 1))
successor = Target(command)
print("reused" if successor.pid == doomed.pid else "not reused")
tracer.process.send_signal(signal.SIGCONT)
successor.call("pause_for", 10_000, 100)
print("touched" if changed_code_bytes(successor.pid, "libdemo") else "untouched")
print("seen" if tracer.stop().spans("native") else "unseen")
