"""How the clocks of several recordings differ, and how well that is known."""

from dataclasses import dataclass
from typing import Literal

from tracer.analysis.arrivals import SYNCHRONISING, match_arrivals
from tracer.analysis.wording import time_text
from tracer.store.reader import Reader
from tracer.text import valid


@dataclass(frozen=True)
class Clock:
    """A recording's clock, against that of the first recording."""

    ahead_ns: int  # take this from its times to compare them
    uncertainty_ns: int | None  # either way; None if nothing bounds it
    basis: Literal["same host", "collectives", "time service", "unknown"]


def clocks_from_arrivals(reader: Reader) -> list[Clock]:
    """By recording. `match_arrivals` must have run.

    No rank leaves an all_reduce before another has entered it, which bounds the difference from
    both sides. If the clocks drift the bounds cross, and their distance is the drift.
    """
    bounds = {
        recording: (low, high)
        for recording, low, high in reader.rows(
            f"""
            WITH extents AS (
                SELECT recording, collective, max(arrived_ns) AS arrived, min(finished_ns) AS done
                FROM arrivals WHERE operation IN {SYNCHRONISING} GROUP BY ALL
            )
            SELECT other.recording, max(other.arrived - own.done), min(other.done - own.arrived)
            FROM extents own JOIN extents other USING (collective)
            WHERE own.recording = 0 AND other.recording > 0
                  AND own.done NOT NULL AND other.done NOT NULL
            GROUP BY ALL
            """
        )
    }
    first, clocks = reader.recordings[0].manifest, []
    for index, recording in enumerate(reader.recordings):
        manifest = recording.manifest
        if index == 0 or manifest.host == first.host:
            clocks.append(Clock(0, 0, "same host"))
            continue
        known = []
        if manifest.clock_error_ns is not None and first.clock_error_ns is not None:
            known.append(Clock(0, manifest.clock_error_ns + first.clock_error_ns, "time service"))
        if index in bounds:
            low, high = bounds[index]
            measured = Clock((low + high) // 2, (abs(high - low) + 1) // 2, "collectives")
            # What was measured wins where it contradicts the time service.
            is_contradicted = known and max(low, -high) > (known[0].uncertainty_ns or 0)
            known = [measured] if is_contradicted else [*known, measured]
        unknown = Clock(0, None, "unknown")
        clocks.append(min(known, key=lambda clock: clock.uncertainty_ns or 0, default=unknown))
    return clocks


def clock_notes(reader: Reader) -> list[str]:
    """For every view. Nothing is read unless there are several hosts."""
    hosts = [valid(recording.manifest.host) for recording in reader.recordings]
    if len(set(hosts) - {""}) < 2:
        return []
    match_arrivals(reader)
    notes = ["Times are shown by each host's own clock."]
    for host, clock in zip(hosts, clocks_from_arrivals(reader), strict=True):
        margin = time_text(clock.uncertainty_ns or 0)
        if clock.basis == "unknown":
            notes.append(
                f"The clock of {host} may differ from that of {hosts[0]} by any amount: they share "
                "no gloo collective, and no time service vouches for both."
            )
        elif clock.basis == "time service":
            notes.append(
                f"The clock of {host} is within {margin} of that of {hosts[0]}, by their time "
                "services."
            )
        elif clock.basis == "collectives":
            side = "ahead of" if clock.ahead_ns >= 0 else "behind"
            notes.append(
                f"The clock of {host} is {time_text(abs(clock.ahead_ns))} ± {margin} {side} that "
                f"of {hosts[0]}, by their collectives."
            )
    return notes
