"""The daemon's targets. Each trains in bursts and waits in between, as if for a GPU.

They are forked from one process, since loading PyTorch twenty times would take minutes.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import torch

from benchmarks.workloads import mlp
from tests.programs.puppet import serve

_PR_SET_PDEATHSIG = 1
totals = []


def start(word, steps_per_second):
    """A job whose last argument is `word`, which must be as long as ours."""
    totals.append(own := multiprocessing.RawArray("d", 2))
    if pid := os.fork():
        return pid
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    arguments_end = int(Path("/proc/self/stat").read_text().rpartition(") ")[2].split()[46])
    ctypes.memmove(arguments_end - 1 - len(sys.argv[-1]), word.encode(), len(sys.argv[-1]))
    while True:
        for _ in range(10):
            step()
        own[:] = own[0] + 10, time.process_time()
        time.sleep(10 / steps_per_second)


def so_far():
    """Each job's steps and CPU seconds."""
    return [list(own) for own in totals]


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    step = mlp()
    step()
    serve(globals())
