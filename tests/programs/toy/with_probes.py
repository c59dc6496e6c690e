"""Runs `tracer` as if the files of the folder TOY_PROBES were in probes/."""

import os
import sys

import tracer.probes
from tracer.cli import main

tracer.probes.__path__.append(os.environ["TOY_PROBES"])
del sys.argv[1:4]  # the harness's `python -m tracer`
main()
