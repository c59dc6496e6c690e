"""Which forks count as idle, by clocks that the test sets."""

from tracer.session.idle_forks import IdleForks

MILLISECOND = 10**6


def woken_ms(cpu_ms):
    """When a fork is found to work, given its CPU time at each millisecond. None if never."""
    forks, now_ms = IdleForks(), 0
    forks.watch(7, lambda: int(cpu_ms(now_ms) * MILLISECOND), 0)
    while now_ms < 600_000:
        now_ms = forks.due_ns(is_urgent=True) // MILLISECOND
        if forks.take_workers(now_ms * MILLISECOND):
            return now_ms
    return None


def test_settling_down_and_timers_are_no_work_however_long_they_add_up():
    assert woken_ms(lambda ms: min(ms, 10) + ms / 1000) is None


def test_work_is_seen_soon_after_any_time():
    assert woken_ms(lambda ms: ms) < 100
    assert 500_000 < woken_ms(lambda ms: max(ms - 500_000, 0)) < 500_300


def test_light_but_steady_work_is_seen():
    assert woken_ms(lambda ms: ms / 100) < 3000
