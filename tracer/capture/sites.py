"""Give a file's plan to the kernel: number its functions and readers, and fill the site table."""

import functools
import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from tracer.arch import machine
from tracer.binary.elf.file import ElfFile
from tracer.capture.abi import const, struct
from tracer.capture.maps import MAX_SITES, Maps
from tracer.capture.messages import PackedGroups, ProbeGroup
from tracer.capture.supervisor.uprobes import ProbeSite
from tracer.model.errors import TracerError
from tracer.plan import FilePlan, PlannedSite
from tracer.spec import (
    Allocator,
    Annotation,
    Call,
    CallCounter,
    Hook,
    Interval,
    Moment,
    Probe,
    Reader,
    Scope,
)
from tracer.target.process import Process

_OPERATOR = "an operator"
_FILES = 1 << const.PARITY_SHIFT - const.FILE_SHIFT


@dataclass(frozen=True)
class InstalledFile:
    """A file whose plan is in the kernel's tables."""

    number: int
    serial: int  # unlike `number`, never reused
    numbers: range  # of its functions
    groups: PackedGroups
    code: Sequence[tuple[int, bytes]]  # each site's address in the file, and its instruction
    functions: int  # that give spans or counts
    scope: Scope | None

    def cookie(self, slot: int, bias: int) -> int:
        place = (slot << const.SLOT_SHIFT) + (self.number << const.FILE_SHIFT)
        return (place - bias) % 2**64

    def differs_in(self, process: Process, bias: int) -> bool:
        """Whether something has patched the code that the process really runs. Another tracer's
        breakpoints are no difference, and neither is memory that went with its process."""
        found = process.read_many([(bias + address, len(code)) for address, code in self.code])
        return any(
            actual not in (None, code, machine.BREAKPOINT + code[len(machine.BREAKPOINT) :])
            for actual, (_, code) in zip(found, self.code, strict=True)
        )


@functools.cache
def _named(prefix: str, name: str) -> int:
    value: int = getattr(const, f"{prefix}_{name.upper()}")
    return value


