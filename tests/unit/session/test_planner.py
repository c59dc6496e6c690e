"""Planning on threads."""

import select
import threading

import pytest

from tracer.model.errors import TracerError
from tracer.plan import FilePlan
from tracer.session.cpu_limit import cpu_limit
from tracer.session.planner import Bell, Draft, Planner

TIMEOUT_S = 60


def test_a_file_that_hangs_holds_up_only_its_own_session_and_none_is_planned_twice():
    answers, made, bell = threading.Event(), [], Bell()
    hung = Draft(lambda: answers.wait() and FilePlan())
    shared = Draft(lambda: made.append(1) or FilePlan())
    first, second = Planner(bell), Planner(bell)
    first.add([hung, shared])
    second.add([shared])
    assert select.select([bell.fd], [], [], TIMEOUT_S)[0]
    assert shared.is_ready
    assert not hung.is_ready
    assert not first.wait(0)
    answers.set()
    assert first.wait(TIMEOUT_S)
    assert made == [1]


def test_endless_planning_is_ended_and_the_next_file_is_planned():
    def spin():
        with cpu_limit(0.01, "Spinning"):
            while True:
                pass

    planner, endless, plain = Planner(Bell()), Draft(spin), Draft(FilePlan)
    planner.add([endless, plain])
    assert planner.wait(TIMEOUT_S)
    with pytest.raises(TracerError, match="Spinning took more"):
        endless.result()
    assert plain.result() == FilePlan()
