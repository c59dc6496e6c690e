"""Memory that is no framework's. `run` loops until the job is killed."""

import os
import random
import time

import numpy as np
import puppet

kept, cache = [], {}


def arrays():
    scratch = np.ones(300_000)  # larger than what is kept, but given back
    kept.append(scratch[:40_000] * 2)  # @arrays


def objects():
    text = "x" * 50
    kept.append([f"{text}{number}" for number in range(2000)])  # @objects


def caching():
    """It levels off, as all keys come to be seen."""
    for key in random.choices(range(200), k=3):
        cache.setdefault(key, np.ones(40_000))


def run(name):
    print(0, flush=True)
    while True:
        globals()[name]()
        time.sleep(0.03)


def fork_a_glutton(cgroup):
    """A child that joins this cgroup, and eats when it is told to."""
    global go
    wait, go = os.pipe()
    if pid := os.fork():
        return pid
    os.close(go)
    with open(f"{cgroup}/cgroup.procs", "w") as processes:
        processes.write("0")
    if not os.read(wait, 1):
        os._exit(0)
    for _ in range(400):
        kept.append(np.ones(250_000))  # @glutton
        time.sleep(0.03)
    os._exit(0)


def feed():
    os.write(go, b"!")
    return os.waitstatus_to_exitcode(os.wait()[1])


puppet.serve(globals())
