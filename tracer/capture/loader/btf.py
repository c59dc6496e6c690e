"""Offsets in the running kernel's structs, from its own type information."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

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
            "Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as Debian's and Ubuntu's are. "
            "In a container, add: -v /sys/kernel/btf:/sys/kernel/btf:ro",
        ) from None


class _Types:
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


def offset_macros(btf: bytes, wanted: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """`STRUCT_FIELD` for each wanted field, and `SIZEOF_STRUCT` for each struct."""
    types = _Types(btf)
    macros = {}
    for name, fields in wanted.items():
        members = dict(types.members(types.structs[name])) if name in types.structs else {}
        for field in fields:
            if field not in members:
                raise TracerError(
                    f"This kernel has no {name}.{field}, which tracer reads.",
                    "Use Linux 5.15 or later, built with SMP and perf events.",
                )
            macros[f"{name}_{field}".upper()] = members[field]
        macros[f"SIZEOF_{name}".upper()] = types.size(types.structs[name])
    return macros
