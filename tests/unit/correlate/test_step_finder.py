"""Which call is taken for a step's marker, from sightings that we make up."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.correlate.steps.finder import Step, StepFinder
from tracer.correlate.steps.numbering import Numbering
from tracer.correlate.steps.sightings import SIGHTING, Candidate
from tracer.model.step_rule import StepRule, parse_step_rule
from tracer.spec import StepHint

MS, TID = 10**6, 7
OPTIMIZER = Candidate(1, "range", "Optimizer.step#SGD.step", 10, StepHint(1, follows_cue=True))
OTHER_OPTIMIZER = OPTIMIZER._replace(stack_id=11)
SCALER = Candidate(2, "op", "aten::_amp_update_scale_", 12, StepHint(2))
CUE = "cue"


def op(number):
    return Candidate(100 + number, "op", f"aten::op{number}", 100 + number, None)


class MarkersDouble:
    traces_every_call = False

    def watch(self, functions, is_chosen):
        self.watched = functions

    def set_pace(self, pace):
        self.pace = pace


def steps_of(events, batch=7, may_loop=lambda _: True):
    """Events are (milliseconds, candidate or CUE), and may have a thread and a stretch too."""
    finder, cues, steps = StepFinder(StepRule(), MarkersDouble(), (), may_loop), 0, []
    for at in range(0, len(events), batch):
        rows = []
        for time_ms, what, *rest in events[at : at + batch]:
            tid, stretch = rest or (TID, 1)
            if what == CUE:
                cues += 1
            elif finder.may_choose(what):
                rows.append((int(time_ms * MS), tid, finder.candidates.number(what), cues, stretch))
        finder.add(np.array(rows, SIGHTING))
        steps += finder.take_steps(int(time_ms * MS))
    return steps


def loop(count, period_ms, *calls, start_ms=0):
    return [
        (start_ms + turn * period_ms + at, made)
        for turn in range(count)
        for at, call in enumerate(calls)
        if (made := call(turn) if callable(call) else call)
    ]


def lengths(steps):
    return [(step.end_ns - step.start_ns) / MS for step in steps]


@given(
    backwards=st.integers(1, 5),
    optimizers=st.lists(st.sampled_from([OPTIMIZER, OTHER_OPTIMIZER]), min_size=1, max_size=3),
    batch=st.integers(1, 40),
)
def test_a_step_is_one_turn_of_the_optimizers_however_the_marks_arrive(
    backwards, optimizers, batch
):
    steps = steps_of(loop(12, 50, *[CUE] * backwards, *optimizers), batch)
    assert lengths(steps) == [50] * 11


def test_an_optimizer_that_runs_less_often_is_not_the_step():
    events = loop(20, 50, CUE, OPTIMIZER, CUE, lambda turn: turn % 5 == 0 and OTHER_OPTIMIZER)
    assert lengths(steps_of(events)) == [50] * 19


def test_steps_that_a_scaler_skips_are_steps():
    events = loop(12, 50, CUE, lambda turn: turn % 3 != 2 and OPTIMIZER, SCALER)
    assert lengths(steps_of(events)) == [50] * 11


def test_an_evaluation_is_part_of_one_long_step():
    evaluation = loop(600, 50, op(1), start_ms=260)
    events = loop(6, 50, CUE, OPTIMIZER) + evaluation + loop(3, 50, CUE, OPTIMIZER, start_ms=31_000)
    assert lengths(steps_of(events)) == [50] * 5 + [30_750] + [50] * 2


def test_another_training_loop_takes_over():
    events = loop(6, 50, CUE, OPTIMIZER) + loop(9, 20, CUE, OTHER_OPTIMIZER, start_ms=1000)
    assert lengths(steps_of(events)) == [50] * 5 + [20] * 8


def test_no_step_spans_a_time_in_which_marks_were_missed():
    events = [(50 * turn, SCALER, TID, 1 + turn // 5) for turn in range(10) if turn != 4]
    assert lengths(steps_of(events)) == [50] * 7


def test_without_an_optimizer_the_step_is_the_period_of_most_calls():
    inner, rare = op(0), (lambda turn: turn % 8 == 0 and op(9))
    steps = steps_of(loop(80, 30, inner, inner, inner, op(1), op(2), op(3), rare))
    assert lengths(steps) == [30] * 79


def test_calls_that_have_ceased_do_not_outvote_the_step():
    layers = loop(8, 70, *map(op, range(1, 61)))
    assert lengths(steps_of(layers + loop(60, 30, op(0), start_ms=2000))) == [30] * 59


def test_a_call_whose_marker_was_taken_out_is_not_chosen_for_what_was_seen_of_it():
    """Its marker would go in again, and the time without it would be one long step."""
    finder, hot, rare = StepFinder(StepRule(), MarkersDouble(), (), lambda _: True), op(1), op(2)
    finder.nominees.count_spans({hot.function: 1, rare.function: 1}, [hot.function], 1000 * MS)
    finder.take_steps(0)
    assert hot.function in finder.markers.watched
    for _ in range(5000):
        finder.nominees.count_mark(hot.function)
    finder.take_steps(1200 * MS)
    assert hot.function not in finder.markers.watched
    for call, turns in ((hot, 60), (rare, 90)):
        rows = [
            (20 * MS * turn, TID, finder.candidates.number(call), 0, 1) for turn in range(turns)
        ]
        finder.add(np.array(rows, SIGHTING))
        finder.take_steps(25 * MS * turns)
        assert finder.marker == (None if call is hot else rare)


def test_calls_that_came_once_make_room_for_a_loop():
    finder = StepFinder(StepRule(), MarkersDouble(), (), lambda _: True)
    admitted = [op(n) for n in range(1, 9000) if finder.candidates.admit(op(n))]
    finder.add(np.array([(0, TID, finder.candidates.number(c), 0, 1) for c in admitted], SIGHTING))
    finder.take_steps(1000 * MS)
    assert finder.candidates.admit(op(1)) and not finder.candidates.admit(op(0))
    finder.take_steps(11_000 * MS)
    assert finder.candidates.admit(op(0))


def test_tokens_that_each_take_longer_than_the_last_are_steps():
    periods = [3 + 2 * turn for turn in range(30)] * 4
    times = itertools.accumulate(periods, initial=0)
    assert lengths(steps_of([(time_ms, op(1)) for time_ms in times])) == periods


@pytest.mark.parametrize("seed", range(5))
def test_calls_at_random_times_make_no_steps(seed):
    generator = random.Random(seed)
    times = itertools.accumulate(generator.expovariate(1 / 30) for _ in range(300))
    assert steps_of([(time_ms, op(1)) for time_ms in times]) == []


def test_a_short_loop_a_pool_and_an_idle_thread_make_no_steps():
    assert steps_of(loop(50, 5, op(1))) == []
    assert steps_of([(30 * turn, op(1), TID + turn % 3, 1) for turn in range(99)]) == []
    assert steps_of(loop(99, 30, op(1)), may_loop=lambda _: False) == []


def test_ranks_that_begin_at_different_steps_agree_on_the_index():
    def steps(first, last, behind_ms):
        ends = [(50 * turn + behind_ms) * MS for turn in range(first, last + 1)]
        return [Step(TID, start, end, OPTIMIZER) for start, end in itertools.pairwise(ends)]

    numbering = Numbering()
    assert numbering.number(1, steps(2, 8, 0), is_rank=True) == [0, 1, 2, 3, 4, 5]
    assert numbering.number(2, steps(5, 9, 12), is_rank=True) == [3, 4, 5, 6]
    assert numbering.number(3, steps(1, 4, -9), is_rank=True) == [None, 0, 1]
    assert numbering.number(3, steps(7, 9, -9), is_rank=True) == [5, 6]
    assert numbering.number(4, steps(5, 7, 0), is_rank=False) == [0, 1]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (" Auto", StepRule()),
        ("op:aten::mm", StepRule("op", "aten::mm")),
        ("range:my step", StepRule("range", "my step")),
        ("./src/train.py:42", StepRule("line", "src/train.py", 42)),
    ],
)
def test_a_rule_is_read_as_people_type_it(text, rule):
    assert parse_step_rule(text) == rule == parse_step_rule(str(rule))


@pytest.mark.parametrize("text", ["", "on", "range:", "train.py", "train.py:0", ":3", "a.py:²"])
def test_anything_else_is_refused_with_the_choices(text):
    with pytest.raises(ValueError, match="range:NAME"):
        parse_step_rule(text)
