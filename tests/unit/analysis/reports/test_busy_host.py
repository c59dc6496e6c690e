"""Shares of time on a host where threads mostly wait for a CPU."""

import pytest

from tests.support.recordings import MS, PID, start
from tracer.analysis.reports.functions import report_functions
from tracer.analysis.reports.lines import report_lines
from tracer.store.database import Database
from tracer.store.reader import Reader


def times_ms(builder, report=report_lines, key="line"):
    with Database() as database, Reader([builder.finish()], database) as reader:
        return {getattr(row, key): row.sampled_ns // MS for row in report(reader, None).rows}


def starved(path, pauses=1, seen=(30, 10)):
    """Two functions, with 40 waits for a CPU that have a stack and 120 that have none."""
    builder = start(path)
    builder.manifest.counters["wait_sampling_pauses"] = pauses
    for line, count in enumerate(seen, 1):
        stack = builder.stack(("/job/train.py", line, f"f{line}", "work()"))
        builder.samples(10, stack)
        builder.samples(count, stack, "runnable")
    unseen = builder.stack(doubt="unreadable")
    builder.samples(120, unseen, "runnable")
    builder.samples(7, unseen, "blocked")
    return builder


def test_waits_for_a_cpu_without_a_stack_are_shared_out_like_those_with_one(tmp_path):
    assert times_ms(starved(tmp_path / "lines")) == {1: 1300, 2: 500, None: 70}
    by_function = times_ms(starved(tmp_path / "functions"), report_functions, "function")
    assert by_function == {"f1": 1300, "f2": 500}


@pytest.mark.parametrize(
    ("counter", "expected"),
    [("clock_pauses", {1: 900, 2: 300}), ("wait_sampling_pauses", {1: 300, 2: 100, None: 800})],
)
def test_so_is_time_on_a_cpu_if_the_threads_clocks_were_paused(tmp_path, counter, expected):
    builder = start(tmp_path)
    builder.manifest.counters[counter] = 1
    for line, count in ((1, 30), (2, 10)):
        builder.samples(count, builder.stack(("/job/train.py", line, "f", "work()")))
    builder.samples(80, builder.stack(doubt="unreadable"))
    assert times_ms(builder) == expected


def test_a_thread_s_waits_do_not_go_to_the_lines_of_another(tmp_path):
    builder = starved(tmp_path)
    builder.samples(50, builder.stack(doubt="unreadable"), "runnable", tid=PID + 1)
    assert times_ms(builder) == {1: 1300, 2: 500, None: 570}


@pytest.mark.parametrize("reason", [{"pauses": 0}, {"seen": (9, 3)}])
def test_they_stay_unreadable_without_a_pause_or_a_fair_sample(tmp_path, reason):
    assert times_ms(starved(tmp_path, **reason))[None] == 1270


@pytest.mark.parametrize(
    ("file", "running", "counted_ms"),
    [
        ("/job/watchdog.py", 1, {7: 60}),
        ("/job/watchdog.py", 50, {5: 2800, 7: 550}),
        ("/venv/site-packages/lightning/pytorch/callbacks/progress/rich_progress.py", 1, {7: 60}),
        ("/venv/site-packages/rich/live.py", 50, {5: 800, 7: 550}),
    ],
)
def test_an_idle_helper_s_slow_waking_is_no_cost(tmp_path, file, running, counted_ms):
    builder = start(tmp_path)
    sleeps = builder.stack((file, 5, "Refresher.run", "time.sleep(0.1)"))
    works = builder.stack((file, 7, "Refresher.run", "refresh()"))
    for count, stack, state in (
        (200, sleeps, "blocked"),
        (60, sleeps, "runnable"),
        (20, sleeps, "gil"),
        (running, works, "running"),
        (5, works, "runnable"),
    ):
        builder.samples(count, stack, state, tid=PID + 1)
    assert times_ms(builder) == counted_ms