class SiteTable:
    """The kernel's table of probe sites, and the numbers of the functions and readers in it."""

    def __init__(self, maps: Maps, max_functions: int) -> None:
        self._maps = maps
        self._max_functions = max_functions
        self._free_files = deque(range(1, _FILES))
        self._serials = itertools.count()
        self._sites = 0
        self._readers: dict[Reader, int] = {(): 0}
        self._words: dict[str | None, int] = {None: 0, _OPERATOR: const.COVERS_OPERATOR}
        self._numbers: dict[Probe | None, int] = {None: 0}
        self.probes: list[Probe | None] = [None]  # by function number

    def install(self, plan: FilePlan, elf: ElfFile) -> InstalledFile:
        self._check_room(plan, elf)
        number, first = self._free_files.popleft(), len(self.probes)
        self._sites += len(plan.sites)
        for planned in plan.probes:
            self._numbers[planned.probe] = len(self.probes)
            self.probes.append(planned.probe)
        first_key = number << const.FILE_SHIFT
        self._maps.sites.put_many(
            {first_key + address: self._encode(site, plan) for address, site in plan.sites.items()}
        )
        sites = {address: _probe_site(site, elf) for address, site in plan.sites.items()}
        groups = [
            ProbeGroup(
                self._numbers[planned.probe] % const.MAX_FUNCTIONS,
                _named("TIER", planned.tier),
                tuple(sites[site.address] for site in planned.entries),
                tuple(sites[site.address] for site in planned.exits),
                supporting=isinstance(planned.probe, Hook | Allocator),
                is_marker=planned.is_marker,
                is_allocator=isinstance(planned.probe, Allocator),
            )
            for planned in plan.probes
            if planned.entries
        ]
        code = [(site.address, site.code) for site in plan.sites.values()]
        functions = sum(
            p.tier in ("calls", "call_counters")
            and isinstance(p.probe, Call | Interval | CallCounter)
            and bool(p.entries)
            for p in plan.probes
        )
        numbers = range(first, len(self.probes))
        return InstalledFile(
            number, next(self._serials), numbers, PackedGroups(groups), code, functions, plan.scope
        )

    def uninstall(self, file: InstalledFile) -> None:
        """No process may have its probes any more."""
        for address, _ in file.code:
            self._maps.sites.delete((file.number << const.FILE_SHIFT) + address)
        for number in file.numbers:
            if self._numbers.get(self.probes[number]) == number:
                del self._numbers[self.probes[number]]
            self.probes[number] = None
        self._sites -= len(file.code)
        self._free_files.append(file.number)

    def _check_room(self, plan: FilePlan, elf: ElfFile) -> None:
        functions = len(self.probes) + len(plan.probes)
        if (
            functions > self._max_functions
            or self._sites + len(plan.sites) > MAX_SITES
            or not self._free_files
            or max(plan.sites, default=0) >> const.FILE_SHIFT
        ):
            raise TracerError(
                f"With {elf.path} there would be {functions:,} functions at "
                f"{self._sites + len(plan.sites):,} sites; the limits are "
                f"{self._max_functions:,} and {MAX_SITES:,}.",
                "Narrow the --probe globs.",
            )

    def _encode(self, site: PlannedSite, plan: FilePlan) -> struct.site:
        interval = site.probe if isinstance(site.probe, Interval) else None
        call = site.probe if isinstance(site.probe, Call) else None
        backtrace = isinstance(site.probe, Moment) or (
            isinstance(site.probe, Annotation) and site.probe.backtrace
        )
        reads_outermost = bool(call and call.reads_outermost)
        covers = call.covers if call else None
        is_operator = call and call.label.kind == "op"
        may_be_nested = call and call.nests and not site.in_caller
        return struct.site(
            function=self._numbers[site.probe],
            leaves=self._numbers[site.leaves],
            within=self._numbers.get(site.within, 0),
            silent_key=call.silent_key if call else 0,
            rank=site.probe.rank if isinstance(site.probe, Annotation) else 0,
            file_size=plan.own_callers_below if may_be_nested else 0,
            reader=self._reader_number(site.reader),
            action=_named("ACTION", site.action),
            exit=_named("EXIT", site.exit),
            condition=const.ALWAYS if site.condition is None else site.condition,
            tier=_named("TIER", site.tier),
            span_flags=const.SPAN_INTERVAL * bool(interval and not interval.detached)
            | const.SPAN_RANGE * bool(interval and interval.detached)
            | const.SPAN_TAIL_CALLS * site.tail_calls
            | const.SPAN_OUTER * reads_outermost
            | const.SPAN_ORIGIN * bool(call and call.is_origin)
            | const.SPAN_SILENT * getattr(site.probe, "silent", False),
            covers=self._word(covers or (_OPERATOR if is_operator else None)),
            part_of=self._word(call.part_of if call else None),
            flags=const.SITE_STEPPED * site.stepped
            | const.SITE_OUTERMOST * reads_outermost
            | const.SITE_LINKED * bool(call and call.linked)
            | const.SITE_STOPS * getattr(site.probe, "stops", False)
            | const.SITE_REVISES * bool(call and call.revises)
            | const.SITE_STATUS * site.has_status
            | const.SITE_IN_CALLER * site.in_caller
            | const.SITE_BACKTRACE * backtrace,
        )

    def _word(self, word: str | None) -> int:
        return self._words.setdefault(word, len(self._words))

    def _reader_number(self, reader: Reader) -> int:
        if reader not in self._readers:
            if len(self._readers) == const.MAX_READERS:
                return 0  # the span keeps its plain label
            encoded = struct.reader()
            for at, step in enumerate(reader):
                encoded.steps[at] = struct.step(_named("OP", step.op), step.operand)
            self._readers[reader] = len(self._readers)
            self._maps.readers.put(self._readers[reader], encoded)
        return self._readers[reader]


def _probe_site(site: PlannedSite, elf: ElfFile) -> ProbeSite:
    offset = elf.offset_of(site.address)
    assert offset is not None, "a site was decoded from the file, so it lies in the file"
    return ProbeSite(offset, (elf.offset_of(site.semaphore) or 0) if site.semaphore else 0)
