"""A thread in a large matmul, one stuck on a lock, and four that fight for the GIL."""

import json
import threading

import torch

lock = threading.Lock()
started = threading.Barrier(7)


def train():
    model, batch = torch.nn.Linear(3000, 3000), torch.ones(3000, 3000)
    started.wait()
    while True:
        model(batch)


def save():
    started.wait()
    with lock:
        pass


def tokenize():
    started.wait()
    while True:
        pass


lock.acquire()
threads = [threading.Thread(target=job, daemon=True) for job in [train, save] + 4 * [tokenize]]
for thread in threads:
    thread.start()
started.wait()
print(json.dumps([thread.native_id for thread in threads]), flush=True)
input()
