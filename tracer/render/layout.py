"""Numbers and tables as text. Every cell passes through `printable` here."""

import math
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import click
from rich.cells import cell_len, set_cell_size

from tracer.model.text import printable
from tracer.model.units import size_text

MISSING = "-"
ESTIMATES_NOTE = (
    "Calls and their times are as observed while probes were in. "
    "Est. calls is an estimate for the whole time, or a range where that is unsure."
)
_GUTTER = "  "
_PROSE_WIDTH = 100


def output_width() -> int | None:
    """None in a pipe, where nothing is cut."""
    if sys.stdout.isatty() or os.environ.get("COLUMNS"):
        return max(40, shutil.get_terminal_size().columns)
    return None


def duration(nanoseconds: int | None) -> str:
    if nanoseconds is None:
        return MISSING
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if (value := nanoseconds / size) >= 0.9995:
            return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f} {unit}"
    return f"{nanoseconds} ns"


def count(number: int | None) -> str:
    return MISSING if number is None else f"{number:,}"


def estimate(number: int | None, bounds: Sequence[int] | None = None) -> str:
    """Two digits, so that it does not pass for a count. Bounds are shown in its place."""
    if bounds:
        low, high = _rounded(bounds[0], math.floor), _rounded(bounds[1], math.ceil)
        return f"{low}-{high}"
    return MISSING if number is None else f"~{_rounded(number, round)}"


def _rounded(number: int, to_whole: Callable[[float], int]) -> str:
    place: int = 10 ** max(len(str(number)) - 2, 0)
    rounded = to_whole(number / place) * place
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g}{unit}"
    return str(rounded)


def size(number: int | None) -> str:
    return MISSING if number is None else size_text(number)


def percent(ratio: float | None) -> str:
    if ratio is None:
        return MISSING
    return "<0.1%" if 0 < ratio < 0.0005 else f"{ratio:.1%}".replace("100.0", "100")


def plural(number: int, noun: str, nouns: str = "") -> str:
    return f"{number:,} {noun if number == 1 else nouns or noun + 's'}"


def fit(text: str, width: int | None) -> str:
    text = printable(text)
    if width is None or cell_len(text) <= width:
        return text
    return set_cell_size(text, max(width - 1, 0)) + "…"


def fit_path(path: str, width: int | None) -> str:
    """On a terminal: relative to the working directory, and cut from the left if need be."""
    if width is None:
        return printable(path)
    path = printable(path.removeprefix(os.path.join(os.getcwd(), "")))
    if cell_len(path) <= width:
        return path
    return "…" + set_cell_size(path[::-1], max(width - 1, 0)).rstrip()[::-1]


def place_and_source(place: str, source: str | None, room: int | None) -> str:
    if room is None:
        return f"{place}  {fit(source or '', 200)}".rstrip()
    # The source may take up to half of the room from a long path.
    path = fit_path(place, room - min(room // 2, cell_len(source or "") + 2))
    return fit(f"{path}  {source or ''}".rstrip(), room)


def paragraph(text: str, width: int | None, label: str = "") -> list[str]:
    if width is None:
        return [label + printable(text)]
    room = min(width, _PROSE_WIDTH)
    # textwrap counts characters, and some take two cells.
    for characters in (room, room * 3 // 4, room // 2):
        lines = textwrap.wrap(
            printable(text),
            max(characters, len(label) + 1),
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_on_hyphens=False,
        )
        if all(cell_len(line) <= room for line in lines):
            break
    return lines


def bold(text: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, bold=True)


def dim(text: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, dim=True)


def more_rows(left_out: int) -> list[str]:
    """A line that counts the rows past the limit, if there are any."""
    return [dim(f"{left_out:,} more; --limit 0 shows all.")] if left_out else []


def show(lines: Sequence[str]) -> None:
    text = "\n".join(lines)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


@dataclass
class Column:
    """A column of a table. Its cells are escaped for the terminal."""

    title: str
    cells: list[str]
    left: bool = False

    def __post_init__(self) -> None:
        self.cells = [printable(cell) for cell in self.cells]

    @property
    def width(self) -> int:
        return max(map(cell_len, [self.title, *self.cells]))


def filled(*columns: Column) -> list[Column]:
    """Those that have something to show."""
    return [column for column in columns if set(column.cells) - {MISSING, ""}]


def indent_after(columns: Sequence[Column]) -> int:
    return sum(column.width + len(_GUTTER) for column in columns)


def room_after(columns: Sequence[Column], width: int | None) -> int | None:
    return None if width is None else width - indent_after(columns)


def table(columns: Sequence[Column]) -> tuple[str, list[str]]:
    """The heading and the rows."""
    padded = []
    for column in columns:
        width = column.width
        cells = [(cell, " " * (width - cell_len(cell))) for cell in [column.title, *column.cells]]
        padded.append([cell + pad if column.left else pad + cell for cell, pad in cells])
    heading, *rows = (_GUTTER.join(cells).rstrip() for cells in zip(*padded, strict=True))
    return bold(heading), rows
