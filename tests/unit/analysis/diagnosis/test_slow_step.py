"""The finding `slow-step`, on built recordings of loops whose every sample is known."""

import json
import random

import pytest

from tests.support.recordings import MS, PID, Builder, run_tracer
from tracer.analysis.steps.period import Run, find_interval, find_period
from tracer.model.units import ordinal

TORCH = "/venv/site-packages/torch/"


def own(line, source, function="main"):
    return "/job/train.py", line, function, source


def torch(file, function):
    return TORCH + file, 1, function, ""


CALL = torch("nn/modules/module.py", "_call_impl")
LAYER = own(3, "self.fc(x)", "forward")
LOOP = own(10, "for x in loader:")
STACKS = {
    "data": [torch("utils/data/dataloader.py", "__next__"), LOOP],
    "forward": [LAYER, CALL, own(11, "model(x)")],
    "backward": [torch("_tensor.py", "backward"), own(12, "loss.backward()")],
    "optimizer": [torch("optim/sgd.py", "step"), own(13, "sgd.step()")],
    "dump": [own(20, "json.dumps(weights)", "log"), own(14, "log()")],
    "around dump": [own(14, "log()")],
    "sum": [own(15, "total = sum(history)")],
    "checkpoint": [torch("serialization.py", "save"), own(16, "torch.save(state, path)")],
    "evaluation": [LAYER, CALL, own(31, "model(x)", "evaluate"), own(17, "evaluate()")],
    "inline evaluation": [LAYER, CALL, own(18, "model(held_out)")],
    "recompile": [torch("_dynamo/convert_frame.py", "compile"), own(11, "model(x)")],
    "loader restart": [torch("utils/data/dataloader.py", "__iter__"), LOOP],
    "gc": [own(19, "gc.collect()")],
    "barrier": [torch("distributed/distributed_c10d.py", "barrier"), own(21, "barrier()")],
}
USUAL = {"data": 1, "forward": 2, "backward": 4, "optimizer": 1}


def add_loop(builder, extra, steps=60, slowed=(), unlisted=(), pid=PID, rank=None):
    """`extra(step)` gives more samples by name. A name may end in `, STATE`."""
    stacks = {name: builder.stack(*frames) for name, frames in STACKS.items()}
    now = index = 0
    for step in range(steps):
        began = now
        for key, samples in [*USUAL.items(), *(extra(step) or {}).items()]:
            name, _, state = key.partition(", ")
            builder.samples(samples, stacks[name], state or "running", now - MS, pid=pid)
            if name == "gc":
                builder.span("gc", now, samples * 10 * MS, stacks[name], kind="gc", pid=pid)
            now += samples * 10 * MS
        if step not in unlisted:
            builder.step(index, began, now - began, pid, slowed=step in slowed, rank=rank)
            index += 1
    builder.process(pid, now, rank=rank, probe_ns=MS)
    return builder


def slow_steps(builder):
    found = json.loads(run_tracer("diagnose", builder.finish(), "--json").stdout)
    return [{**each, **each["evidence"]} for each in found if each["kind"] == "slow-step"]


def every(period, **samples):
    return lambda step: step % period == period - 1 and samples


def test_a_periodic_step_is_found_at_its_line_beside_noise_and_a_second_cause(tmp_path):
    def extra(step):
        noise = {"forward, runnable": step * 7 % 40}
        return noise | (every(20, dump=30)(step) or {}) | (every(14, checkpoint=15)(step) or {})

    dump, save = slow_steps(add_loop(Builder(tmp_path), extra))
    assert (dump["line"], dump["period"], dump["steps"]) == (20, 20, [19, 39, 59])
    assert (dump["extra_ns"], dump["lost_ns"], dump["cause"]) == (300 * MS, 900 * MS, None)
    assert dump["summary"].startswith("Every 20th step is slow: 300 ms more")
    assert (save["line"], save["period"], save["cause"]) == (16, 14, "checkpoint")


