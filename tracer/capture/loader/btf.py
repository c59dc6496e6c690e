"""Offsets in the running kernel's structs, from its own type information, and ours for it."""

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracer.binary.cache import cached
from tracer.model.errors import TracerError

VMLINUX = Path("/sys/kernel/btf/vmlinux")

_STRUCT = 4
# By kind: the words that follow a type's three, as (fixed, for each member).
_TAILS = {1: (1, 0), 3: (3, 0), 4: (0, 3), 5: (0, 3), 6: (0, 2), 13: (0, 2), 14: (1, 0),
          15: (0, 3), 17: (1, 0), 19: (0, 3)}  # fmt: skip


def read_btf() -> bytes:
    try:
        return VMLINUX.read_bytes()
    except OSError as error:
        raise TracerError(
            f"The kernel's type information is missing ({VMLINUX}: {error.strerror}).",
            "Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as most distributions' are. "
            "In a container, add: -v /sys/kernel/btf:/sys/kernel/btf:ro",
        ) from None


class _Types:
    """The structs in a BTF file."""

    def __init__(self, btf: bytes) -> None:
        header, types_at, types_size, strings_at, strings_size = struct.unpack_from("5I", btf, 4)
        self._words = memoryview(btf)[header + types_at :][:types_size].cast("I")
        self._strings = btf[header + strings_at :][:strings_size]
        self._starts = [0]  # by type id; id 0 is void
        self.structs: dict[str, int] = {}
        at = 0
        while at < len(self._words):
            kind, count = self._words[at + 1] >> 24 & 0x1F, self._words[at + 1] & 0xFFFF
            if kind == _STRUCT:
                self.structs.setdefault(self._name(at), len(self._starts))
            self._starts.append(at)
            fixed, each = _TAILS.get(kind, (0, 0))
            at += 3 + fixed + each * count

    def _name(self, at: int) -> str:
        start = self._words[at]
        return self._strings[start : self._strings.index(0, start)].decode()

    def size(self, type_id: int) -> int:
        return self._words[self._starts[type_id] + 2]

    def members(self, type_id: int) -> Iterator[tuple[str, int]]:
        """Names and byte offsets, with those of anonymous structs and unions inside."""
        start = self._starts[type_id]
        for at in range(start + 3, start + 3 + 3 * (self._words[start + 1] & 0xFFFF), 3):
            offset = (self._words[at + 2] & 0xFFFFFF) // 8
            if name := self._name(at):
                yield name, offset
            else:
                yield from (
                    (name, offset + rest) for name, rest in self.members(self._words[at + 1])
                )


def offsets(btf: bytes, wanted: Sequence[tuple[str, str | None]]) -> list[int]:
    """The offset of each (struct, member), or the struct's size where no member is named."""
    types = _Types(btf)
    found = []
    for name, member in wanted:
        members: dict[str | None, int] = {}
        if type_id := types.structs.get(name):
            members = {None: types.size(type_id)}
            members.update(types.members(type_id))
        if member not in members:
            missing = f"{name}.{member}" if member else f"struct {name}"
            raise TracerError(
                f"This kernel has no {missing}, which tracer reads.",
                "Use a kernel with the BPF of Linux 5.15 or later, built with SMP and perf events.",
            )
        found.append(members[member])
    return found


def running_kernel_offsets(wanted: Sequence[tuple[str, str | None]]) -> list[int]:
    btf = read_btf()
    key = f"btf {hashlib.sha256(btf + Path(__file__).read_bytes()).hexdigest()} {wanted}"
    found: list[int] = json.loads(cached(key, lambda: json.dumps(offsets(btf, wanted)).encode()))
    return found


def describe_functions(subprograms: Sequence[tuple[int, int]]) -> tuple[bytes, bytes]:
    """The BTF and the `func_info` of a program with subprograms, each (start, argument's size).

    A subprogram is declared global, so that the verifier checks it once and apart from its callers.
    """
    names, name = b"\0ours\0", 1
    integer, pointer, function, prototype, is_global = 1, 2, 12, 13, 1
    types = [
        (name, integer << 24, 8, 64),
        (0, prototype << 24, 1),
        (name, function << 24, 2),
    ]
    functions = [0, len(types)]
    for start, size in subprograms:
        first = len(types) + 1  # ids count from 1
        types += [
            (name, _STRUCT << 24, size),
            (0, pointer << 24, first),
            (0, prototype << 24 | 1, 1, name, first + 1),
            (name, function << 24 | is_global, first + 2),
        ]
        functions += [start, len(types)]
    packed = b"".join(struct.pack(f"{len(words)}I", *words) for words in types)
    header = struct.pack("HBx5I", 0xEB9F, 1, 24, 0, len(packed), len(packed), len(names))
    return header + packed + names, struct.pack(f"{len(functions)}I", *functions)
