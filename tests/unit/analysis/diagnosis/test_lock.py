"""The finding `lock`, on built recordings of a small server."""

import json

import pytest

from tests.support.recordings import MS, PID, SECOND, run_tracer, start

FILE = "/job/server.py"
SOURCE = """\
def refresh():
    time.sleep(1)
def reload():
    with self.lock:
        refresh()
    report()
def swap():
    self.lock.acquire()
    refresh()
    self.lock.release()
    refresh()
def handle():
    with self.lock:
        model(x)
def tick():
    time.sleep(0.2)
"""


def locks(path, caller, waits=30, state="blocked", has_source=True):
    """Two threads wait for `waits` of 100 samples, while a third is in `refresh`."""
    builder = start(path, duration=SECOND)

    def stack(*lines):
        return builder.stack(*((FILE, n, "f", SOURCE.splitlines()[n - 1]) for n in lines))

    if has_source:
        builder._add("sources", file=FILE, text=SOURCE)
    builder.samples(100, stack(16), "blocked")
    for tid in (PID + 1, PID + 2):
        builder.samples(waits, stack(13), "blocked", tid=tid)
        builder.samples(100 - waits, stack(14), start=waits * 10 * MS, tid=tid)
    builder.samples(waits, stack(2, caller), state, tid=PID + 3)
    found = json.loads(run_tracer("diagnose", builder.finish(), "--json").stdout)
    return [{**each, **each["evidence"]} for each in found if each["kind"] == "lock"]


@pytest.mark.parametrize(
    ("job", "how"),
    [
        ({"caller": 5}, "inside the lock's block"),
        ({"caller": 9}, "inside the lock's block"),
        ({"caller": 11}, "seldom at other times"),
        ({"caller": 5, "has_source": False}, "seldom at other times"),
    ],
)
def test_the_waiters_line_and_the_holders_are_told(tmp_path, job, how):
    (found,) = locks(tmp_path, **job)
    assert (found["line"], found["waiters"], found["lost_ns"]) == (13, 2, 300 * MS)
    assert (found["holder_line"], found["holder_tid"]) == (2, PID + 3)
    assert "inferred" in found["details"][-1]
    assert how in found["details"][-1]


@pytest.mark.parametrize(
    "job",
    [{"waits": 9}, {"state": "runnable"}, {"waits": 100, "caller": 11}],
    ids=["short waits", "the holder lacks a CPU", "parked threads"],
)
def test_a_lock_that_costs_nothing_itself_is_no_finding(tmp_path, job):
    assert locks(tmp_path, **{"caller": 5} | job) == []
