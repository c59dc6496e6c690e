"""The rows by line, operator and module that an origin's tensors count in."""

from collections.abc import Mapping
from typing import TypeVar

from tracer.analysis.memory.origins import Origin
from tracer.analysis.memory.results import MemoryRow, ModuleMemory, OperatorMemory, Tensors

Row = TypeVar("Row", bound=Tensors)


class Tables:
    """Makes each row when it is first asked for."""

    def __init__(self) -> None:
        self._lines: dict[object, MemoryRow] = {}
        self._operators: dict[object, OperatorMemory] = {}
        self._modules: dict[object, ModuleMemory] = {}

    def rows_of(self, origin: Origin) -> list[Tensors]:
        site, device = origin.stack.site, origin.device
        file, line, function, source = (
            (site.file, site.line, site.function, site.source) if site else (None,) * 4
        )
        row = MemoryRow(device=device, file=file, line=line, function=function, source=source)
        operator = OperatorMemory(device=device, name=origin.operator)
        rows: list[Tensors] = [
            self._lines.setdefault((device, file, line), row),
            self._operators.setdefault((device, origin.operator), operator),
        ]
        for path, name in origin.stack.modules[-1:]:
            module = ModuleMemory(device=device, module=path, module_class=name)
            rows.append(self._modules.setdefault((device, path, name), module))
        return rows

    def ranked(self) -> tuple[list[MemoryRow], list[OperatorMemory], list[ModuleMemory]]:
        """Those that hold the most come first."""
        return _ranked(self._lines), _ranked(self._operators), _ranked(self._modules)


def _ranked(rows: Mapping[object, Row]) -> list[Row]:
    return sorted(
        rows.values(),
        key=lambda row: (-max(row.live_bytes or 0, row.peak_bytes), -row.allocated_bytes, str(row)),
    )
