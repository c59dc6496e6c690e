"""The running totals of steps, from which the metrics and the daemon's snapshots come."""

import numpy as np
import pyarrow as pa

from tracer.correlate.totals_sampled import Ranks
from tracer.correlate.totals_steps import StepTotals
from tracer.store.activity import STEP_BOUNDS_NS
from tracer.store.manifest import Manifest

MS, PID = 10**6, 7
BACKWARD, FORWARD, OWN, UNREADABLE = 11, 12, 13, 14


class Loop:
    def __init__(self, budget=2):
        self.manifest = Manifest("host", 0, 0, "", budget_percent=budget)
        self.totals = StepTotals(self.manifest, Ranks(self.manifest.activity.ranks, lambda _: None))
        self.now = self.index = 0
        frame = {"line": 1, "source": None}
        torch = {"file": "/venv/site-packages/torch/autograd/__init__.py", "function": "backward"}
        self.totals.define(
            [
                {**frame, "frame_id": 1, "file": "/job/train.py", "function": "f", "user": True},
                {**frame, "frame_id": 2, **torch, "user": False},
            ],
            [
                {"stack_id": BACKWARD, "frame_ids": [2, 1], "module_classes": []},
                {"stack_id": FORWARD, "frame_ids": [1], "module_classes": ["Net"]},
                {"stack_id": OWN, "frame_ids": [1], "module_classes": []},
                {"stack_id": UNREADABLE, "frame_ids": [], "doubt": "unreadable"},
            ],
        )

    def step(self, *stacks, slowed=False, marker="step"):
        """It lasts 10 ms for each sample. Another thread is sampled meanwhile."""
        count, start = len(stacks), self.now
        self.now += count * 10 * MS
        for tid in (PID, PID + 1):
            self.totals.add_samples(
                {
                    "pid": np.full(count, PID),
                    "tid": np.full(count, tid),
                    "time_ns": np.arange(start + MS, self.now, 10 * MS),
                    "weight_ns": np.full(count, 10 * MS),
                    "stack_id": pa.array(stacks, pa.int64()),
                }
            )
        row = {"tid": PID, "rank": None, "index": self.index, "slowed": slowed, "marker": marker}
        row |= {"marker_place": "train.py:1", "start_ns": start, "end_ns": self.now}
        row["traced"] = slowed
        self.index += 1
        self.totals.add_steps(PID, [row])
        return self.manifest.activity.steps


def test_times_and_stages_leave_out_the_slowed_steps():
    loop = Loop()
    for index in range(20):
        loop.step(FORWARD, BACKWARD, BACKWARD, OWN, None)
        if index % 4 == 0:
            loop.step(*[FORWARD] * 30, slowed=True)
    total = loop.manifest.activity.steps
    assert total.buckets[STEP_BOUNDS_NS.index(50 * MS)] == sum(total.buckets) == 20
    assert total.duration_ns == 1000 * MS and not total.slow
    stages = {stage: ns // MS for stage, ns in total.stages_ns.items() if ns}
    assert stages == {"forward": 200, "backward": 400, "other": 400}
    assert loop.manifest.activity.ranks[0].steps == 25


def test_a_sample_whose_stack_is_unreadable_has_no_stage():
    total = Loop().step(FORWARD, UNREADABLE)
    assert sum(total.stages_ns.values()) == total.stages_ns["forward"] == 10 * MS


def test_slowed_steps_count_when_there_are_no_others():
    assert sum(Loop(budget=None).step(OWN, slowed=True).buckets) == 1
    loop = Loop()
    counts = [sum(loop.step(OWN, slowed=True).buckets) for _ in range(12)]
    assert counts == [0] * 9 + [1, 2, 3]


def test_slow_steps_are_judged_by_those_before_and_only_the_latest_stay():
    loop = Loop()
    for _ in range(15):
        for _ in range(20):
            loop.step(OWN)
        total = loop.step(*[OWN] * 100)
    assert [(step.index, step.factor) for step in total.slow] == [
        (21 * n - 1, 100) for n in range(6, 16)
    ]
    loop.step(*[OWN] * 500, marker="another loop")
    assert total.slow[-1].factor == 100


def test_a_step_that_tracing_slowed_is_judged_by_other_traced_ones():
    loop = Loop()
    for index in range(40):
        loop.step(*[OWN] * 10, slowed=True) if index % 5 == 0 else loop.step(OWN)
    total = loop.step(*[OWN] * 60, slowed=True)
    assert [(step.index, step.factor) for step in total.slow] == [(40, 6)]
