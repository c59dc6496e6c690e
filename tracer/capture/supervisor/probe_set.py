"""The probes that one process has, and those that it could have. It decides nothing."""

import contextlib
import select
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tracer.capture.abi import const
from tracer.capture.messages import AddLibrary, ProbeGroup
from tracer.capture.supervisor.sampler import Sampler
from tracer.capture.supervisor.uprobes import AttachBackend, Descriptors, Link, ProbeSite, close_all

_CALLS, _DISCOVERY, _STEPS = const.TIER_CALLS, const.TIER_DISCOVERY, const.TIER_STEPS
_FRONT = const.TIERS  # not a tier: the markers' second copies, which steps.bpf.c explains


@dataclass(frozen=True)
class UprobePrograms:
    on_site: int
    on_discovery: int
    on_nothing: int
    on_count: Callable[[], int]  # these are loaded when first needed
    on_step: Callable[[], int]
    on_allocation: Callable[[], int]


@dataclass
class _Library:
    description: AddLibrary
    fd: int
    links: dict[int, list[Link]] = field(default_factory=lambda: defaultdict(list))  # by tier
    linked: dict[int, set[ProbeSite]] = field(default_factory=lambda: defaultdict(set))
    markers: dict[ProbeSite, Link] = field(default_factory=dict)

    def groups(self, tier: int) -> Sequence[ProbeGroup]:
        return self.description.groups.by_tier.get(tier, ())


def has_exited(pidfd: int) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))


