"""Paths of modules that are recomputed, called on their own, or rebuilt."""

import contextlib
import signal
import sys
from collections import Counter

import pytest

from tests.support.harness import PROGRAMS, Target, attached, wait_until

SWEPT = range(100, 160)


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "recording"
    with contextlib.closing(Target([sys.executable, PROGRAMS / "models_job.py"])) as job:
        assert job.fail_in_recomputation()  # and import what checkpointing needs
        with attached(path, job) as tracer:
            job.recompute(10, False)
            job.recompute(20, True)
            assert job.fail_in_recomputation()
            job.call_a_part()
            job.sweep(list(SWEPT[:30]))
            wait_until(lambda: tracer.recording.count("aten::linear") == 80, "all is read")
            # As on a loaded host: the tracer reads nothing until the models are gone.
            tracer.process.send_signal(signal.SIGSTOP)
            addresses = job.sweep(list(SWEPT[30:]))
            job.keep(200)
            tracer.process.send_signal(signal.SIGCONT)
            assert len(set(addresses)) < len(addresses)
    return tracer.recording.spans("op")


def paths_by_width(spans, widths):
    calls = (span["attrs"] for span in spans if span["name"] == "aten::linear")
    found = ((attrs["shapes"][0][1], attrs.get("module")) for attrs in calls)
    return Counter(pair for pair in found if pair[0] in widths)


@pytest.mark.parametrize("first", [10, 20], ids=["plain", "reentrant"])
def test_recomputation_is_booked_to_the_model_itself(spans, first):
    widths = range(first, first + 4)
    expected = {(width, f"blocks.{(width - first) // 2}.in{width}"): 6 for width in widths}
    assert paths_by_width(spans, widths) == expected


def test_an_early_stop_is_no_failure_but_an_error_in_recomputation_is(spans):
    assert [span["name"] for span in spans if span["status"] == "raised"] == ["aten::cat"]


def test_a_part_of_a_model_that_is_never_called_has_its_path(spans):
    assert paths_by_width(spans, range(30, 40)) == {
        (32, "blocks.1.in32"): 1,
        (33, "blocks.1.in33"): 1,
    }


def test_a_rebuilt_model_has_its_own_paths_or_none(spans):
    found = paths_by_width(spans, SWEPT)
    assert found.total() == len(SWEPT)
    assert [pair for pair in found if pair[1] not in (None, f"in{pair[0]}")] == []
    assert paths_by_width(spans, [200]) == {(200, "in200"): 1}
