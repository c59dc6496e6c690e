"""How the clocks of several recordings differ, and how well that is known."""

import logging
from dataclasses import dataclass
from typing import Literal

import duckdb

from tracer.analysis.common.scratch import Scratch
from tracer.analysis.distributed.arrivals import SYNCHRONISING, match_arrivals
from tracer.model.text import valid
from tracer.model.units import time_text
from tracer.store.reader import Reader

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clock:
    """A recording's clock, against that of the first recording."""

    basis: Literal["same host", "collectives", "time service", "unknown"]
    ahead_ns: int = 0  # take this from its times to compare them
    uncertainty_ns: int | None = None  # a bound, either way
    # The same if a collective ends everywhere within the time that its quickest rank spent in it.
    # A straggler leaves the bound as wide as its delay, but not this.
    likely_error_ns: int | None = None


def compare_clocks(reader: Reader) -> list[Clock]:
    """Each recording's clock, against that of the first."""
    with Scratch(reader) as scratch:
        return clocks_from_arrivals(reader, match_arrivals(scratch).arrivals)


def clocks_from_arrivals(reader: Reader, arrivals: str) -> list[Clock]:
    """Each recording's clock, from the table of matched arrivals.

    No rank leaves an all_reduce before another has entered it, which bounds the difference from
    both sides. Between the bounds, the estimate is what makes collectives end together.
    """
    measured = {
        recording: figures
        for recording, *figures in reader.rows(
            f"""
            WITH extents AS (
                SELECT recording, collective, max(arrived_ns) AS came, min(finished_ns) AS done
                FROM {arrivals} WHERE operation IN {SYNCHRONISING} GROUP BY ALL HAVING done NOT NULL
            )
            SELECT other.recording, max(other.came - own.done), min(other.done - own.came),
                   quantile_disc(other.done - own.done, 0.5),
                   quantile_disc(least(own.done - own.came, other.done - other.came), 0.5)
            FROM extents own JOIN extents other USING (collective)
            WHERE own.recording = 0 AND other.recording > 0 GROUP BY ALL
            """
        )
    }
    first, clocks = reader.recordings[0].manifest, []
    for index, recording in enumerate(reader.recordings):
        errors = (first.clock_error_ns, recording.manifest.clock_error_ns)
        vouched_ns = None if None in errors else sum(error or 0 for error in errors)
        if recording.manifest.host == first.host:
            clocks.append(Clock("same host", 0, 0, 0))
        elif index in measured:
            clocks.append(_measured_clock(vouched_ns, *measured[index]))
        elif vouched_ns is not None:
            clocks.append(Clock("time service", 0, vouched_ns, vouched_ns))
        else:
            clocks.append(Clock("unknown"))
    return clocks


def _measured_clock(vouched_ns: int | None, low: int, high: int, ends: int, quickest: int) -> Clock:
    if low > high:  # the clocks drifted by this much
        return Clock("collectives", (low + high) // 2, low - high, low - high)
    if vouched_ns is not None and max(low, -high) <= vouched_ns:  # else the time service is wrong
        low, high = max(low, -vouched_ns), min(high, vouched_ns)
    ahead = min(max(ends, low), high)
    bound = max(ahead - low, high - ahead)
    return Clock("collectives", ahead, bound, min(bound, quickest))


def clock_notes(reader: Reader) -> list[str]:
    """For every view. Nothing is read unless there are several hosts."""
    hosts = [valid(recording.manifest.host) for recording in reader.recordings]
    if len(set(hosts) - {""}) < 2:
        return []
    notes = ["Times are shown by each host's own clock."]
    try:
        clocks = compare_clocks(reader)
    except duckdb.OutOfMemoryException:  # a note must not cost the view
        _log.debug("the clocks were not compared", exc_info=True)
        return [*notes, "There are too many collectives to compare the clocks here."]
    for host, clock in zip(hosts, clocks, strict=True):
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
