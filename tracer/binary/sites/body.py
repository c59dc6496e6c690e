"""The control flow of one function: its main stretch of code and the others that it jumps into."""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from tracer.arch.code import Listing
from tracer.arch.types import Flow, Uncertain
from tracer.binary.dwarf.eh_frame import Fde, UnwindTable
from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.linkage import Linkage
from tracer.binary.elf.symbols import is_cold_part
from tracer.binary.lazy import cached_property
from tracer.binary.sites.types import Site, SiteKind

_MAX_BODY_SIZE = 1 << 20
_MAX_PARTS = 16
_MAX_TABLE_ENTRIES = 4096
_MAX_INDIRECT_JUMPS = 2048
FALLS_THROUGH = (Flow.NEXT, Flow.CALL, Flow.BRANCH)


class Part(Listing):
    """One stretch of a function's code, with its record in the unwind table."""

    def __init__(self, elf: ElfFile, start: int, end: int, fde: Fde | None) -> None:
        if not 0 < end - start <= _MAX_BODY_SIZE or not elf.is_code(start, end - start):
            raise Uncertain("an extent that is not code")
        super().__init__(elf.read(start, end - start), start)
        self.fde = fde

    def site(self, index: int, kind: SiteKind, condition: int | None = None) -> Site:
        if not self.can_probe(index):
            raise Uncertain("the kernel refuses to probe an instruction")
        code = self.code(index)
        return Site(self.addresses[index], code, self.is_emulated(index), kind, condition)

    def index_of(self, address: int) -> int | None:
        index = bisect_left(self.addresses, address)
        return index if index < len(self.addresses) and self.addresses[index] == address else None


Place = tuple[Part, int]
"""An instruction: a part, and an index into it."""


class CodeMap:
    """What is known of a file's code before any of it is decoded."""

    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf
        self.unwind = UnwindTable(elf)
        self.linkage = Linkage(elf)
        stubs = elf.section_named(".plt")
        self._stubs_start = stubs and stubs.address

    def extent_around(self, address: int) -> tuple[int, int, Fde | None] | None:
        if not self.elf.is_code(address):
            return None
        if fde := self.unwind.covering(address):
            # The linker gives all of its stubs one record, though they are no function.
            return None if fde.start == self._stubs_start else (fde.start, fde.end, fde)
        if symbol := self.elf.symbols.containing(address):
            return symbol.address, symbol.address + symbol.size, None
        return None

    def main_part(self, start: int, size: int) -> Part:
        """The code of a function, once symbols and unwind table agree that one starts here."""
        if not self.elf.is_code(start, max(size, 1)):
            raise Uncertain("an extent that is not code")
        if fde := self.unwind.covering(start):
            if fde.start != start or size not in (0, fde.end - start):
                raise Uncertain("the symbol disagrees with the unwind table")
            if not fde.is_frameless_at(start):
                raise Uncertain("a piece of a function, not its entry")
            return Part(self.elf, start, fde.end, fde)
        overlapping = self.unwind.last_starting_by(start + size - 1)
        before = self.elf.symbols.containing(start - 1)
        if (overlapping and overlapping.end > start) or (
            before and before.address + before.size > start
        ):
            raise Uncertain("the symbol overlaps another function")
        return Part(self.elf, start, start + size, None)

    def is_cold(self, start: int, fde: Fde | None) -> bool:
        if fde is not None and not fde.is_frameless_at(start):
            return True
        symbol = self.elf.symbols.containing(start)
        return symbol is not None and is_cold_part(symbol.name)


