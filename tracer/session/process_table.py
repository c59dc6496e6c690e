"""The processes of a session, as they come, call exec and go.

The kernel makes a member of each child of a member, and announces forks and execs. A fork gives us
a process to follow. An exec ends the old program's `Tracee` and begins another.
"""

import logging
import os
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator

from tracer.capture import messages
from tracer.capture.abi import const, struct
from tracer.capture.client import BpfClient
from tracer.correlate.coverage import Gap
from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.masking.text import mask_text
from tracer.session.access_policy import AccessPolicy, Refused
from tracer.session.catalog import Catalog
from tracer.session.idle_forks import IdleForks
from tracer.session.settings import as_ratio
from tracer.session.slots import Slots
from tracer.session.tracee import Tracee
from tracer.store.manifest import Manifest, ProcessInfo
from tracer.target.process import Process

_log = logging.getLogger(__name__)

# Most forks are followed by an exec at once, which would undo the work of probing them.
_FORK_GRACE_NS = 15 * 10**6
_REMEMBERED_NS = 5 * 10**9
_MAX_SCANS = 3
_FEW_IDLE = 8  # without a budget, so many idle forks are probed all the same
_SWEEP_DELAY_NS = 200 * 10**6  # forks come in bursts, and one sweep serves them all
_LATE_NS = 10**9  # a program that ends sooner has loaded no framework


def _is_alive(pid: int) -> bool:
    with ignoring(_log, OSError):
        return bool(os.readlink(f"/proc/{pid}/exe"))
    return False


def _overlooks(process: Process) -> int:
    """Whether its children may be held: these programs are known not to wait for stops."""
    program = (process.read_link("exe") or b"").rpartition(b"/")[2]
    if re.fullmatch(rb"python[\d.]*|timeout|make|xargs|uv", program):
        return const.OVERLOOKS_ALL_STOPS
    is_shell = program in (b"sh", b"dash", b"bash")
    return const.OVERLOOKS_STOPS_IN_GROUP if is_shell else const.OVERLOOKS_NO_STOP


