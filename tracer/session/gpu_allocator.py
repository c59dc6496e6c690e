"""Reads the totals of a tracee's GPU allocator, and tells the step marker where they are."""

from typing import NamedTuple

from tracer.probes.torch.allocator_totals import find_totals
from tracer.session.tracee import Tracee

# A device is found once it holds a tensor. A search costs about a millisecond.
_FIRST_WAIT_NS, _LONGEST_WAIT_NS = 10**9, 30 * 10**9


class GpuTotals(NamedTuple):
    """What tensors take of one device, and what the allocator has taken for them."""

    allocated_bytes: int
    reserved_bytes: int


class GpuAllocator:
    """The allocator of one process, if it has one."""

    def __init__(self) -> None:
        self._addresses: dict[int, tuple[int, int]] = {}  # by device
        self._search_due_ns = 0
        self._wait_ns = _FIRST_WAIT_NS

    def read(self, tracee: Tracee, now: int) -> dict[str, GpuTotals]:
        if now >= self._search_due_ns and tracee.functions:
            self._addresses |= find_totals(tracee.view)
            self._search_due_ns = now + self._wait_ns
            self._wait_ns = min(2 * self._wait_ns, _LONGEST_WAIT_NS)
        found = {}
        for device, addresses in self._addresses.items():
            words = tracee.process.read_many([(address, 8) for address in addresses])
            totals = GpuTotals(*(int.from_bytes(word or b"", "little") for word in words))
            if None not in words and totals.allocated_bytes <= totals.reserved_bytes < 1 << 50:
                found[device] = totals
        if found:
            shared, largest = tracee.shared, max(found, key=lambda each: found[each].reserved_bytes)
            shared.gpu = largest
            shared.gpu_allocated_at, shared.gpu_reserved_at = self._addresses[largest]
        return {f"cuda:{device}": totals for device, totals in found.items()}
