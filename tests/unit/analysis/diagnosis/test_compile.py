"""The compile finding blames only what the recording shows."""

import json

import pytest

from tests.support.recordings import MS, SECOND, run_tracer, start

FIRST = {"recompile": False, "frame": "forward", "frame_at": "/job/model.py:10"}
RESUMED = {**FIRST, "frame_at": "/job/model.py:12", "resumes": True}
AGAIN = {**FIRST, "recompile": True}
SIZE = "tensor 'x' size mismatch at index 0. expected 4, actual 8"


def finding(path, *compiles):
    builder = start(path, duration=4 * SECOND)
    line = builder.line(5, "model(x)")
    for at, (attrs, *guards) in enumerate(compiles):
        begins = at * 500 * MS
        span = builder.span("torch.compile", begins, 400 * MS, line, kind="compile", attrs=attrs)
        for order, guard in enumerate(guards, 1):
            facts = {"checks_guards": True, "guard": guard, "guard_at": "job/model.py:11"}
            builder.span("check", begins + order * MS, 1, inside=span, kind="phase", attrs=facts)
    (found,) = json.loads(run_tracer("diagnose", builder.finish(), "--json").stdout)
    return found


@pytest.mark.parametrize(
    ("compiles", "counts", "advice"),
    [
        ([[FIRST]], (0, 0), "A first compile is expected"),
        ([[FIRST], [RESUMED], [RESUMED]], (0, 2), "Each piece is compiled once"),
        ([[FIRST], [RESUMED], [AGAIN, "self.mode == 1"]], (1, 1), "what this guard tests"),
        ([[FIRST], [AGAIN, SIZE]], (1, 0), "dynamic=True"),
        ([[FIRST], [AGAIN, None, SIZE]], (1, 0), "to see which guard fails"),
        ([[{}], [{}]], (None, None), "TORCH_LOGS=recompiles,graph_breaks"),
    ],
)
def test_the_advice_follows_the_cause(tmp_path, compiles, counts, advice):
    found = finding(tmp_path, *compiles)
    assert (found["evidence"]["recompiles"], found["evidence"]["graph_breaks"]) == counts
    assert advice in found["next_step"]
    assert ("dynamic" in found["next_step"]) == ("dynamic" in advice)


def test_the_guard_is_that_of_the_newest_version_of_its_own_frame(tmp_path):
    found = finding(tmp_path, [AGAIN], [AGAIN, "n == 2", "n == 1"])
    assert found["evidence"]["guards"] == ["n == 2"]
    assert found["evidence"]["details"][0] == (
        "forward at /job/model.py:10 was recompiled twice, in 800 ms. "
        "The guard `n == 2` at /job/model.py:11 failed once. "
        "For 1 of them, the guard that failed could not be read."
    )


def sampled_compile(path, samples, span_ms=0):
    builder = start(path, duration=4 * SECOND)
    torch = "/venv/site-packages/torch/_dynamo"
    call = ("/job/train.py", 5, "step", "model(x)")
    inside = (f"{torch}/eval_frame.py", 1, "compile_wrapper", None), call
    builder.samples(samples, builder.stack((f"{torch}/convert_frame.py", 1, "f", None), *inside))
    builder.samples(400 - samples, builder.stack(*inside), start=samples * 10 * MS)
    if span_ms:
        stack = builder.stack(*inside)
        builder.span("torch.compile", 0, span_ms * MS, stack, kind="compile", attrs=FIRST)
    return json.loads(run_tracer("diagnose", builder.finish(), "--json").stdout)


def test_a_compile_that_has_no_span_is_found_by_its_samples(tmp_path):
    (found,) = sampled_compile(tmp_path, 300)
    assert (found["kind"], found["line"], found["lost_ns"]) == ("compile", 5, 3 * SECOND)
    assert found["evidence"]["compiles"] is None


def test_samples_give_the_time_where_only_some_compiles_were_traced(tmp_path):
    (found,) = sampled_compile(tmp_path, 300, span_ms=400)
    assert (found["lost_ns"], found["evidence"]["compiles"]) == (3 * SECOND, 1)
    assert "Only 400 ms of it was traced" in found["evidence"]["details"][-1]


def test_samples_add_no_finding_to_that_of_the_spans_or_for_a_short_compile(tmp_path):
    (found,) = sampled_compile(tmp_path / "traced", 300, span_ms=2900)
    assert (found["lost_ns"], found["evidence"]["compiles"]) == (2900 * MS, 1)
    assert sampled_compile(tmp_path / "short", 15) == []
