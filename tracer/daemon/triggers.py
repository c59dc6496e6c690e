"""Notices in a manifest what the flight recorder should keep."""

import math

from tracer.daemon import reasons
from tracer.daemon.config import Recorder
from tracer.daemon.reasons import Reason
from tracer.model.kinds import KILLED
from tracer.store.activity import SlowStep
from tracer.store.manifest import Manifest

# A job that raises and catches an error in each step would otherwise keep nothing but those.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 60, 3600


class Triggers:
    """Watches one target for lack of memory, errors, stalls and slow steps."""

    def __init__(self) -> None:
        self._errors = 0
        self._ooms: dict[str, int] = {}  # by name
        self._was_stalled = False
        self._slow_steps: set[SlowStep] = set()  # those that have been judged
        self._pauses: dict[str, tuple[float, float]] = {}  # by kind: its end, and its length

    def look(
        self, manifest: Manifest, limits: Recorder, now_s: float
    ) -> tuple[Reason, float] | None:
        """A reason to take a snapshot, and how many seconds ago its cause began."""
        errors = sum(total.count for total in manifest.totals if total.kind == "error")
        has_failed, self._errors = errors > self._errors, errors
        before, self._ooms = (
            self._ooms,
            {t.name: t.count for t in manifest.totals if t.kind == "oom"},
        )
        for name in sorted(self._ooms, key=lambda name: name != KILLED):
            if self._ooms[name] > before.get(name, 0) and self._may_keep(name, now_s):
                return reasons.KILLED if name == KILLED else reasons.OUT_OF_MEMORY, 0
        if has_failed and limits.keep_errors and self._may_keep("error", now_s):
            return reasons.NATIVE_ERROR, 0
        ranks = manifest.activity.judged(manifest.processes)
        worst = max(ranks, key=lambda rank: rank.stalled_ns or 0, default=None)
        stalled_s = (worst.stalled_ns or 0) / 1e9 if worst else 0
        if worst is None or stalled_s < (limits.stall_s or math.inf):
            self._was_stalled = False
        elif not self._was_stalled and self._may_keep("stall", now_s):
            self._was_stalled = True
            return reasons.stalled(worst.rank, stalled_s, worst.place), stalled_s
        return self._look_at_steps(manifest, limits, now_s)

    def _look_at_steps(
        self, manifest: Manifest, limits: Recorder, now_s: float
    ) -> tuple[Reason, float] | None:
        listed = set(manifest.activity.steps.slow if manifest.activity.steps else ())
        new, self._slow_steps = listed - self._slow_steps, listed
        worst = max(new, key=lambda step: step.factor, default=None)
        is_slow = worst and worst.factor >= (limits.slow_step or math.inf)
        if worst and is_slow and self._may_keep("slow-step", now_s):
            return reasons.slow_step(worst), max(manifest.updated_ns - worst.start_ns, 0) / 1e9
        return None

    def _may_keep(self, kind: str, now_s: float) -> bool:
        until_s, length_s = self._pauses.get(kind, (-math.inf, 0))
        if now_s < until_s:
            return False
        is_recurring = now_s < until_s + length_s
        length_s = min(2 * length_s, _LONGEST_PAUSE_S) if is_recurring else _FIRST_PAUSE_S
        self._pauses[kind] = (now_s + length_s, length_s)
        return True
