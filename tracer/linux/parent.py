"""What a process asks of Linux about its parent."""

import signal

from tracer.linux.libc import prctl

_PR_SET_PDEATHSIG = 1


def signal_at_parents_death(number: signal.Signals) -> None:
    prctl(_PR_SET_PDEATHSIG, int(number))
