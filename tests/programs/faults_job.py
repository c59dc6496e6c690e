"""A small training job that has one fault at a time."""

import gc
import os
import select
import sys
import threading
import time

import torch
from puppet import serve

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512))


class Images(torch.utils.data.Dataset):
    def __init__(self, delay):
        self.delay = delay

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if self.delay:
            time.sleep(self.delay)  # @decode
        return torch.ones(256, 512)


def step(batch):
    model(batch).sum().backward()


def training(delay=0, workers=1):
    loader = torch.utils.data.DataLoader(Images(delay), batch_size=None, num_workers=workers)
    for batch in loader:  # @next_batch
        step(batch)
        yield


def collecting():
    kept = []
    while True:
        kept.extend([[] for _ in range(20_000)])  # @allocate
        del kept[:-400_000]
        yield


def contending():
    def tokenize():
        while not done:
            sum(range(20_000))  # @tokenize

    done = False
    threading.Thread(target=tokenize).start()
    try:
        while True:
            step(torch.ones(8, 512))
            yield
    finally:
        done = True


def looping():
    total, one = torch.zeros(1), torch.ones(1)
    while True:
        for _ in range(1000):
            total = total + one * one  # @tiny
        yield


def swallowing():
    batch = torch.ones(256, 512)
    while True:
        try:
            torch.mm(batch, batch)  # @mismatch
        except RuntimeError:
            step(batch)
        yield


def starving():
    def multiply():
        while not done:
            square @ square

    done, square, allowed = False, torch.ones(512, 512), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    for _ in range(3):
        threading.Thread(target=multiply).start()
    try:
        while True:
            square @ square  # @starved
            yield
    finally:
        done = True
        os.sched_setaffinity(0, allowed)


def recompiling():
    torch._dynamo.config.recompile_limit = 10**6
    torch._dynamo.config.accumulated_recompile_limit = 10**6
    fast = torch.compile(model, backend="eager", dynamic=False)
    for rows in range(2, 10**6):
        fast(torch.ones(rows, 512))  # @compiled
        yield


FAULTS = {
    "healthy": training,
    "dataloader": lambda: training(0.1),
    "inline loader": lambda: training(0.1, workers=0),
    "gc": collecting,
    "gil": contending,
    "small-ops": looping,
    "errors": swallowing,
    "cpu-starved": starving,
    "compile": recompiling,
}


def run(name):
    """Answers once the fault is under way, and again after the next line from the test."""
    steps = FAULTS[name]()
    next(steps)
    print("null", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        next(steps)
    sys.stdin.readline()
    steps.close()
    gc.collect()


serve({"run": run})
