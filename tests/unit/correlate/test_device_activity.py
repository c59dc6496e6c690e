"""Rows of a device ring, built by hand, through the join."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.capture.device.ring import ROW, RowKind
from tracer.correlate import columns
from tracer.correlate.device_activity import DeviceActivity

SECOND = 10**9


def rows(*each):
    made = np.zeros(len(each), ROW)
    for row, (kind, correlation) in zip(made, each, strict=True):
        row["kind"], row["correlation"], row["tid"] = kind, correlation, 100 + correlation
        row["start_ns"], row["end_ns"] = 10 * correlation, 10 * correlation + 4
    return made


def table(values):
    if values is None:
        return []
    batch = columns.batch("device_activity", len(values["start_ns"]), values)
    batch.validate(full=True)
    return batch.to_pylist()


def through(batches):
    activity = DeviceActivity(lambda _: b"kernel")
    found = [row for batch in batches for row in table(activity.take(batch, SECOND, 1000))]
    return found + table(activity.finish(rows(), 1000)), activity.lost


@settings(max_examples=30)
@given(st.data())
def test_work_finds_its_call_in_any_order_and_without_one_still_counts(data):
    work = data.draw(st.lists(st.integers(1, 9), max_size=12))
    calls = data.draw(st.sets(st.integers(1, 9)))
    mixed = [(RowKind.KERNEL, n) for n in work] + [(RowKind.CALL, n) for n in calls]
    mixed, cut = data.draw(st.permutations(mixed)), data.draw(st.integers(0, len(mixed)))
    found, _ = through([rows(*mixed[:cut]), rows(*mixed[cut:])])
    found.sort(key=lambda row: row["correlation"])
    assert [(row["correlation"], row["tid"], row["launch_ns"]) for row in found] == [
        (n, 100 + n, 1002 + 10 * n) if n in calls else (n, None, None) for n in sorted(work)
    ]


def test_work_waits_only_so_long_for_its_call():
    activity = DeviceActivity(lambda _: b"")
    assert activity.take(rows((RowKind.KERNEL, 1)), SECOND, 0) is None
    (row,) = table(activity.take(rows(), 4 * SECOND, 0))
    assert (row["name"], row["tid"]) == ("unnamed", None)


@settings(max_examples=40)
@given(st.binary(min_size=ROW.itemsize, max_size=ROW.itemsize), st.integers(0, 5), st.booleans())
def test_any_bytes_give_a_valid_row_or_count_as_lost(raw, kind, has_times):
    batch = np.frombuffer(raw, ROW).copy()
    batch["kind"] = kind
    if has_times:
        batch["start_ns"], batch["end_ns"] = 1, 2
    found, lost = through([batch])
    assert found or lost or kind == RowKind.CALL
