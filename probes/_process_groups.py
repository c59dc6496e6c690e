"""Asks a framework's default process group for its rank, by reading the process's memory.

No probe is needed, so this works with any back end, at any time after the group was made.
"""

import struct

from tracer.target.cpython.objects import Evidence
from tracer.target.cpython.values import ValueReader
from tracer.target.libraries import Libraries
from tracer.target.process import Process, Unreadable
from tracer.target.rank import Membership

_MODULE = "torch.distributed.distributed_c10d"
_WRAPPED = 16  # pybind11 keeps the pointer to the C++ object right after the object's header
# In a c10d::ProcessGroup, `rank_` and `size_` follow a vtable, reference counts of 8 or 16 bytes
# and the store.
_RANK_OFFSETS = (24, 32)
_RANK_AND_SIZE = struct.Struct("<ii")


def may_have_group(libraries: Libraries) -> bool:
    return any(library.name == "libtorch_python.so" for library in libraries)


class DefaultGroup:
    """PyTorch's `_world.default_pg`, in one process."""

    def __init__(self, process: Process, values: ValueReader) -> None:
        self._process = process
        self._values = values
        self._evidence: Evidence = ()
        self._found: tuple[int, Membership] | None = None  # where the rank is, and what is there

    def read(self) -> Membership | None:
        """None if there is no group now. Raises `Unreadable` while that cannot be told."""
        if self._evidence and self._values.holds(self._evidence):
            if self._found is None:
                return None
            address, membership = self._found
            if self._membership_at(address) == membership:
                return membership
        self._evidence, self._found = (), None
        module = self._values.module(_MODULE)
        group = self._values.attribute(self._values.follow(module, "_world"), "_default_pg")
        if group is None:
            raise Unreadable("This version of torch keeps its default group elsewhere.")
        if not self._values.is_none(group.address):
            self._found = self._locate(module, group.address)
        self._evidence = group.evidence
        return self._found[1] if self._found else None

    def _locate(self, module: int, group: int) -> tuple[int, Membership]:
        """An offset counts only if the size there is the one that Python has for the group."""
        members = dict(self._values.pairs(self._values.follow(module, "_pg_group_ranks"))).get(
            group
        )
        size = self._values.length(members) if members else 0
        wrapped = int.from_bytes(self._process.read(group + _WRAPPED, 8), "little")
        for address in (wrapped + offset for offset in _RANK_OFFSETS):
            found = self._membership_at(address)
            if found.world_size == size and found.rank in range(size):
                return address, found
        raise Unreadable("The default group is being made, or has an unknown layout.")

    def _membership_at(self, address: int) -> Membership:
        return Membership(*_RANK_AND_SIZE.unpack(self._process.read(address, _RANK_AND_SIZE.size)))
