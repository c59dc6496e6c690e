"""The processes of a session, as they come, call exec and go."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracer.capture import messages
from tracer.capture.abi import const
from tracer.capture.kernel import Kernel
from tracer.errors import TracerError
from tracer.session.catalog import Catalog
from tracer.session.followed import Followed
from tracer.store.manifest import Manifest, ProcessInfo
from tracer.target.process import Process
from tracer.target.rank import membership

# Most forks are followed by an exec at once, which would undo the work of probing them.
_FORK_GRACE_NS = 15 * 10**6


def _overlooks(process: Process) -> int:
    """Whether its children may be held: these programs are known not to wait for stops."""
    program = (process.read_link("exe") or b"").rpartition(b"/")[2]
    if re.fullmatch(rb"python[\d.]*|timeout|make|xargs|uv", program):
        return int(const.OVERLOOKS_ALL_STOPS)
    is_shell = program in (b"sh", b"dash", b"bash")
    return int(const.OVERLOOKS_STOPS_IN_GROUP if is_shell else const.OVERLOOKS_NO_STOP)


class Roster:
    def __init__(
        self,
        kernel: Kernel,
        catalog: Catalog,
        manifest: Manifest,
        follow_children: bool,
        note: Callable[[str], None],
        wind_up: Callable[[Followed, int], None],
    ) -> None:
        """`wind_up` gets a process and its end, while its records can still be decoded."""
        self._kernel = kernel
        self._catalog = catalog
        self._manifest = manifest
        self._follow_children = follow_children
        self._note = note
        self._wind_up = wind_up
        self._free_slots = list(reversed(range(const.MAX_PROCESSES)))
        self._forks: dict[int, Any] = {}
        self.by_pid: dict[int, Followed] = {}

    def __iter__(self) -> Iterator[Followed]:
        return iter(list(self.by_pid.values()))

    def add_with_children(self, process: Process) -> None:
        """They are watched and planned, but not probed before `apply`."""
        waiting = [process]
        while waiting:
            process = waiting.pop()
            if process.pid in self.by_pid:
                process.close()
            elif followed := self._add(process, time.monotonic_ns()):
                followed.scan()
                for pid in process.children() if self._follow_children else []:
                    if pid != os.getpid():
                        with contextlib.suppress(TracerError):
                            waiting.append(Process(pid))

    def next_due_ns(self) -> int | None:
        return min((event.time_ns + _FORK_GRACE_NS for event in self._forks.values()), default=None)

    def handle_events(self, events: Sequence[Any]) -> None:
        for event in events:
            if event.type == const.EVENT_FORK:
                self._forks[event.pid] = event
            elif event.type == const.EVENT_EXEC:
                self._on_exec(event)
            elif event.type == const.EVENT_LOAD:
                self._on_load(event)
        for event in list(self._forks.values()):
            if time.monotonic_ns() >= event.time_ns + _FORK_GRACE_NS:
                self._on_fork(self._forks.pop(event.pid))

    def handle_reply(self, reply: object) -> None:
        by_slot = {followed.slot: followed for followed in self}
        match reply:
            case messages.Applied(slot=slot, time_ns=time_ns) if slot in by_slot:
                by_slot[slot].applied(time_ns)
            case messages.Switched(slot=slot) if slot in by_slot:
                by_slot[slot].switched(reply, self._manifest.counters)
            case messages.Unwatched(slot=slot):
                self._free_slots.insert(0, slot)
            case messages.Note(text=text):
                self._note(text)

    def retire(self, followed: Followed, end_ns: int) -> None:
        followed.info.exited = not followed.process.alive()
        self._wind_up(followed, end_ns)
        self._kernel.send(messages.Unwatch(followed.slot))
        del self.by_pid[followed.process.pid]
        followed.view.close()
        followed.process.close()

    def _on_fork(self, event: Any) -> None:
        parent = self.by_pid.get(event.parent)
        if (known := self.by_pid.get(event.pid)) and known.process.alive():
            return
        if (process := self._open(event)) is None:
            return
        if parent and not (self._follow_children and self._free_slots):
            self._kernel.send(messages.Sweep(parent.slot, event.pid), [process.pidfd])
        if not self._follow_children:
            process.close()
        elif followed := self._add(process, event.time_ns):
            followed.scan()
            # It has the parent's breakpoints already. Only links of its own can take them out.
            followed.apply(idle=bool(parent and parent.shared.is_complete))

    def _on_exec(self, event: Any) -> None:
        fork = self._forks.pop(event.pid, None)
        info = None
        if before := self.by_pid.get(event.pid):
            info = before.info if before.process.alive() else None
            self.retire(before, event.time_ns)
        is_ours = before or self._follow_children or (fork and fork.parent == os.getpid())
        process = self._open(event) if is_ours else None
        if process is None or (followed := self._add(process, event.time_ns, info)) is None:
            self._kernel.release(event.kernel_pid)
            return
        if is_held := self._kernel.is_held(event.kernel_pid):
            followed.held_as = event.kernel_pid
            followed.coverage.report("warden", None, event.time_ns)  # it waits, so none is missed
        followed.scan()
        followed.apply(idle=is_held)

    def _on_load(self, event: Any) -> None:
        if (followed := self.by_pid.get(event.pid)) is None:
            self._kernel.release(event.kernel_pid)
            return
        if is_held := self._kernel.is_held(event.kernel_pid):
            followed.held_as = event.kernel_pid
        if followed.scan(thoroughly=True):
            followed.apply(idle=is_held)
        followed.release_if_ready()

    def _open(self, event: Any) -> Process | None:
        """None if it has exited. The kernel drops a member then, so a reused pid shows."""
        try:
            process = Process(event.pid)
        except TracerError:
            return None
        if self._follow_children:
            is_same = self._kernel.is_member(event.kernel_pid)
        else:
            is_same = (
                self._kernel.is_member(event.kernel_pid) or process.parent_pid() == event.parent
            )
        if not is_same:
            process.close()
        return process if is_same else None

    def _add(
        self, process: Process, since_ns: int, info: ProcessInfo | None = None
    ) -> Followed | None:
        if earlier := self.by_pid.get(process.pid):
            self.retire(earlier, since_ns)
        if not self._free_slots:
            self._kernel.maps.control.counters[const.COUNTER_CHILDREN_UNTRACKED] += 1
            self._note(f"No more than {const.MAX_PROCESSES} processes are traced at once.")
            process.close()
            return None
        started_ns = since_ns + self._manifest.clock_offset_ns
        info = info or ProcessInfo(
            process.pid, "", [], started_ns, started_ns, process.parent_pid()
        )
        info.name, info.command = process.name(), [word[:500] for word in process.command()[:50]]
        info.rank, info.world_size = membership(process)
        slot = self._free_slots.pop()
        followed = Followed(process, info, slot, since_ns, self._kernel, self._catalog, self._note)
        self.by_pid[process.pid] = followed
        watch = messages.Watch(slot, process.pid, self._follow_children, _overlooks(process))
        self._kernel.send(watch, [process.pidfd])
        return followed
