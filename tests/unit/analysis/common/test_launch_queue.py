"""Which launches count as having waited for a full queue."""

import json

import numpy as np
import pytest

import tracer
from tests.support.recordings import run_tracer
from tests.support.traces import real_trace
from tracer.analysis.common.launch_queue import LaunchQueues, meaning_of

QUICK, SLOW = 5_000, 200_000


def launches(count, ns=QUICK, name="kernel", stream=0):
    return [("launch", name, {"stream": stream}, ns)] * count


def sync(**attrs):
    return [("sync", "cudaSynchronize", attrs, SLOW)]


def blocked(calls, queues=None):
    meanings = [meaning_of(kind, name, json.dumps(attrs)) for kind, name, attrs, _ in calls]
    distinct = list(dict.fromkeys(meanings))
    picks = np.array([distinct.index(meaning) for meaning in meanings])
    durations_ns = np.array([call[-1] for call in calls])
    return int((queues or LaunchQueues()).find_blocked(distinct, picks, durations_ns).sum())


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (launches(1), 10),  # nothing is known of the backlog
        (sync(waits_for="device") + launches(300), 10),
        (launches(300) + sync(waits_for="device"), 0),
        (launches(300) + sync(waits_for="stream", stream=0), 0),
        (launches(300) + sync(waits_for="stream", stream=9), 10),
        (launches(300) + sync(waits_for="event"), 10),
        (launches(1) + sync(waits_for="device") + launches(300, stream=9), 0),
        (
            launches(1)
            + sync()
            + [("launch", "graph replay", {"stream": 0, "graph": "replay"}, 1)],
            10,
        ),
    ],
)
def test_slow_launches_waited_only_behind_a_backlog(before, expected):
    assert blocked(before + launches(10, SLOW)) == expected


def test_loading_a_kernel_and_losing_the_cpu_are_not_waits():
    assert blocked([call for n in range(50) for call in launches(1, SLOW, f"kernel{n}")]) == 0
    assert blocked((launches(100) + launches(1, 4_000_000)) * 10) == 0
    assert blocked((launches(20) + launches(1, 4_000_000)) * 50) == 0


def test_launches_that_probes_make_dear_are_not_waits():
    assert blocked((launches(1, 25_000) + launches(1, 70_000)) * 200) == 0
    assert blocked(launches(1, 25_000) + launches(20, 400_000)) == 20
    assert blocked(launches(21, 400_000)) == 20  # if all of them wait


def test_batches_carry_on_and_a_gap_may_have_filled_the_queue():
    queues = LaunchQueues()
    assert blocked(launches(300) + launches(10, SLOW), queues) == 10
    assert blocked(launches(1, SLOW) + sync(), queues) == 1
    assert blocked(launches(10, SLOW), queues) == 0
    queues.forget_backlogs()
    assert blocked(launches(10, SLOW), queues) == 10


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "waits"), [("v100-device-bound", 696), ("graph-replays", 111), ("nccl-rank-0", 0)]
)
def test_on_real_gpus_they_are_launches_behind_a_queue_that_the_device_shows(name, waits, tmp_path):
    run_tracer("import", real_trace(name), "-o", tmp_path / "recording")
    with tracer.open(tmp_path / "recording") as recording:
        depths = recording.sql(
            """SELECT (SELECT count(*) FROM device_activity AS work
                       WHERE work.end_ns > spans.start_ns AND launch_ns < spans.start_ns) AS depth
               FROM spans WHERE kind = 'launch' AND (attrs ->> 'waits_for') = 'queue'"""
        )["depth"].to_pylist()
    assert len(depths) == waits
    assert all(depth > 800 for depth in depths)
