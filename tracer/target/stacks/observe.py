"""Catches each thread's registers, stack and Python frames at one moment, without pausing it.

A blocked thread is read and then checked not to have run. A running one is sampled by perf while
we watch that it runs no bytecode: equal Python frames before and after are not enough, because a
loop keeps coming back to the same place. A thread that may have moved is tried again.
"""

import contextlib
import logging
import os
import select
import time
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from tracer.arch import machine
from tracer.binary import unwind
from tracer.binary.unwind import Registers, StackCopy
from tracer.linux.perf import PerfSample
from tracer.model.log import ignoring
from tracer.target.cpython.frames import PythonStack, is_current, read_stack
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.maps import Mapping
from tracer.target.process import Process, ThreadState, Unreadable
from tracer.target.stacks.model import State

_log = logging.getLogger(__name__)

_ARGUMENT_REGISTERS = [machine.DWARF_NUMBERS[name] for name in machine.SYSCALL_REGISTERS]
_MAX_STACK_COPY = 512 << 10
_MAX_OPEN_SAMPLES = 32
_MAX_WATCH_S = 0.002
_MAX_BLINK_S = 0.00015
# A fast loop may be back at the same bytecode for a few looks in a row, but hardly for so many.
_CONFIRMING_LOOKS = 12
# For each attempt, how long to wait for threads to get a CPU.
_TIMEOUT_S = (0.01, 0.01, 0.01, 0.02, 0.05, 0.1)


@dataclass
class Observation:
    """What was caught of one thread, before it is unwound."""

    tid: int
    state: State
    syscall: int | None
    python: PythonStack
    native: tuple[Registers, StackCopy] | str  # or why there is none
    moved: bool


class Observer:
    """Catches the threads of one process, and retries those that moved."""

    def __init__(
        self, process: Process, interpreter: Interpreter | None, mappings: list[Mapping]
    ) -> None:
        self._process = process
        self._interpreter = interpreter
        self._mappings = mappings

    def observe_all(self) -> Iterator[Observation]:
        """One for each thread that lives long enough, in no order."""
        pending = self._process.thread_ids()
        doubtful: dict[int, Observation] = {}
        for timeout_s in _TIMEOUT_S:
            again = []
            for seen in self._attempt(pending, timeout_s):
                if not seen.moved and not isinstance(seen.native, str):
                    doubtful.pop(seen.tid, None)
                    yield seen
                    continue
                again.append(seen.tid)
                if seen.tid not in doubtful or not isinstance(seen.native, str):
                    doubtful[seen.tid] = seen
            pending = again
        yield from (doubtful[tid] for tid in pending)

    def _attempt(self, tids: list[int], timeout_s: float) -> Iterator[Observation]:
        running = []
        for tid in tids:
            state = self._process.thread_state(tid)
            if state is None or state.state in "ZX":
                continue
            if state.state == "R":
                running.append(tid)
            else:
                yield self._blocked(tid, state)
        for start in range(0, len(running), _MAX_OPEN_SAMPLES):
            yield from self._running(running[start : start + _MAX_OPEN_SAMPLES], timeout_s)

    def _blocked(self, tid: int, state: ThreadState) -> Observation:
        native: tuple[Registers, StackCopy] | str = "Linux does not show this thread's registers"
        if state.sp and state.pc:
            registers = dict(zip(_ARGUMENT_REGISTERS, state.arguments, strict=False))
            registers |= {unwind.SP: state.sp, unwind.PC: state.pc}
            native = registers, self._copy_stack(state.sp)
        python = self._python(tid)
        moved = self._process.thread_state(tid) != state
        return Observation(tid, self._classify(state), state.syscall, python, native, moved)

    def _running(self, tids: list[int], timeout_s: float) -> list[Observation]:
        seen = []
        waiting: dict[int, tuple[PerfSample, Observation]] = {}
        ready = select.poll()

        def finish(fd: int, watched: bool = False) -> None:
            sample, observation = waiting.pop(fd)
            ready.unregister(fd)
            observation.native = _native(sample) or observation.native
            changed = self._python(observation.tid) != observation.python
            observation.moved = changed or (bool(observation.python.frames) and not watched)

        with contextlib.ExitStack() as samples:
            allowed = os.sched_getaffinity(0)
            samples.callback(_move_to, allowed)
            for tid in tids:
                try:
                    sample = PerfSample(tid)
                except OSError as error:
                    seen.append(self._unsampled(tid, error))
                    continue
                samples.callback(sample.close)
                if (cpu := self._process.thread_cpu(tid)) is None:  # the id may now be another's
                    continue
                # On its CPU we would be what it waits for, and could not watch it run.
                _move_to(allowed - {cpu})
                python = self._python(tid)
                state = State.RUNNING if sample.arm() else State.WAITING_FOR_CPU
                missing = "the thread did not run for long enough to be sampled"
                seen.append(Observation(tid, state, None, python, missing, moved=False))
                waiting[sample.fd] = sample, seen[-1]
                ready.register(sample.fd, select.POLLIN)
                watched = state is State.RUNNING and self._watch(python, sample)
                if watched:
                    finish(sample.fd, watched=True)
            deadline = time.monotonic() + timeout_s
            while waiting and (left := deadline - time.monotonic()) > 0:
                for fd, _ in ready.poll(1000 * left):
                    finish(fd)
            for fd in list(waiting):
                finish(fd)
        return seen

    def _watch(self, python: PythonStack, sample: PerfSample) -> bool:
        """Whether the thread was at one bytecode just before the sample and for a while after."""
        started = time.monotonic()
        last_look_before: float | None = None
        while (now := time.monotonic()) < started + _MAX_WATCH_S:
            was_taken = sample.is_taken()
            if not is_current(self._process, python):
                return False
            if not sample.is_taken():
                last_look_before = now
            elif was_taken:
                blink = time.monotonic() - (last_look_before or 0)
                looks = (is_current(self._process, python) for _ in range(_CONFIRMING_LOOKS))
                return blink < _MAX_BLINK_S and all(looks)
        return False

    def _unsampled(self, tid: int, error: OSError) -> Observation:
        why = f"a running thread needs a perf event, and Linux refused one ({error.strerror})"
        python = self._python(tid)
        return Observation(tid, State.RUNNING, None, python, why, self._python(tid) != python)

    def _classify(self, state: ThreadState) -> State:
        if state.state in "Tt":
            return State.STOPPED
        if self._interpreter and self._interpreter.is_gil_wait(state):
            return State.WAITING_FOR_GIL
        return State.BLOCKED

    def _python(self, tid: int) -> PythonStack:
        if self._interpreter is None:
            return PythonStack()
        return read_stack(self._process, self._interpreter, tid)

    def _copy_stack(self, sp: int) -> StackCopy:
        index = bisect_right(self._mappings, sp, key=lambda mapping: mapping.end)
        end = self._mappings[index].end if index < len(self._mappings) else sp
        try:
            return StackCopy(sp, self._process.read(sp, min(end - sp, _MAX_STACK_COPY)))
        except Unreadable:
            _log.debug("cannot copy the stack at %#x", sp, exc_info=True)
            return StackCopy(sp, b"")


def _move_to(cpus: set[int]) -> None:
    """Confines the calling thread, if there is any CPU to confine it to."""
    with ignoring(_log, OSError):
        os.sched_setaffinity(0, cpus)


def _native(sample: PerfSample) -> tuple[Registers, StackCopy] | None:
    if (result := sample.result()) is None:
        return None
    registers, stack = result
    return registers, StackCopy(registers[unwind.SP], stack)
