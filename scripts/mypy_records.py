"""A mypy plugin that gives the constants and structs of probes/bpf/records.h their types.

Whenever mypy starts, it writes typings/bpf_records/__init__.pyi from the header. So a new field
needs no step beyond its line of C, and a misnamed one is an error in mypy and in editors.
"""

import ctypes
import runpy
from pathlib import Path

from mypy.plugin import Plugin

ROOT = Path(__file__).resolve().parent.parent
STUB = ROOT / "typings/bpf_records/__init__.pyi"

# Not `ctypes.Structure`, whose type admits any attribute.
PREAMBLE = """\
# Generated from probes/bpf/records.h by scripts/mypy_records.py.
from _ctypes import _CData
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Final, Generic, TypeVar, overload

from _typeshed import ReadableBuffer, WriteableBuffer
from typing_extensions import Self, dataclass_transform

_Item = TypeVar("_Item")

class Array(_CData, Generic[_Item]):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_Item]: ...
    @overload
    def __getitem__(self, at: int, /) -> _Item: ...
    @overload
    def __getitem__(self, at: slice, /) -> list[_Item]: ...
    @overload
    def __setitem__(self, at: int, item: _Item, /) -> None: ...
    @overload
    def __setitem__(self, at: slice, items: Sequence[_Item], /) -> None: ...

@dataclass_transform()
class Record(_CData):
    _fields_: ClassVar[list[tuple[str, Any]]]
    @classmethod
    def from_buffer(cls, memory: WriteableBuffer, offset: int = 0, /) -> Self: ...
    @classmethod
    def from_buffer_copy(cls, data: ReadableBuffer, offset: int = 0, /) -> Self: ...
"""


def annotation(kind) -> str:
    if issubclass(kind, ctypes.Array):
        return f"Array[{annotation(kind._type_)}]"
    return f"struct.{kind.__name__}" if issubclass(kind, ctypes.Structure) else "int"


def stub_text() -> str:
    abi = runpy.run_path(str(ROOT / "tracer/capture/abi.py"))
    lines = [PREAMBLE, "class const:"]
    lines += [f"    {name}: Final[int]" for name in vars(abi["const"])]
    lines += ["", "class struct:"]
    for name, record in vars(abi["struct"]).items():
        lines.append(f"    class {name}(Record):")
        lines += [f"        {field}: {annotation(kind)} = ..." for field, kind in record._fields_]
    return "\n".join(lines) + "\n"


def plugin(_version: str) -> type[Plugin]:
    text = stub_text()
    if not STUB.exists() or STUB.read_text() != text:
        STUB.write_text(text)
    return Plugin
