"""Why a target ended, or a snapshot was taken: a code for programs and a sentence for people."""

from typing import NamedTuple

from tracer.model.errors import TracerError
from tracer.store.activity import SlowStep


class Reason(NamedTuple):
    """Its fields become an entry's `reason_code` and `reason`. The codes are part of the API."""

    code: str
    text: str


DETACHED = Reason("detached", "It was detached.")
PROCESSES_GONE = Reason("processes-gone", "None of its processes is left to trace.")
DURATION_OVER = Reason("duration-over", "Its duration was over.")
COMMAND_ENDED = Reason("command-ended", "The command that attached has ended.")
USERS_FORBIDDEN = Reason("users-forbidden", "Users may no longer trace.")
RULE_CHANGED = Reason("rule-changed", "Its rule was changed.")
RULE_REMOVED = Reason("rule-removed", "Its rule was removed.")
DAEMON_STOPPED = Reason("daemon-stopped", "The daemon was stopped.")
INTERRUPTED = Reason("interrupted", "The daemon ended without closing it.")
NATIVE_ERROR = Reason("native-error", "A native error was raised.")
OUT_OF_MEMORY = Reason("out-of-memory", "An allocation failed.")
KILLED = Reason("out-of-memory", "The kernel killed a process for lack of memory.")


def requested(text: str) -> Reason:
    return Reason("requested", text)


def stalled(rank: str, seconds: float, place: str | None) -> Reason:
    who = f"Rank {rank}" if rank else "The job"
    where = f", at {place}" if place else ""
    return Reason("stalled", f"{who} made no progress for {seconds:,.0f} s{where}.")


def slow_step(step: SlowStep) -> Reason:
    whose = "" if step.rank is None else f" of rank {step.rank}"
    return Reason(
        "slow-step",
        f"Step {step.index}{whose} took {(step.end_ns - step.start_ns) / 1e9:,.3f} s, "
        f"{step.factor:,.1f} times as long as a typical one.",
    )


def supervisor_died(error: TracerError) -> Reason:
    return Reason("supervisor-died", error.cause)


def failure(error: Exception) -> Reason:
    if isinstance(error, TracerError):
        return Reason("tracing-failed", str(error))
    return Reason("internal-error", f"An internal error: {error!r}. Please report this.")
