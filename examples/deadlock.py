"""Hang for ever: the main thread waits for a batch while it holds the lock that the loader needs.

Start it, and look at it from another terminal with the pid it prints:

    python examples/deadlock.py
    sudo tracer stacks --pid PID
"""

import os
import queue
import threading

batches = queue.Queue()
cache_lock = threading.Lock()


def load():
    with cache_lock:
        batches.put("batch")


print(f"pid {os.getpid()}", flush=True)
with cache_lock:
    threading.Thread(target=load, name="loader", daemon=True).start()
    batch = batches.get()
