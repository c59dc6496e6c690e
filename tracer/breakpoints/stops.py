"""Sorts the kernel's stops into those that were asked for and those that go on at once."""

import time

from tracer.breakpoints.selection import Breakpoints, name_of
from tracer.capture import messages
from tracer.model import notes
from tracer.model.code import is_user_code
from tracer.session.counts_and_stops import Stop
from tracer.session.temporary import TemporarySession
from tracer.store.frames import Frame, Stack

_SETTLING_S = 2
_LOOK_S = 0.0002


class Stops:
    """Gives the stops that fit the breakpoints, one at a time, and resumes the rest."""

    def __init__(self, temporary: TemporarySession, breakpoints: Breakpoints, wake_fd: int) -> None:
        self._temporary = temporary
        self._session = temporary.session
        self._breakpoints = breakpoints
        self._wake_fd = wake_fd

    def stack_of(self, stop: Stop) -> Stack:
        if origin := stop.label.origin:
            frames = [Frame(*frame, is_user_code(frame[0]), None) for frame in origin]
            return Stack(frames, next((f for f in frames if f.user), frames[0]), None)
        return self._temporary.stacks.find(0, stop.stack_id or None)

    def next_hit(self) -> Stop | None:
        """One that fits, with its process at rest. The caller ends it with `finish`."""
        while self._session.stops:
            stop = self._session.stops[0]
            is_at_rest = _comes_to_rest(stop)
            # Other threads may have hit meanwhile, and resuming would undo their stops.
            self._session.turn(self._wake_fd, until_ns=0)
            stack = self.stack_of(stop)
            self._breakpoints.note_seen(stop.label)
            is_elsewhere = not self._breakpoints.fits(stack)
            # Without a Python stack of its own, it is the label that tells its line.
            is_by_label = not stop.stack_id and stop.label.kind != "error"
            if not self._breakpoints.fits_name(stop.label) or (is_elsewhere and is_by_label):
                stop.let_label_pass()
            elif is_elsewhere:
                stop.let_stack_pass()
                if stack.doubt:
                    self._session.note(notes.StackTooShort())
            elif is_at_rest:
                return stop
            elif stop.tracee.process.alive():
                self._session.note(notes.StopMissed(name_of(stop.label)))
            self.finish(stop)
        return None

    def finish(self, stop: Stop) -> None:
        """The process goes on, unless another of its threads has a stop to be looked at."""
        self._session.stops.remove(stop)
        if not any(other.tracee is stop.tracee for other in self._session.stops):
            stop.resume()

    def leave_only(self, stop: Stop) -> None:
        """Take every probe out, and let all but this process go on. The supervisor stays, to resume
        it should the tracer die. The session must not turn again."""
        bpf, tracees = self._session.bpf, self._session.tracees
        bpf.stop_recording()
        slots = {tracee.slot for tracee in tracees}
        for tracee in tracees:
            tracees.retire(tracee, time.monotonic_ns())
        while slots:
            bpf.wait(1, replies_only=True)
            slots -= {r.slot for r in bpf.replies() if isinstance(r, messages.Unwatched)}
        bpf.release_all_but(stop.tracee.process.pid)


def _comes_to_rest(stop: Stop) -> bool:
    """The kernel reports a stop before the signal for it has reached every thread."""
    process, deadline = stop.tracee.process, time.monotonic() + _SETTLING_S
    while process.alive():
        states = {tid: s.state for tid in process.thread_ids() if (s := process.thread_state(tid))}
        is_stopped = states.get(stop.tid) in ("T", "t")
        if (is_stopped and "R" not in states.values()) or time.monotonic() > deadline:
            return is_stopped
        time.sleep(_LOOK_S)
    return False
