"""The tracer's handle on the kernel side: the maps, the rings and the supervisor."""

import contextlib
import ctypes
import logging
import os
import select
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tracer.capture import abi, family, host, messages
from tracer.capture.abi import const, struct
from tracer.capture.maps import Maps
from tracer.capture.supervisor.uprobes import sweep_tracefs
from tracer.linux.own_modules import module_command
from tracer.model.errors import TracerError
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

_MAX_PER_BATCH = 1 << 14
# Python runs for each definition, and the watchdog must hear from us between batches.
_MAX_DEFINITIONS_PER_BATCH = 1024
_WAIT_FOR_WRITER_S, _MAX_WAITS_FOR_WRITER = 0.001, 250
_SUPERVISOR_SILENCE_NS = 10 * 10**9


@dataclass(frozen=True)
class Batch:
    """Raw records. Whatever the others name is defined in this batch or an earlier."""

    definitions: Sequence[bytes]
    spans: bytes
    samples: bytes
    memory: bytes = b""


def counted(counters: Iterable[int]) -> Counter[str]:
    """An array of `enum counter`, by name and without the zeros."""
    return +Counter(dict(zip(abi.names("COUNTER_"), counters, strict=True)))


class BpfClient:
    """Creates the maps, starts the supervisor, and is the tracer's one way to both."""

    def __init__(
        self, budget: float | None, span_ring_size: int | None = None, has_allocations: bool = True
    ) -> None:
        """Returns while the supervisor still loads the programs; `Started` says when it is done."""
        # At full rate, 32 MB last a second and a half. Under a budget, one step comes at once.
        span_ring_size = span_ring_size or 1 << (24 if budget and budget <= 0.05 else 25)
        # Without allocations, only sampled page faults come through it.
        memory_ring_size = span_ring_size // 2 if has_allocations else 1 << 20
        try:
            self.maps = Maps.create(span_ring_size, memory_ring_size)
        except OSError as error:
            raise host.explain_refusal(error) from None
        self._spans = self.maps.open_ring(const.MAP_SPANS, span_ring_size)
        self._memory = self.maps.open_ring(const.MAP_MEMORY, memory_ring_size)
        self._samples = self.maps.open_ring(const.MAP_SAMPLES)
        self._definitions = self.maps.open_ring(const.MAP_DEFINITIONS)
        self._events = self.maps.open_ring(const.MAP_EVENTS)
        # Edge-triggered, since a ring is readable as soon as it has one record.
        self._filling = select.epoll()
        for ring in (self._spans, self._memory, self._samples, self._definitions):
            self._filling.register(ring.fd, select.EPOLLIN | select.EPOLLET)
        self.maps.control.tracer_alive_ns = self._awake_since_ns = time.monotonic_ns()
        self._events_lost = 0
        ours, theirs = socket.socketpair()
        with theirs:
            self._supervisor = subprocess.Popen(
                module_command("tracer.capture.supervisor.main", str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of Ctrl-Z
            )
        self._channel = messages.Channel(ours)
        self.send(messages.Start(), self.maps.fds)

    def send(self, message: object, fds: Sequence[int] = ()) -> None:
        # If the supervisor has gone, `replies` says why.
        with ignoring(_log, BrokenPipeError, ConnectionResetError):
            self._channel.send(message, fds)

    def wait(
        self, timeout_s: float, others: Sequence[int] = (), replies_only: bool = False
    ) -> set[int]:
        """Wait for an event, a reply, a ring that fills, or one of `others` to be readable.
        Returns what is readable."""
        poller = select.poll()
        events = () if replies_only else (self._events.fd, self._filling.fileno())
        for fd in (self._channel.socket.fileno(), *others, *events):
            poller.register(fd, select.POLLIN)
        return {fd for fd, _ in poller.poll(max(timeout_s, 0) * 1000)}

    def is_filling(self) -> bool:
        """Whether another quarter of a ring has filled since the last call."""
        return bool(self._filling.poll(0))

    def replies(self) -> Iterator[object]:
        poller = select.poll()
        poller.register(self._channel.socket, select.POLLIN)
        while poller.poll(0):
            try:
                reply, _ = self._channel.receive()
            except EOFError:
                raise TracerError(
                    "The process that holds the probes has died, and the probes went with it.",
                    "The recording so far is whole. Attach again.",
                ) from None
            if isinstance(reply, messages.Failed):
                raise reply.error
            yield reply

    def events(self) -> list[struct.event | struct.stop_event]:
        """A stop is given as a `stop_event`, which has the plain one inside."""
        return [
            struct.event.from_buffer_copy(raw)
            if len(raw) == ctypes.sizeof(struct.event)
            else struct.stop_event.from_buffer_copy(raw)
            for raw in self._events.records(self._events.head())
        ]

    def claim_slot(self, slot: int, pid: int) -> struct.process:
        """Clear an entry of the table of processes for a new occupant."""
        shared = self.maps.processes[slot]
        ctypes.memset(ctypes.addressof(shared), 0, ctypes.sizeof(shared))
        shared.pid, shared.salt = pid, int.from_bytes(os.urandom(8), "little")
        return shared

    def losses(self) -> Counter[str]:
        """The counters of all processes together, and of what belongs to none."""
        return counted(self.maps.control.counters)

    def redefine_all(self) -> None:
        """Have every stack and label defined anew when it next occurs."""
        self.maps.control.generation += 1

    def take_call_counters(self, pid: int) -> list[struct.call_count]:
        own = {key: each for key, each in self.maps.call_counters.items() if each.pid == pid}
        for key in own:
            self.maps.call_counters.delete(key)
        return list(own.values())

    def let_pass(self, stack_key: int) -> None:
        """Calls from this stack no longer stop the process."""
        self.define(stack_key ^ const.PASSES)

    def define(self, key: int) -> None:
        """Make `is_defined` true of this key for the BPF programs."""
        self.maps.seen.put(key, ctypes.c_uint8(1))

    def batches(self) -> Iterator[Batch]:
        """What is in the rings now."""
        spans_end, samples_end = self._spans.head(), self._samples.head()
        memory_end = self._memory.head()
        definitions_end = self._definitions.head()
        definitions = list(self._definitions.records(definitions_end))
        while len(definitions) > _MAX_DEFINITIONS_PER_BATCH:
            yield Batch(definitions[:_MAX_DEFINITIONS_PER_BATCH], b"", b"")
            del definitions[:_MAX_DEFINITIONS_PER_BATCH]
        if not self._definitions.is_read_to(definitions_end):
            yield Batch(definitions, b"", b"")  # its writer was preempted; the rest can wait
            return
        while True:
            spans = self._spans.take(ctypes.sizeof(struct.span), spans_end, _MAX_PER_BATCH)
            samples = self._samples.take(ctypes.sizeof(struct.sample), samples_end, _MAX_PER_BATCH)
            size = ctypes.sizeof(struct.memory_event)
            memory = self._memory.take(size, memory_end, _MAX_PER_BATCH)
            if not (definitions or spans or samples or memory):
                return
            yield Batch(definitions, spans, samples, memory)
            definitions = []

    def batches_to_now(self) -> Iterator[Batch]:
        """Like `batches`, but wait a moment for a record whose writer was preempted, since it
        hides those that follow it."""
        rings = (self._spans, self._samples, self._memory, self._definitions)
        heads = [(ring, ring.head()) for ring in rings]
        for _ in range(_MAX_WAITS_FOR_WRITER):
            yield from self.batches()
            if all(ring.is_read_to(head) for ring, head in heads):
                return
            time.sleep(_WAIT_FOR_WRITER_S)

    def take_open_spans(self, pid: int, end_ns: int) -> bytes:
        """End what a process still has open, as span records. Its probes must be disarmed."""
        threads, records = self.maps.threads, []
        covered_ns: dict[int, int] = {}  # of a thread, by the key of its newest range
        for kernel_tid, thread in threads.items():
            if thread.pid != pid:
                continue
            threads.delete(kernel_tid)
            covered_ns[thread.range.key] = thread.covered_ns
            inside_ns = 0
            for entry in reversed(thread.open[: min(thread.open_count, const.MAX_DEPTH)]):
                span = entry.span
                span.children_ns += inside_ns
                inside_ns = span.children_ns
                if not span.flags & const.SPAN_HIDDEN:
                    span.end_ns, span.status = max(end_ns, span.start_ns), const.STATUS_OPEN
                    inside_ns = span.end_ns - span.start_ns
                    records.append(bytes(8) + bytes(span))
                    if span.id > thread.range.id:
                        covered_ns[thread.range.key] += inside_ns - span.children_ns
        return b"".join([*records, *self._take_open_ranges(pid, end_ns, covered_ns)])

    def _take_open_ranges(
        self, pid: int, end_ns: int, covered_ns: dict[int, int]
    ) -> Iterator[bytes]:
        """As `end_range` in ranges.h would end them."""
        ranges = self.maps.ranges
        for key, entry in ranges.items():
            if (span := entry.span).pid == pid:
                ranges.delete(key)
                span.end_ns, span.status = max(end_ns, span.start_ns), const.STATUS_OPEN
                until_ns = span.end_ns if entry.newer else covered_ns.get(key, 0)
                span.children_ns += max(until_ns - entry.mark_ns, 0)
                yield bytes(8) + bytes(span)

    def heartbeat(self) -> None:
        """Tell the supervisor that we are reading. If it is silent, it cannot hold the budget."""
        control, now = self.maps.control, time.monotonic_ns()
        if now - control.tracer_alive_ns > _SUPERVISOR_SILENCE_NS / 4:
            self._awake_since_ns = now  # we were away too, so give it time
        control.tracer_alive_ns = now
        heard_ns = control.supervisor_alive_ns
        if heard_ns and now - max(heard_ns, self._awake_since_ns) > _SUPERVISOR_SILENCE_NS:
            self._supervisor.kill()

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Around work that can take seconds, which the supervisor must not mistake for a stall."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(0.5):
                self.heartbeat()

        beating = threading.Thread(target=beat)
        beating.start()
        try:
            yield
        finally:
            done.set()
            beating.join()

    def is_held(self, kernel_pid: int) -> bool:
        member = self.maps.family.get(kernel_pid)
        return bool(member and member.held)

    def has_lost_events(self) -> bool:
        return bool(self.maps.control.counters[const.COUNTER_EVENTS_LOST])

    def release_unannounced(self) -> None:
        """With the ring of events full, a process may have been held without our knowing."""
        lost = self.maps.control.counters[const.COUNTER_EVENTS_LOST]
        if lost != self._events_lost:
            self._events_lost = lost
            family.release_all(self.maps)

    def release(self, kernel_pid: int) -> None:
        family.release(self.maps, kernel_pid)

    def release_all_but(self, pid: int) -> None:
        for kernel_pid, member in self.maps.family.items():
            if member.pid != pid:
                self.release(kernel_pid)

    def disown(self, kernel_pid: int) -> None:
        """Forget a member that has no slot, so that its children do not become members."""
        self.release(kernel_pid)
        family.disown(self.maps, kernel_pid, const.NO_SLOT)

    def forget_off_cpu(self) -> None:
        """These stacks would be taken for true by the next tracing of their threads, which cannot
        know them. A thread that sleeps unnoted is read from user space, so all may go."""
        for kernel_tid, _ in self.maps.off_cpu.items():
            self.maps.off_cpu.delete(kernel_tid)

    def is_member(self, kernel_pid: int) -> bool:
        return self.maps.family.get(kernel_pid) is not None

    def stop_recording(self) -> None:
        """From now on the probes record nothing and hold no process, though they are in."""
        self.maps.control.holding = 0
        self.maps.control.stopped = 1

    def stop(self) -> None:
        """Have the probes taken out. Recording ends at once; `close` waits for the rest."""
        self.stop_recording()
        self._channel.socket.shutdown(socket.SHUT_WR)

    def last_replies(self) -> Iterator[object]:
        with ignoring(_log, TracerError):
            yield from self.replies()

    def close(self) -> None:
        """When this returns, no probe is left."""
        self._channel.socket.close()
        try:
            self._supervisor.wait(_SUPERVISOR_SILENCE_NS / 1e9)
        except subprocess.TimeoutExpired:
            _log.debug("the supervisor did not exit", exc_info=True)
            self._supervisor.kill()
            self._supervisor.wait()
        if self._supervisor.returncode:
            family.release_all(self.maps)
            sweep_tracefs()
        self._filling.close()
        self.maps.close()
