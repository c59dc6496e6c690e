"""Learns its rank after exec, as workers of Ray, vLLM and Lightning do.

Its group has torch's fake back end, which makes no call that a probe could see, as with NCCL.
"""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time

import torch
import torch.distributed as dist
from puppet import serve
from torch.testing._internal.distributed.fake_pg import FakeStore

children = []


def multiply():
    torch.mm(torch.ones(2, 2), torch.ones(2, 2))


def set_variables(variables):
    os.environ.update(variables)


def set_title():
    """Like setproctitle: move the environment, and blank the memory that /proc shows."""
    for name, value in list(os.environ.items()):
        os.environ[name] = value
    with open("/proc/self/stat") as stat:
        start, end = map(int, stat.read().rpartition(")")[2].split()[47:49])
    ctypes.memset(start, 0, end - start)


def join(rank, size):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
    dist.new_group([rank])  # in which it is rank 0
    return dist.get_rank(), dist.get_world_size()


def leave():
    dist.destroy_process_group()


def fork_worker():
    children.append(multiprocessing.get_context("fork").Process(target=wait_for_parent))
    children[-1].start()
    return children[-1].pid


def wait_for_parent():
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.05)


def start_child(variables):
    """It ends with us, when its input does."""
    command = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    children.append(subprocess.Popen(command, env={**os.environ, **variables}, **pipes))
    children[-1].stdout.readline()
    return children[-1].pid


if __name__ == "__main__":
    serve(globals())
