"""The constants and structs of `records.h`, read from that file so that they cannot drift.

A misnamed field raises `AttributeError`, and mypy finds it too: see scripts/mypy_records.py.
"""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

SOURCES = Path(__file__).parent.parent / "probes" / "bpf"

_INTEGERS: dict[str, Any] = {
    "u8": ctypes.c_uint8,
    "u16": ctypes.c_uint16,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "s32": ctypes.c_int32,
    "s64": ctypes.c_int64,
}
_DECLARATION = re.compile(r"#define (\w+) (\w+)|(enum|struct) (\w+) \{(.*?)\};", re.DOTALL)
_FIELD = re.compile(r"(?:struct )?(\w+) (\w+)(?:\[(\w+)\])?;")


def _parse(header: str) -> tuple[SimpleNamespace, SimpleNamespace]:
    constants: dict[str, int] = {}
    types = dict(_INTEGERS)
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for macro, value, keyword, name, body in _DECLARATION.findall(code):
        if macro:
            constants[macro] = int(value, 0)
        elif keyword == "enum":
            constants.update((member, at) for at, member in enumerate(re.findall(r"\w+", body)))
        else:
            fields = [
                (
                    field,
                    types[kind] * (constants.get(count) or int(count)) if count else types[kind],
                )
                for kind, field, count in _FIELD.findall(body)
            ]
            # Without `__slots__`, a misnamed field would become a Python attribute.
            types[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    structs = {name: kind for name, kind in types.items() if name not in _INTEGERS}
    return SimpleNamespace(**constants), SimpleNamespace(**structs)


if TYPE_CHECKING:
    from bpf_records import Record as Record
    from bpf_records import const as const
    from bpf_records import struct as struct
else:
    Record = ctypes.Structure
    const, struct = _parse((SOURCES / "records.h").read_text())


def names(prefix: str) -> list[str]:
    """The members of the enum with this prefix, by value, in lower case and without it."""
    return [name.removeprefix(prefix).lower() for name in vars(const) if name.startswith(prefix)]


def offset_of(record: type[Record], field: str) -> int:
    offset: int = getattr(record, field).offset
    return offset
