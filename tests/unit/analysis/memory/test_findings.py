"""The edges of `leak` and `oom`."""

import numpy as np
import pytest

import tracer
from tests.support.leaking import KEPT, MB, STEP, STEPS, VALIDATION, leaking
from tests.support.recordings import MS, SECOND, Builder
from tracer.analysis.memory.growth import steady_growth
from tracer.model.kinds import KILLED

SECONDS = np.arange(0, 20, 0.05)


def rate_of(megabytes, seconds=SECONDS):
    noise = np.random.default_rng(0).choice([0, 0, 50, 300], len(seconds))
    growth = steady_growth(seconds * 1e9, (500 + megabytes + noise) * MB)
    return growth and round(growth.bytes_per_second / MB, 1)


@pytest.mark.parametrize(
    ("megabytes", "rate"),
    [
        (3 * SECONDS, 3),
        (3 * SECONDS + 900 * np.minimum(SECONDS, 8), 3),  # after a long warm-up
        (3 * np.maximum(SECONDS - 9, 0), 3),
        (0 * SECONDS, None),
        (0.1 * SECONDS, None),  # too little to tell
        (50 * np.minimum(SECONDS, 16), None),
        (500 * (1 - np.exp(-SECONDS / 15)), None),
        (100 * np.log(1 + SECONDS), None),
        (400 * (SECONDS > 12), None),
        (30 * (SECONDS % 6), None),
    ],
)
def test_only_a_floor_that_keeps_rising_is_growth(megabytes, rate):
    assert rate_of(megabytes) == (rate and pytest.approx(rate, rel=0.05))


def test_a_few_seconds_show_nothing():
    assert rate_of(90 * SECONDS[:120], SECONDS[:120]) is None


def diagnosis_of(builder):
    with tracer.open(builder.finish()) as view:
        return view.diagnosis()


@pytest.mark.parametrize("windows", [None, [range(30, 32), range(70, 74)]])
def test_a_leak_has_its_rate_its_line_and_the_time_left(tmp_path, windows):
    (found,) = diagnosis_of(leaking(tmp_path / "recording", windows=windows)).findings
    evidence = found.evidence
    assert (found.kind, found.line, evidence["probable"]) == ("leak", VALIDATION, bool(windows))
    assert evidence["bytes_per_step"] == evidence["tensor_bytes_per_step"] == KEPT
    assert evidence["lines"] == [{"file": "/job/train.py", "line": VALIDATION, "share": 1}]
    assert "reaches its limit of 1.0 GB in 40 s" in found.summary


@pytest.mark.parametrize(("kept", "line"), [(KEPT, VALIDATION), (0, 31)])
def test_single_steps_that_gain_tensors_count_for_more_than_page_faults(tmp_path, kept, line):
    builder = leaking(tmp_path / "recording", kept=kept, windows=[range(9, 10), range(50, 51)])
    builder.step(0, 0, 2 * STEPS * STEP, pid=7, marker="that of another job")
    first_to_touch = builder.line(31, "a + b")
    for index in range(STEPS):
        builder.page_fault(index * STEP, index, first_to_touch)
    (found,) = diagnosis_of(builder).findings
    assert [each["line"] for each in found.evidence["lines"]] == [line]


def test_pages_that_are_touched_anew_hold_no_leak(tmp_path):
    builder = leaking(tmp_path / "recording", kept=0)
    holder, churner = builder.line(30, "rows.append(np.ones(n))"), builder.line(31, "a + b")
    for index in range(STEPS):
        builder.page_fault(index * STEP, index, holder)
        for ahead in range(1, 20):
            builder.page_fault(index * STEP + MS, index + ahead, churner)
    (found,) = diagnosis_of(builder).findings
    assert [each["line"] for each in found.evidence["lines"]] == [30] and found.evidence["probable"]


def test_growth_that_follows_ever_larger_steps_is_no_leak(tmp_path):
    builder = leaking(tmp_path / "recording", kept=0, scratch=lambda index: (index + 1) * MB)
    diagnosis = diagnosis_of(builder)
    assert not diagnosis.findings
    assert any("from 1.0 MB to 100 MB" in text for text in diagnosis.unchecked)


def test_a_kill_comes_first_and_a_failure_may_be_known_only_by_its_message(tmp_path):
    builder = Builder(tmp_path / "recording")
    builder.process(exited=True)
    message = (
        "Allocation on device 0 would exceed allowed memory. (out of memory)\n"
        "Currently allocated     : 1.50 GiB\nRequested               : 512.00 MiB\n"
    )
    builder.span(
        "c10::Error", MS, 0, builder.line(5, "f()"), kind="error", attrs={"message": message}
    )
    builder.samples(50, builder.line(7, "load()"))
    builder.span(KILLED, SECOND, 0, kind="oom")
    kill, failure = diagnosis_of(builder).findings
    assert (kill.line, kill.evidence["killed"]) == (7, True)
    assert (failure.line, failure.evidence["bytes"], failure.evidence["cause"]) == (5, 2**29, None)
