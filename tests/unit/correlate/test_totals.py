"""Records built by hand, through the correlator, into the manifest's totals."""

import json
import sys

import numpy as np

from tests.unit.correlate.test_correlator import KEY, OFFSET_NS, PID, Replay, code, span, stack
from tracer.capture.abi import const, struct
from tracer.correlate import columns
from tracer.correlate.labels import Columns
from tracer.correlate.totals_sampled import MAX_LINES, MAX_TEXT, BusiestLines
from tracer.store.activity import OTHER, DeviceTotal
from tracer.store.manifest import ProcessInfo

SECOND, PERIOD_NS, HELPER = 10**9, const.SAMPLE_PERIOD_NS, PID + 1
WAIT, WORK, UNREADABLE = KEY + 1, KEY + 2, KEY + 3


def two_lines():
    first = sys._getframe().f_lasti
    return first, sys._getframe().f_lasti


class Job(Replay):
    def __init__(self):
        super().__init__()
        self.manifest.processes.append(ProcessInfo(PID, "python", [], 0, 0, python="3"))
        self.activity = self.manifest.activity
        self.now = 0
        stacks = [stack(key, (5, at)) for key, at in zip((WAIT, WORK), two_lines(), strict=True)]
        self.correlator.take([code(5, two_lines), *stacks], b"", b"")

    def run(self, seconds, stack_at, state=const.STATE_BLOCKED, tid=PID):
        """`stack_at` gives the stack of each of a second's hundred samples."""
        for _ in range(seconds):
            for batch in (range(30), range(30, 100)):
                records = [
                    struct.sample(
                        self.now + at * PERIOD_NS, stack_at(at), 0, 0, PID, tid, state, PERIOD_NS
                    )
                    for at in batch
                ]
                self.correlator.take([], b"", b"".join(bytes(8) + bytes(r) for r in records))
            self.now += 100 * PERIOD_NS

    def end(self, kind, name="name", status=const.STATUS_OK, **attrs):
        raw = span(start_ns=self.now, end_ns=self.now + 40, status=status)
        label = Columns(kind, name, json.dumps(attrs))
        spans = columns.records(raw * 2, struct.span)
        self.correlator.totals.add_spans(spans, [label], np.zeros(2, int), np.full(2, 40))

    @property
    def stalled_s(self):
        (rank,) = self.activity.ranks
        return rank.stalled_ns / SECOND


def place(line):
    return f"/job.py:{two_lines.__code__.co_firstlineno + line}"


def test_a_job_that_hung_before_we_came_is_stalled_since_then():
    job = Job()
    job.run(20, lambda _: WAIT)
    assert 19 < job.stalled_s < 21
    assert (job.activity.ranks[0].rank, job.activity.ranks[0].place) == ("3", place(1))


def test_a_thread_that_moves_is_progress_with_no_span_at_all():
    job = Job()
    job.run(20, lambda at: WORK if at % 3 else WAIT, const.STATE_RUNNING)
    assert job.stalled_s == 0
    job.run(10, lambda _: WORK, const.STATE_RUNNING)  # spinning
    assert 8 < job.stalled_s < 11


def test_polling_and_unreadable_stacks_are_not_progress():
    job = Job()
    job.run(10, lambda at: WORK if at < 2 else WAIT)
    job.run(10, lambda at: UNREADABLE if at % 2 else WAIT)
    assert job.stalled_s > 19


def test_nothing_is_claimed_of_a_job_whose_stacks_cannot_be_read():
    job = Job()
    job.run(5, lambda _: UNREADABLE)
    assert job.activity.ranks == []


def test_only_work_that_was_seen_to_end_is_progress():
    job = Job()
    job.run(10, lambda _: WAIT)
    job.end("gc")
    job.end("sync")
    job.end("op", status=const.STATUS_OPEN)
    assert job.stalled_s > 9
    job.end("op")
    assert job.activity.ranks[0].progress_ns == OFFSET_NS + job.now + 40
    assert job.stalled_s == 0


def test_an_idle_helper_thread_adds_to_no_line():
    job = Job()
    job.run(3, lambda _: WORK, const.STATE_RUNNING)
    job.run(3, lambda _: WAIT, tid=HELPER)
    lines = {line.place: line.states_ns for line in job.activity.lines}
    assert lines == {place(2): {"running": 300 * PERIOD_NS}, OTHER: {}}


def test_lines_are_bounded_and_a_later_hot_one_gets_a_place():
    listed = []
    lines = BusiestLines(listed)
    lines.add_round({(f"a.py:{n}", "running"): 10 for n in range(50_000)}, SECOND)
    assert len(listed) == MAX_LINES + 1
    assert sum(line.states_ns["running"] for line in listed) == 500_000
    lines.add_round({("b.py:1", "running"): 1000}, SECOND)
    assert len(listed) == MAX_LINES + 1
    assert (listed[-2].place, listed[-2].states_ns) == ("b.py:1", {"running": 1000})


def test_device_calls_count_once_and_only_if_run():
    job = Job()
    job.end("launch", "void gemm<float>(…)", short_name="gemm")
    job.end("launch", "k" * 5000, graph="captured")
    job.end("launch", "graph replay", graph="replay")
    job.end("memcpy", bytes=100, direction="host_to_device")
    job.end("memcpy", bytes=2**64 - 1)
    for phase in ("enqueue", "run", "wait"):
        job.end("collective", phase=phase, backend="gloo", operation="all_reduce", bytes=8)
    assert job.activity.device == [
        DeviceTotal("launch", "kernel", "", 2, 0, 80),
        DeviceTotal("launch", "graph", "", 2, 0, 80),
        DeviceTotal("memcpy", "host_to_device", "", 2, 200, 80),
        DeviceTotal("memcpy", "unknown", "", 2, 0, 80),
        DeviceTotal("collective", "all_reduce", "gloo", 2, 16, 80),
    ]
    assert job.activity.ranks[0].peer_wait_ns == 80
    short, long = (total.name for total in job.manifest.totals[:2])
    assert (short, len(long)) == ("gemm", MAX_TEXT)