class ProbeSet:
    """Methods that change probes return what that cost the process."""

    def __init__(
        self,
        backend: AttachBackend,
        programs: UprobePrograms,
        pid: int,
        pidfd: int,
        on_failure: Callable[[str, OSError], None],
        on_disturbance: Callable[[bool], None],
    ) -> None:
        """`on_disturbance` hears when the probes on calls begin to slow the process, and end."""
        self._on_disturbance = on_disturbance
        self._is_disturbed = False
        self._changing_ns = 0  # of our CPU time in the kernel, and not yet reported
        self.marked: frozenset[int] = frozenset()  # functions; `put_in` gives them step markers
        self._backend = backend
        self._programs = programs
        self._pid = pid
        self._pidfd = pidfd
        self.sampler: Sampler | None = None
        self._on_failure = on_failure
        self._libraries: dict[int, _Library] = {}

    def add(self, description: AddLibrary, fd: int) -> None:
        self._libraries[description.cookie] = _Library(description, fd)

    def remove(self, cookie: int) -> None:
        if library := self._libraries.pop(cookie, None):
            self._close(_everything_of(library))

    def groups(self, tier: int) -> list[ProbeGroup]:
        return [group for each in self._libraries.values() for group in each.groups(tier)]

    def put_in(self, tier: int, wanted: Callable[[ProbeGroup], bool] = lambda _: True) -> int:
        if tier == _STEPS:
            self._put_in_markers()
            return self._take_cost()
        self._switch_events(tier, True)
        for library in list(self._libraries.values()):
            groups = list(filter(wanted, library.groups(tier)))
            if sites := [site for group in groups if group.is_allocator for site in group.entries]:
                self._attach(library, tier, self._programs.on_allocation(), sites)
            # Exits go first, so that no call is seen to begin whose end would be missed.
            sites = [site for group in groups for site in group.exits]
            sites += [site for group in groups for site in group.entries]
            linked = len(library.linked[tier])
            self._attach(library, tier, self._programs.on_site, sites)
            if tier == _CALLS and len(library.linked[tier]) > linked:
                self._put_in_front(library)
        return self._take_cost()

    def _put_in_markers(self) -> None:
        """Those that stay keep their links, so that no mark of theirs is missed."""
        for library in list(self._libraries.values()):
            wanted = {
                site
                for group in library.description.groups
                if group.is_marker or group.function in self.marked
                for site in group.entries
            }
            if wanted == library.markers.keys():
                continue
            # A new marker is in front by itself, and a copy behind it would mark a second time.
            self._close(_unlink_from(library, _FRONT))
            self._close(library.markers.pop(site) for site in library.markers.keys() - wanted)
            for site in wanted - library.markers.keys():
                self._attach(library, _STEPS, self._programs.on_step(), [site])
                if links := _unlink_from(library, _STEPS):
                    library.markers[site] = links[0]
            self._put_in_front(library)

    def _put_in_front(self, library: _Library) -> None:
        sites = library.markers.keys() & library.linked[_CALLS]
        if sites and library.description.cookie in self._libraries:
            self._close(_unlink_from(library, _FRONT))
            self._attach(library, _FRONT, self._programs.on_step(), sites, 1 << const.PARITY_SHIFT)

    def put_in_discovery(self, wanted: Callable[[ProbeGroup], bool]) -> int:
        self._attach_discovery(wanted)
        self._end_change()
        return self._take_cost()

    def replace_discovery(self, wanted: Callable[[ProbeGroup], bool]) -> int:
        """The new ones go in first. So no first call is missed, and the kernel rewrites only the
        pages of those that go."""
        old = self._unlink(_DISCOVERY)
        self._attach_discovery(wanted)
        self._close(old)
        self._end_change()
        return self._take_cost()

    def _attach_discovery(self, wanted: Callable[[ProbeGroup], bool]) -> None:
        for library in list(self._libraries.values()):
            groups = filter(wanted, library.groups(_CALLS))
            sites = [site for group in groups for site in group.entries]
            self._attach(library, _DISCOVERY, self._programs.on_discovery, sites)

    def replace_call_counters(
        self, wanted: Callable[[ProbeGroup], bool], parity: int, switch: Callable[[], None]
    ) -> int:
        """Put the new ones in, `switch` the counting over to them, and take the old ones out."""
        old = self._unlink(const.TIER_CALL_COUNTERS)
        for library in list(self._libraries.values()):
            groups = filter(wanted, library.groups(const.TIER_CALL_COUNTERS))
            if sites := [site for group in groups for site in group.entries]:
                program, mark = self._programs.on_count(), parity << const.PARITY_SHIFT
                self._attach(library, const.TIER_CALL_COUNTERS, program, sites, mark)
        switch()
        self._close(old)
        return self._take_cost()

    def take_out(self, tier: int) -> int:
        self._switch_events(tier, False)
        links = self._unlink(tier)
        if tier in (_CALLS, _STEPS):
            links += self._unlink(_FRONT)
        if tier == _STEPS:
            for library in self._libraries.values():
                links += library.markers.values()
                library.markers.clear()
        self._disturb(bool(links) and tier in (_CALLS, _DISCOVERY))
        self._close(links)
        self._end_change()
        return self._take_cost()

    def _switch_events(self, tier: int, enabled: bool) -> None:
        """For the tiers that are perf events and not probes."""
        if self.sampler is None or (enabled and has_exited(self._pidfd)):
            return
        if tier == const.TIER_OFF_CPU:
            self.sampler.watch_switches(enabled)
        elif tier == const.TIER_FAULTS:
            self.sampler.watch_faults(enabled)
        elif tier == const.TIER_CLOCKS:
            began = time.thread_time_ns()
            self.sampler.run_clocks(enabled)
            self._changing_ns += time.thread_time_ns() - began

    def _close(self, links: Iterable[Link]) -> None:
        self._changing_ns += close_all(links)

    def _take_cost(self) -> int:
        """Writing breakpoints is our CPU time, but the process waits for its memory map and has its
        TLB flushed. That was measured as 0.3 to 0.45 of our time."""
        cost, self._changing_ns = self._changing_ns // 2, 0
        return cost

    def _disturb(self, begins: bool) -> None:
        if begins and not self._is_disturbed:
            self._is_disturbed = True
            self._on_disturbance(True)

    def _end_change(self) -> None:
        if not any(library.linked[_CALLS] for library in self._libraries.values()):
            self.end_disturbance()

    def end_disturbance(self) -> None:
        """Say that the probes which are in cost too little to matter."""
        if self._is_disturbed:
            self._is_disturbed = False
            self._on_disturbance(False)

    def sample_every(self, period_ns: int) -> int | None:
        """None if the kernel refuses, which leaves the period as it was."""
        began = time.thread_time_ns()
        if self.sampler is None or has_exited(self._pidfd):
            return None
        try:
            self.sampler.set_period(period_ns)
        except OSError:
            return None
        self._changing_ns += time.thread_time_ns() - began
        return self._take_cost()

    def _unlink(self, tier: int) -> list[Link]:
        return [link for each in self._libraries.values() for link in _unlink_from(each, tier)]

    def sweep(self) -> None:
        """A forked child inherits the breakpoints, and traps on them until some link of theirs
        closes. Closing one makes the kernel remove them wherever no link wants them, so one sweep
        serves all the children."""
        links, program = [], self._programs.on_nothing
        for library in self._libraries.values():
            sites = sorted(set(library.markers).union(*library.linked.values()))
            if sites and not has_exited(self._pidfd):
                with contextlib.suppress(OSError):
                    links.append(self._backend.attach(program, library.fd, sites, 0, self._pid))
        close_all(links)

    def links(self) -> list[Link]:
        """Everything, for the caller to close."""
        libraries, self._libraries = self._libraries, {}
        links = [link for library in libraries.values() for link in _everything_of(library)]
        return [*links, *self.sampler.links()] if self.sampler else links

    def _attach(
        self, library: _Library, tier: int, program: int, sites: Iterable[ProbeSite], mark: int = 0
    ) -> None:
        new = [site for site in dict.fromkeys(sites) if site not in library.linked[tier]]
        # The kernel takes a pid, not a pidfd, so look on both sides that it is still the same.
        if not new or has_exited(self._pidfd):
            return
        self._disturb(tier in (_CALLS, _DISCOVERY))
        began = time.thread_time_ns()
        try:
            cookie = (library.description.cookie + mark) % 2**64
            link = self._backend.attach(program, library.fd, new, cookie, self._pid)
        except OSError as error:
            if not isinstance(error, ProcessLookupError) and not has_exited(self._pidfd):
                self._on_failure(library.description.name, error)
                self.remove(library.description.cookie)
            return
        self._changing_ns += time.thread_time_ns() - began
        if has_exited(self._pidfd):
            link.close()
            return
        library.links[tier].append(link)
        library.linked[tier].update(new)


def _everything_of(library: _Library) -> list[Link]:
    links = [link for links in library.links.values() for link in links]
    return [*links, *library.markers.values(), Descriptors(library.fd)]


def _unlink_from(library: _Library, tier: int) -> list[Link]:
    library.linked.pop(tier, None)
    return library.links.pop(tier, [])
