"""Stretches of allocations, and what a loss does to them."""

from types import SimpleNamespace

from tracer.capture.abi import struct
from tracer.correlate.memory import MemoryEvents
from tracer.spec import Allocator

PID, EPOCH = 7, 1 << 32


def decoder():
    stacks = SimpleNamespace(ids_of=lambda keys: keys.astype(int))
    events = MemoryEvents([None, Allocator([], lambda _: "cpu")], stacks, None, 0)
    events.follows_all = True
    return events


def decode(events, *given):
    """Takes (bytes, events lost so far) of one address, and gives (bytes, stretch)."""
    records = (
        struct.memory_event(time, 64, size, pid=PID, allocator=1, stretch=EPOCH + lost)
        for time, (size, lost) in enumerate(given, 1)
    )
    batches = events.decode(b"".join(bytes(8) + bytes(record) for record in records))
    return [
        row
        for _, values in batches
        for row in zip(values["bytes"].to_pylist(), values["stretch"].tolist(), strict=True)
    ]


def test_a_free_is_not_paired_across_a_loss():
    rows = decode(decoder(), (8, 0), (0, 0), (16, 0), (0, 3), (32, 3), (0, 3))
    assert rows == [(8, 0), (-8, 0), (16, 0), (None, 1), (32, 1), (-32, 1)]


def test_a_loss_after_the_last_event_ends_the_stretch_too():
    whole, cut = decoder(), decoder()
    assert decode(whole, (8, 0)) == decode(cut, (8, 0))
    assert whole.end(PID, lost=0) == []
    ((table, values),) = cut.end(PID, lost=1)
    assert (table, values["stretch"].tolist()) == ("allocations", [1])