class ProcessTable:
    """The tracees of one session, by pid."""

    def __init__(
        self,
        bpf: BpfClient,
        slots: "Slots[ProcessTable]",
        table_of: Callable[[int], "ProcessTable | None"],
        catalog: Catalog,
        policy: AccessPolicy,
        manifest: Manifest,
        follow_children: bool,
        wind_up: Callable[[Tracee, int], None],
        record_missed: Callable[[ProcessInfo, Gap], None],
        spares_idle: bool,
    ) -> None:
        """`table_of` finds a process among all sessions. `wind_up` gets a process and its end,
        while its records can still be decoded. `record_missed` gets a child that ended unseen.
        With `spares_idle`, a fork has no probes until it works."""
        self._bpf = bpf
        self._slots = slots
        self._table_of = table_of
        self._catalog = catalog
        self._policy = policy
        self._manifest = manifest
        self._follow_children = follow_children
        self._note = catalog.note
        self._wind_up = wind_up
        self._record_missed = record_missed
        self._spares_idle = spares_idle
        self._idle = IdleForks()
        self._sweeps_ns: dict[int, int] = {}  # when each is due, by the parent's pid
        self._forks: dict[int, struct.event] = {}  # events whose grace has not run out, by pid
        self._left_ns: dict[int, int] = {}  # by pid: the forks of these may yet be announced
        self.has_launched = False  # the tracer's own child is then one of these
        self.by_pid: dict[int, Tracee] = {}
        self.shortfalls: Counter[str] = Counter()  # beside those of the processes in `by_pid`

    def __iter__(self) -> Iterator[Tracee]:
        return iter(list(self.by_pid.values()))

    @property
    def is_empty(self) -> bool:
        return not (self.by_pid or self._forks)

    def has(self, pid: int) -> bool:
        return pid in self.by_pid or (self._follow_children and pid in self._forks)

    def had(self, pid: int) -> bool:
        """Whether what the kernel still announces of this process is for this table."""
        is_launcher = self.has_launched and pid == os.getpid()
        return is_launcher or pid in self._left_ns or pid in self._forks

    @property
    def is_planning(self) -> bool:
        return any(tracee.is_planning for tracee in self)

    def add_with_children(self, process: Process, await_plans: Callable[[], None]) -> None:
        """They are watched and planned, but neither probed nor sampled before `apply`."""
        family = self._add_family(process)
        forks: dict[Tracee, Tracee] = {}  # and their parents, which come before them
        for tracee in family:
            parent = self.by_pid.get(tracee.info.parent or 0)
            if tracee is not family[0] and parent and tracee.process.is_fork_of(parent.process):
                forks[tracee] = parent
                self._idle.watch(tracee.process.pid, tracee.process.cpu_ns, time.monotonic_ns())
        for tracee in family:
            if tracee not in forks:
                tracee.scan()
        await_plans()
        # That has taken long enough to tell which of the forks are at work.
        for tracee in forks:
            if self._idle.meters[tracee.process.pid].has_run:
                self._idle.forget(tracee.process.pid)
        for tracee, parent in forks.items():
            tracee.inherit(parent)
            if self._should_rest(tracee):
                tracee.rest(parent)
            else:
                tracee.scan()
        await_plans()
        self._update_ranks()

    def _add_family(self, process: Process) -> list[Tracee]:
        """Parents come before their children."""
        family, waiting = [], deque([process])
        try:
            while waiting:
                process = waiting.popleft()
                if tracee := self._add(process, time.monotonic_ns(), samples_at_once=False):
                    family.append(tracee)
                    pids = process.children() if self._follow_children else []
                    waiting += filter(None, map(self._open, pids))
        finally:
            for process in waiting:
                process.close()
        return family

    def _should_rest(self, fork: Tracee) -> bool:
        if not self._spares_idle or fork.process.pid not in self._idle.meters:
            return False
        return not self._wants_every_call or len(self._idle.meters) > _FEW_IDLE

    @property
    def _wants_every_call(self) -> bool:
        return self._manifest.budget_percent is None

    def scan(self) -> None:
        for tracee in self:
            for _ in range(_MAX_SCANS):  # planning takes time, in which more may be loaded
                if tracee.is_idle or not tracee.scan():
                    break
                tracee.apply(idle=False)
        self._update_ranks()

    def _update_ranks(self) -> None:
        """Looking for a rank is costly, and many idle forks are a pool of helpers."""
        idle = Counter(tracee.info.parent for tracee in self if tracee.is_idle)
        for tracee in self:
            self._update_rank(tracee, not tracee.is_idle or idle[tracee.info.parent] <= _FEW_IDLE)

    def forget_departed(self, handled_ns: int) -> None:
        """Call it when the events up to `handled_ns` have been handled."""
        long_ago_ns = handled_ns - _REMEMBERED_NS
        self._left_ns = {pid: ns for pid, ns in self._left_ns.items() if ns > long_ago_ns}

    def handle_event(self, event: struct.event) -> None:
        if event.type == const.EVENT_FORK:
            self._forks[event.pid] = event
        elif event.type == const.EVENT_EXEC:
            self._on_exec(event)
        elif event.type == const.EVENT_LOAD:
            self._on_load(event)

    def next_due_ns(self) -> int | None:
        forks_ns = (event.time_ns + _FORK_GRACE_NS for event in self._forks.values())
        due = (*forks_ns, *self._sweeps_ns.values(), self._idle.due_ns(self._wants_every_call))
        return min(filter(None, due), default=None)

    def follow_due_forks(self) -> None:
        for event in list(self._forks.values()):
            if (now := time.monotonic_ns()) >= event.time_ns + _FORK_GRACE_NS:
                del self._forks[event.pid]
                self._left_ns[event.pid] = now
                self._on_fork(event)
        now = time.monotonic_ns()
        for pid in [pid for pid, due_ns in self._sweeps_ns.items() if due_ns <= now]:
            del self._sweeps_ns[pid]
            self._bpf.send(messages.Sweep(self.by_pid[pid].slot, now))
        for pid in self._idle.take_workers(now):
            if self.by_pid[pid].is_idle:
                self.by_pid[pid].wake(now)

    def handle_reply(self, reply: messages.AboutProcess) -> None:
        if (tracee := next((each for each in self if each.slot == reply.slot), None)) is None:
            return
        match reply:
            case messages.Applied(time_ns=time_ns):
                tracee.applied(time_ns)
            case messages.Switched():
                tracee.switched(reply, self._manifest.counters)
            case messages.Disturbed():
                tracee.disturbed(reply)
            case messages.Noted(note=note):
                self._note(note)
            case messages.Refused():
                self._expel(tracee)
            case messages.Fault(error=error):
                raise error

    def retire_exited(self, readable: Collection[int], now: int) -> None:
        for tracee in self:
            if tracee.process.pidfd in readable:
                self.retire(tracee, now)

    def retire(self, tracee: Tracee, end_ns: int, *, disown: bool = False) -> None:
        """With `disown`, it may live on, and is no concern of ours from now."""
        pid, tracee.info.exited = tracee.process.pid, not tracee.process.alive()
        if disown:
            tracee.shared.kernel_pid = tracee.shared.task = 0  # its probes record no more
        elif self._wants_every_call and tracee.info.exited:
            tracee.doubt_last_moments(end_ns)
        try:
            self._wind_up(tracee, end_ns)
            if tracee.view.probed_group:  # its last records have told its rank
                self._update_rank(tracee)
        finally:
            self._idle.forget(pid)
            self._sweeps_ns.pop(pid, None)  # closing its links clears its children too
            self._bpf.send(messages.Unwatch(tracee.slot, disown))
            self.shortfalls += tracee.shortfalls
            del self.by_pid[pid]
            if not disown:
                self._left_ns[pid] = time.monotonic_ns()
            tracee.view.close()
            tracee.process.close()

    def expel_refused(self) -> None:
        for tracee in self:
            if self._policy.objection(tracee.process):
                self._expel(tracee)

    def _update_rank(self, tracee: Tracee, looks: bool = True) -> None:
        parent = self.by_pid.get(tracee.info.parent or 0)
        tracee.rank.update(parent.rank if parent else None, self._manifest.clock_offset_ns, looks)

    def _expel(self, tracee: Tracee) -> None:
        if objection := self._policy.objection(tracee.process):  # or else it is just exiting
            self._note(notes.ProcessExpelled(tracee.process.pid, objection))
        self.retire(tracee, time.monotonic_ns(), disown=True)

    def _on_fork(self, event: struct.event) -> None:
        if (known := self.by_pid.get(event.pid)) and known.process.alive():
            return
        parent = self.by_pid.get(event.parent)
        if self._follow_children and (tracee := self._follow(event)):
            self._start_fork(tracee, parent)
        elif self._follow_children and not _is_alive(event.pid):
            self._record_unseen(event, parent, parent.info.name if parent else "")
        elif parent:  # the child would go on trapping on the breakpoints that it inherited
            self._bpf.send(messages.Sweep(parent.slot, event.time_ns + _FORK_GRACE_NS))

    def _start_fork(self, tracee: Tracee, parent: Tracee | None) -> None:
        if parent and tracee.process.is_fork_of(parent.process):
            tracee.inherit(parent)
            self._idle.watch(tracee.process.pid, tracee.process.cpu_ns, now := time.monotonic_ns())
            if self._should_rest(tracee):
                tracee.rest(parent)
                self._sweeps_ns.setdefault(parent.process.pid, now + _SWEEP_DELAY_NS)
        if not tracee.is_idle:
            tracee.scan()
        # It has the parent's breakpoints already. Only a sweep or links of its own take them out.
        tracee.apply(idle=bool(parent and parent.shared.is_complete))

    def _on_exec(self, event: struct.event) -> None:
        fork = self._forks.pop(event.pid, None)
        self._left_ns[event.pid] = time.monotonic_ns()
        info = None
        if before := self.by_pid.get(event.pid):
            info = before.info if before.process.alive() else None
            self.retire(before, event.time_ns)
        was_launched = fork and fork.parent == os.getpid()
        if not (before or was_launched or self._follow_children):
            self._bpf.release(event.kernel_pid)
        elif tracee := self._follow(event, info):
            if is_held := self._note_if_held(tracee, event):
                tracee.coverage.report("supervisor", None, event.time_ns)  # so no call is missed
                tracee.always_coverage.report("supervisor", None, event.time_ns)
            tracee.scan()
            tracee.apply(idle=is_held)
        elif fork and time.monotonic_ns() - event.time_ns > _LATE_NS and not _is_alive(event.pid):
            self._record_unseen(event, self.by_pid.get(fork.parent), "")

    def _on_load(self, event: struct.event) -> None:
        if (tracee := self.by_pid.get(event.pid)) is None:
            self._bpf.release(event.kernel_pid)
            return
        is_held = self._note_if_held(tracee, event)
        if tracee.scan(thoroughly=True):
            tracee.apply(idle=is_held)
        tracee.release_if_ready()

    def _note_if_held(self, tracee: Tracee, event: struct.event) -> bool:
        if is_held := self._bpf.is_held(event.kernel_pid):
            tracee.held_as = event.kernel_pid
        return is_held

    def _follow(self, event: struct.event, info: ProcessInfo | None = None) -> Tracee | None:
        """The member that the event names. If it cannot be followed, it ceases to be one."""
        process = self._open(event.pid)
        # The kernel drops a member as it exits, so a reused pid shows.
        if process and not self._bpf.is_member(event.kernel_pid):
            process.close()
            return None
        tracee = self._add(process, event.time_ns, info) if process else None
        if tracee is None and self._table_of(event.pid) is None:
            self._bpf.disown(event.kernel_pid)
        return tracee

    def _record_unseen(self, event: struct.event, parent: Tracee | None, name: str) -> None:
        """A child that ended before we came to it may have made calls, so its life is a gap."""
        if parent and parent.functions:
            now, offset_ns = time.monotonic_ns(), self._manifest.clock_offset_ns
            life = (event.time_ns + offset_ns, now + offset_ns)
            info = ProcessInfo(event.pid, name, [], *life, parent.process.pid, exited=True)
            self._record_missed(info, Gap(event.time_ns, now, "attaching"))

    def _open(self, pid: int) -> Process | None:
        try:
            return self._policy.open(pid) if pid != os.getpid() else None
        except Refused as error:
            self._note(notes.ProcessRefused(error.cause))
        except TracerError:
            _log.debug("process %d cannot be opened; it has probably exited", pid, exc_info=True)
        return None

    def _add(
        self,
        process: Process,
        since_ns: int,
        info: ProcessInfo | None = None,
        samples_at_once: bool = True,
    ) -> Tracee | None:
        """Closes `process` unless it is added."""
        earlier = self.by_pid.get(process.pid)
        if earlier and not earlier.process.alive():
            self.retire(earlier, since_ns)
        if (slot := self._slot_for(process.pid)) is None:
            process.close()
            return None
        started_ns = since_ns + self._manifest.clock_offset_ns
        info = info or ProcessInfo(
            process.pid, "", [], started_ns, started_ns, process.parent_pid()
        )
        info.name = mask_text(process.name())
        info.command = [word[:500] for word in process.masked_command()[:50]]
        tracee = Tracee(process, info, slot, since_ns, self._bpf, self._catalog, self._note)
        self.by_pid[process.pid] = tracee
        self._update_rank(tracee)
        watch = messages.Watch(
            slot,
            process.pid,
            self._follow_children,
            _overlooks(process),
            as_ratio(self._manifest.budget_percent),
            samples_at_once,
            self._policy.required_owner(process),
            job=id(self),
        )
        self._bpf.send(watch, [process.pidfd])
        return tracee

    def _slot_for(self, pid: int) -> int | None:
        if pid in self.by_pid:
            return None
        if (other := self._table_of(pid)) and other is not self:
            self._note(notes.ProcessTaken(pid))
            return None
        if (slot := self._slots.take(self, self._policy.uid)) is None:
            self.shortfalls["children_untracked"] += 1
            self._note(notes.TooManyProcesses())
        return slot
