"""Which of a recording's counters are lost events."""

from collections.abc import Mapping

_LOSSES = (
    "samples_lost",
    "definitions_lost",
    "events_lost",
    "device_records_lost",
    "allocations_lost",
)


def lost_beside_spans(counters: Mapping[str, int]) -> int:
    """The records of other kinds that found no room. Each process counts its own lost spans."""
    return sum(counters.get(name, 0) for name in _LOSSES)
