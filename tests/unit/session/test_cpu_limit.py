"""The limit on the CPU time of one piece of work."""

import contextlib

import pytest

from tracer.model.errors import TracerError
from tracer.session.cpu_limit import cpu_limit


def test_endless_work_is_ended_even_if_it_catches_errors():
    with pytest.raises(TracerError, match="Spinning took more"), cpu_limit(0.01, "Spinning"):
        while True:
            with contextlib.suppress(Exception):
                sum(range(10_000))
