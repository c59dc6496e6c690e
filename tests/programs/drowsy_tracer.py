"""Runs `PYTHON -m tracer ARGUMENTS` with a clock that never calls for a drain of the rings."""

import runpy
import sys

from tracer.session.drain_pace import DrainPace

DrainPace.wait_ns = lambda *_: 3600 * 10**9
del sys.argv[:3]
runpy.run_module("tracer", run_name="__main__")