def test_a_stray_sample_on_the_calling_line_makes_no_step_slow(tmp_path):
    def extra(step):
        return {"around dump": 8} if step in (46, 53) else every(20, dump=30)(step)

    (found,) = slow_steps(add_loop(Builder(tmp_path), extra))
    assert (found["line"], found["period"], found["steps"]) == (20, 20, [19, 39, 59])


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("evaluation", 31, "evaluation"),
        ("inline evaluation", 18, "evaluation"),
        ("gc", 19, "gc"),
        ("recompile", 11, "recompile"),
        ("loader restart", 10, "loader restart"),
    ],
)
def test_a_known_cause_is_named_from_two_slow_steps(tmp_path, name, line, cause):
    (found,) = slow_steps(add_loop(Builder(tmp_path), every(10, **{name: 30}), steps=25))
    assert (found["line"], found["cause"], found["period"]) == (line, cause, 10)


def test_a_step_that_we_slowed_or_did_not_list_breaks_no_period(tmp_path):
    def extra(step):
        return {"optimizer": 30} if step in (15, 19) else every(10, dump=30)(step)

    (found,) = slow_steps(add_loop(Builder(tmp_path), extra, slowed=[15, 19], unlisted=[33, 34]))
    assert (found["period"], found["steps"]) == (10, [9, 29, 37, 47, 57])


@pytest.mark.parametrize(("calls", "findings"), [(0, 1), (50, 0)])
def test_slowed_steps_count_only_for_time_that_probes_cannot_have_taken(tmp_path, calls, findings):
    builder = add_loop(Builder(tmp_path), every(10, dump=30), steps=25, slowed=[9, 19])
    builder.manifest.processes[0].probe_ns = 100 * MS
    for at in range(calls):
        builder.span("aten::item", (800 if at % 2 else 1900) * MS + at, 1)
    assert len(slow_steps(builder)) == findings


def test_the_rank_that_works_is_named_and_not_those_that_wait(tmp_path):
    builder = Builder(tmp_path)
    for rank, name in enumerate(["barrier, blocked", "dump", "backward, blocked"]):
        add_loop(builder, every(10, **{name: 30}), steps=35, pid=PID + rank, rank=rank)
    (found,) = slow_steps(builder)
    assert (found["rank"], found["line"], found["waiting_ranks"]) == (1, 20, [0, 2])


def test_drift_is_found_at_the_line_that_grows(tmp_path):
    (found,) = slow_steps(add_loop(Builder(tmp_path), lambda step: {"sum": step // 4}))
    assert (found["pattern"], found["line"]) == ("drift", 15)


def longer(factor):
    return {"forward": 2 * factor, "backward": 4 * factor}


HEALTHY = {
    "busy host": lambda step, chance: {"optimizer, runnable": chance.choice([0, 0, 0, 50])},
    "host slows": lambda step, chance: {name: n * (step // 20) for name, n in USUAL.items()},
    "warm-up": lambda step, chance: step < 2 and {"recompile": 200, "data, blocked": 150},
    "lengths vary": lambda step, chance: longer(int(chance.paretovariate(1)) - 1),
    "lengths cycle": lambda step, chance: longer(9 * (step % 8 == 7)),
    "sequences grow": lambda step, chance: longer(step // 10),
    "one collection": lambda step, chance: step == 30 and {"gc": 40},
}


@pytest.mark.parametrize("job", HEALTHY)
def test_a_healthy_job_has_no_slow_step(tmp_path, job):
    chance = random.Random(1)
    assert slow_steps(add_loop(Builder(tmp_path), lambda step: HEALTHY[job](step, chance))) == []


def test_a_period_needs_the_steps_between_to_agree():
    def period(slow, unknown=()):
        return find_period([Run(range(100), slow)], lambda n: n not in (*slow, *unknown))

    assert period([10, 30, 50, 70, 90]) == period([10, 50, 70], unknown=[30, 90]) == 20
    assert period([10, 30]) is period([10, 31, 45, 80]) is period([4, 5, 6]) is None
    assert (find_interval([0, 100, 205, 300]), find_interval([0, 100, 150, 400])) == (100, None)
    assert list(map(ordinal, [3, 11, 21, 112])) == ["3rd", "11th", "21st", "112th"]