class Body:
    """All the code of one function, with its jumps and exits.

    Raises Uncertain unless all the code decodes and every jump lands on an instruction.
    """

    def __init__(self, code_map: CodeMap, start: int, size: int) -> None:
        self._map = code_map
        self.main = code_map.main_part(start, size)
        self.parts = [self.main]
        self.shares_code = False
        """It jumps into the middle of another function, as hand-written code does."""
        self.jumps_to: dict[int, list[Place]] = {}
        self.returns: list[Place] = []
        self.tail_jumps: dict[Place, int | None] = {}
        """The jumps that leave, each with its destination in this file if that is known."""
        self.has_hidden_jumps = False
        """A jump through a pointer, unlike that of a switch, might land anywhere in the body."""
        self._indirect_jumps: list[Place] = []
        self._has_local_indirect_jumps = False
        self._mentioned: set[int] = set()
        self._offset_tables: dict[int, set[int]] = {}
        self._pointer_tables: dict[int, set[int]] = {}
        for part in self.parts:  # Grows as jumps lead to new parts.
            self._link(part)
            if self._indirect_jumps:
                self._read_tables(part)
        self._sort_indirect_jumps()
        self._drop_unreachable_exits()

    def place_of(self, address: int) -> Place | None:
        part = self._part_around(address)
        index = None if part is None else part.index_of(address)
        return None if part is None or index is None else (part, index)

    def reachable_from(self, starts: Iterable[Place]) -> set[Place]:
        """By falling through, and by jumps that are direct or through a table."""
        seen: set[Place] = set()
        pending = list(starts)
        while pending:
            part, index = pending.pop()
            while index < len(part.addresses) and (part, index) not in seen:
                seen.add((part, index))
                flow = part.flows.get(index, Flow.NEXT)
                if flow in (Flow.JUMP, Flow.BRANCH) and (
                    place := self.place_of(part.targets.get(index, 0))
                ):
                    pending.append(place)
                if flow is Flow.INDIRECT_JUMP:
                    pending += filter(None, map(self.place_of, self.hidden_targets))
                if flow not in FALLS_THROUGH:
                    break
                index += 1
        return seen

    @cached_property
    def hidden_targets(self) -> set[int]:
        """Where jumps through tables and pointers may land; rather too many than too few."""
        if not self._has_local_indirect_jumps:
            return set()
        return self._labels.union(*self._offset_tables.values(), *self._pointer_tables.values())

    def _part_around(self, address: int) -> Part | None:
        for part in self.parts:
            if part.start <= address < part.end:
                return part
        return None

    def _link(self, part: Part) -> None:
        call, branch, jump = Flow.CALL, Flow.BRANCH, Flow.JUMP  # members are slow to look up
        start, end, targets, jumps_to = part.start, part.end, part.targets, self.jumps_to
        for index, flow in part.flows.items():
            if flow is call:
                if start < targets.get(index, 0) < end:
                    raise Uncertain("a call into the function's own middle")
            elif flow is branch or flow is jump:
                target = targets.get(index, 0)
                if target in jumps_to:
                    jumps_to[target].append((part, index))
                else:
                    self._link_first_jump((part, index), target)
            elif flow is Flow.RETURN:
                self.returns.append((part, index))
            elif flow is Flow.INDIRECT_JUMP:
                self._indirect_jumps.append((part, index))
        last = len(part.addresses) - 1
        while last and part.is_padding(last):
            last -= 1
        # After a last call, or with a frame still in place, the end is never reached.
        if part.flows.get(last, Flow.NEXT) in (Flow.NEXT, Flow.BRANCH) and (
            part.fde is None or part.fde.is_frameless_at(part.addresses[last])
        ):
            raise Uncertain("the code runs on into the next function")

    def _link_first_jump(self, jump: Place, target: int) -> None:
        part = self._part_around(target) or self._leave(jump, target)
        if part is not None:
            if part.index_of(target) is None:
                raise Uncertain("a jump into the middle of an instruction")
            self.jumps_to[target] = [jump]

    def _leave(self, jump: Place, target: int) -> Part | None:
        """The new part that a jump leads into, or None if it leaves the function."""
        slot = self._map.linkage.stub_slot(target)
        if slot is not None:
            self.tail_jumps[jump] = self._bound_to(slot)
            return None
        extent = self._map.extent_around(target)
        if extent is None:
            # Compilers send paths that cannot be taken to the end of the function.
            if target != jump[0].end:
                self.tail_jumps[jump] = None
            return None
        start, end, fde = extent
        if not self._map.is_cold(start, fde):
            if target == start:
                self.tail_jumps[jump] = target
                return None
            self.shares_code = True
        return self._add_part(start, end, fde)

    def _add_part(self, start: int, end: int, fde: Fde | None) -> Part:
        size = end - start + sum(part.end - part.start for part in self.parts)
        if len(self.parts) == _MAX_PARTS or size > _MAX_BODY_SIZE:
            raise Uncertain("too much code")
        if any(start < part.end and part.start < end for part in self.parts):
            raise Uncertain("pieces of the function overlap")
        self.parts.append(Part(self._map.elf, start, end, fde))
        return self.parts[-1]

    def _bound_to(self, slot: int) -> int | None:
        bound = self._map.linkage.import_at(slot)
        return None if bound is None else bound.address

    def _sort_indirect_jumps(self) -> None:
        if len(self._indirect_jumps) > _MAX_INDIRECT_JUMPS:
            raise Uncertain("too many indirect jumps")
        for part, index in self._indirect_jumps:
            slot = part.slot(index)
            if slot is not None and (bound := self._map.linkage.import_at(slot)):
                self.tail_jumps[part, index] = bound.address
                continue
            if self._stays_inside(part, index):
                self._has_local_indirect_jumps = True
                self.has_hidden_jumps |= not part.is_switch(index)
            else:
                self.has_hidden_jumps = True
                self.tail_jumps[part, index] = None

    def _stays_inside(self, part: Part, index: int) -> bool:
        if part.fde is not None and not part.fde.is_frameless_at(part.addresses[index]):
            return True
        if part.is_switch(index):
            if not (self._offset_tables or self._pointer_tables or self._labels):
                raise Uncertain("a computed jump with no table")
            return True
        table = part.fixed_table(index)
        if table is not None:
            return table in self._pointer_tables
        if self._has_computed_gotos:
            raise Uncertain("a jump that may be a computed goto or a tail call")
        return False

    @cached_property
    def _has_computed_gotos(self) -> bool:
        switches = {part.fixed_table(index) for part, index in self._indirect_jumps}
        return bool(self._labels) or not switches.issuperset(self._pointer_tables)

    @cached_property
    def _labels(self) -> set[int]:
        return {a for a in self._mentioned if a != self.main.start and self.place_of(a)}

    def _read_tables(self, part: Part) -> None:
        """Any address that the code mentions is tried as a table: its bounds are not recorded."""
        is_relocatable = self._map.elf.segments[0].vaddr == 0
        addresses = part.mentioned_addresses(is_relocatable)
        if part is not self.main:
            addresses |= self.main.mentioned_addresses(is_relocatable)
        addresses -= self._mentioned
        self._mentioned |= addresses
        for address in sorted(addresses):
            if targets := set(self._table(address, "<i", base=address)):
                self._offset_tables[address] = targets
            if targets := set(self._table(address, "<Q", base=0)):
                self._pointer_tables[address] = targets

    def _table(self, address: int, layout: str, base: int) -> Iterator[int]:
        width = struct.calcsize(layout)
        content = self._map.elf.read_up_to(address, width * _MAX_TABLE_ENTRIES)
        entries = struct.iter_unpack(layout, content[: len(content) // width * width])
        for number, (entry,) in enumerate(entries):
            target = base + entry
            if number and address + number * width in self._mentioned:
                return
            if self.place_of(target) or self._add_cold_case(target, is_offset=base != 0):
                yield target
            elif all(target != part.end for part in self.parts):
                return

    def _add_cold_case(self, target: int, is_offset: bool) -> bool:
        """A case may lie in a cold part that no direct jump leads to."""
        extent = None if self._part_around(target) else self._map.extent_around(target)
        if extent is None:
            return False
        start, _, fde = extent
        # Stripped and frameless, a cold part looks like a function; but those are not in switches.
        is_nameless = self._map.elf.symbols.containing(start) is None
        if not (self._map.is_cold(start, fde) or (is_offset and is_nameless and target == start)):
            return False
        if Part(self._map.elf, *extent).index_of(target) is None:
            return False
        self._add_part(*extent)
        return True

    def _drop_unreachable_exits(self) -> None:
        """Hand-written code may hold data that decodes as a return."""
        if self._has_local_indirect_jumps or any(
            part.fde is None or part.fde.has_handlers for part in self.parts
        ):
            return
        reachable = self.reachable_from([(self.main, 0)])
        self.returns = [place for place in self.returns if place in reachable]
        self.tail_jumps = {p: to for p, to in self.tail_jumps.items() if p in reachable}
