"""The probes that one process has, and those that it could have. It decides nothing."""

import contextlib
import select
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tracer.capture.abi import const
from tracer.capture.messages import AddLibrary, Unit
from tracer.capture.supervisor.sampler import Sampler
from tracer.capture.supervisor.uprobes import Descriptors, Link, Route, Spot, close_all


@dataclass(frozen=True)
class UprobePrograms:
    on_site: int
    on_scout: int
    on_nothing: int
    on_tally: Callable[[], int]  # loaded when first needed


@dataclass
class _Library:
    description: AddLibrary
    fd: int
    links: dict[int, list[Link]] = field(default_factory=lambda: defaultdict(list))  # by tier
    linked: dict[int, set[Spot]] = field(default_factory=lambda: defaultdict(set))


def has_exited(pidfd: int) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))


def _felt(cpu_ns: int) -> int:
    """Writing breakpoints is our CPU time, but the process waits for its memory map and has its
    TLB flushed. That was measured as 0.3 to 0.45 of our time."""
    return cpu_ns // 2


class ProbeSet:
    """Methods that change probes return what that cost the process."""

    def __init__(
        self,
        route: Route,
        programs: UprobePrograms,
        pid: int,
        pidfd: int,
        on_failure: Callable[[str, OSError], None],
    ) -> None:
        self._route = route
        self._programs = programs
        self._pid = pid
        self._pidfd = pidfd
        self.sampler: Sampler | None = None
        self._on_failure = on_failure
        self._libraries: dict[int, _Library] = {}

    def add(self, description: AddLibrary, fd: int) -> None:
        self._libraries[description.cookie] = _Library(description, fd)

    def remove(self, cookie: int) -> int:
        library = self._libraries.pop(cookie, None)
        return _felt(close_all(_everything_of(library))) if library else 0

    def units(self, tier: int) -> list[Unit]:
        libraries = self._libraries.values()
        return [unit for each in libraries for unit in each.description.units if unit.tier == tier]

    def put_in(self, tier: int, wanted: Callable[[Unit], bool] = lambda _: True) -> int:
        began = time.thread_time_ns()
        if tier == const.TIER_PARKING and self.sampler:
            self.sampler.watch_switches(True)
        for library in list(self._libraries.values()):
            units = [u for u in library.description.units if u.tier == tier and wanted(u)]
            # Exits go first, so that no call is seen to begin whose end would be missed.
            spots = [spot for unit in units for spot in unit.exits]
            spots += [spot for unit in units for spot in unit.entries]
            self._attach(library, tier, self._programs.on_site, spots)
        return _felt(time.thread_time_ns() - began)

    def put_in_scouts(self, wanted: Callable[[Unit], bool]) -> int:
        began = time.thread_time_ns()
        for library in list(self._libraries.values()):
            units = [u for u in library.description.units if u.tier == const.TIER_CALLS]
            spots = [spot for unit in units if wanted(unit) for spot in unit.entries]
            self._attach(library, const.TIER_SCOUTS, self._programs.on_scout, spots)
        return _felt(time.thread_time_ns() - began)

    def replace_tallies(
        self, wanted: Callable[[Unit], bool], parity: int, switch: Callable[[], None]
    ) -> int:
        """Put the new ones in, `switch` the counting over to them, and take the old ones out."""
        began, old = time.thread_time_ns(), self._unlink(const.TIER_TALLIES)
        for library in list(self._libraries.values()):
            units = [u for u in library.description.units if u.tier == const.TIER_TALLIES]
            if spots := [spot for unit in units if wanted(unit) for spot in unit.entries]:
                program, mark = self._programs.on_tally(), parity << const.PARITY_SHIFT
                self._attach(library, const.TIER_TALLIES, program, spots, mark)
        switch()
        return _felt(time.thread_time_ns() - began + close_all(old))

    def take_out(self, tier: int) -> int:
        if tier == const.TIER_PARKING and self.sampler:
            self.sampler.watch_switches(False)
        return _felt(close_all(self._unlink(tier)))

    def sample_every(self, period_ns: int) -> int | None:
        """None if the kernel refuses, which leaves the period as it was."""
        began = time.thread_time_ns()
        if self.sampler is None or has_exited(self._pidfd):
            return None
        try:
            self.sampler.set_period(period_ns)
        except OSError:
            return None
        return _felt(time.thread_time_ns() - began)

    def _unlink(self, tier: int) -> list[Link]:
        links = []
        for library in self._libraries.values():
            links += library.links.pop(tier, [])
            library.linked.pop(tier, None)
        return links

    def sweep(self, pid: int, pidfd: int) -> None:
        """A forked child inherits the breakpoints, and traps on them until some link of theirs
        closes. Closing one makes the kernel remove them wherever no link wants them."""
        links = []
        for library in self._libraries.values():
            spots = sorted(set().union(*library.linked.values()))
            if spots and not has_exited(pidfd):
                with contextlib.suppress(OSError):
                    links.append(
                        self._route.attach(self._programs.on_nothing, library.fd, spots, 0, pid)
                    )
        close_all(links)

    def links(self) -> list[Link]:
        """Everything, for the caller to close."""
        libraries, self._libraries = self._libraries, {}
        links = [link for library in libraries.values() for link in _everything_of(library)]
        return [*links, *self.sampler.links()] if self.sampler else links

    def _attach(
        self, library: _Library, tier: int, program: int, spots: Iterable[Spot], mark: int = 0
    ) -> None:
        new = [spot for spot in dict.fromkeys(spots) if spot not in library.linked[tier]]
        # The kernel takes a pid, not a pidfd, so look on both sides that it is still the same.
        if not new or has_exited(self._pidfd):
            return
        try:
            cookie = (library.description.cookie + mark) % 2**64
            link = self._route.attach(program, library.fd, new, cookie, self._pid)
        except OSError as error:
            if not isinstance(error, ProcessLookupError) and not has_exited(self._pidfd):
                self._on_failure(library.description.name, error)
                self.remove(library.description.cookie)
            return
        if has_exited(self._pidfd):
            link.close()
            return
        library.links[tier].append(link)
        library.linked[tier].update(new)


def _everything_of(library: _Library) -> list[Link]:
    return [*(link for links in library.links.values() for link in links), Descriptors(library.fd)]
