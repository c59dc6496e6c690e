"""The cost of a timer interrupt, from a made-up clock."""

import itertools

from tracer.capture.supervisor.calibration import interrupt_ns


def test_neither_a_change_of_speed_nor_losing_the_cpu_moves_the_cost_of_an_interrupt():
    fast, slow = [50] * 3870 + [6500], [90] * 2150 + [6500]  # each is one period of the timer
    turns_ns = fast * 5 + [3_000_000] + slow * 5 + [9_000_000] + slow * 5
    clock, cpu_clock = itertools.accumulate(turns_ns), iter([0, 2_900_000])
    assert interrupt_ns(clock.__next__, cpu_clock.__next__) == 6500
