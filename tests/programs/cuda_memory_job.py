"""Memory on `cuda`, for a real GPU or for the test double."""

import time

import puppet
import torch

MB = 1 << 20
kept = []
torch.ones(1, device="cuda")


def totals():
    return [torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]


def keep(count):
    for _ in range(count):
        scratch = torch.zeros(8 * MB, dtype=torch.uint8, device="cuda")  # @scratch
        kept.append(scratch[:MB] + 1)  # @kept
    del scratch
    return totals()


def train():
    """Keeps a tensor in every step, until the job is killed."""
    weight = torch.nn.Parameter(torch.ones(8, device="cuda"))
    optimizer = torch.optim.SGD([weight], 0.1)
    print(0, flush=True)
    while True:
        keep(1)
        optimizer.step()
        time.sleep(0.1)


def limit(size):
    """So that a large GPU is as soon full as a small one."""
    time.sleep(0.06)  # the totals so far are then the last of their 50 ms, which are recorded
    kept.clear()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


def fill():
    limit(256 * MB)
    try:
        while True:
            kept.append(torch.zeros(100 * MB, dtype=torch.uint8, device="cuda"))  # @full
    except torch.OutOfMemoryError:
        return totals()


def fragment():
    """Each segment is left with a small tensor, so none can be given back."""
    limit(256 * MB)
    large = [torch.zeros(60 * MB, dtype=torch.uint8, device="cuda") for _ in range(4)]
    for _ in range(4):
        large.pop()
        kept.append(torch.zeros(2 * MB, dtype=torch.uint8, device="cuda"))
        large.insert(0, torch.zeros(58 * MB, dtype=torch.uint8, device="cuda"))
    large.clear()
    try:
        torch.zeros(100 * MB, dtype=torch.uint8, device="cuda")  # @fragmented
    except torch.OutOfMemoryError:
        return totals()


puppet.serve(globals())
