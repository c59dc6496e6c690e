"""Reads what an interpreter knows about its own code: `linecache`, IPython's cells, `__main__`."""

import logging
from typing import NamedTuple

from tracer.model.log import ignoring
from tracer.target.cpython.objects import Evidence
from tracer.target.cpython.values import ValueReader
from tracer.target.process import Unreadable

_MAX_INTERACTIVE_ENTRIES = 2000

_log = logging.getLogger(__name__)


class Registered(NamedTuple):
    """The text of code that has no file."""

    text: str
    cell: int | None  # its number, if IPython ran it
    evidence: Evidence  # while this holds, the name stands for this text


def registered_code(values: ValueReader, file: str) -> Registered | None:
    """What was put into `linecache` under this name, as opposed to read from a file."""
    with ignoring(_log, Unreadable):
        entry = values.item(values.follow(values.module("linecache"), "cache"), file)
        text = _text_of(values, entry.address)
        if values.holds(entry.evidence):
            return Registered(text, _cell_number(values, file), entry.evidence)
    with ignoring(_log, Unreadable):
        # Since 3.13.3 the prompt keeps its input apart, by file, function and first line.
        cache = values.follow(values.module("linecache"), "_interactive_cache")
        for key, value in values.pairs(cache)[-_MAX_INTERACTIVE_ENTRIES:]:
            if values.texts(values.elements(key)[:1]) == [file]:
                return Registered(_text_of(values, value), None, ())
    return None


def main_module(values: ValueReader) -> str | None:
    """The name that `python -m` was given. A spawned worker has that of its parent."""
    with ignoring(_log, Unreadable):
        return values.text(values.follow(values.module("__main__"), "__spec__", "name"))
    return None


def main_file(values: ValueReader) -> str | None:
    """The path of the script. A spawned worker has that of its parent."""
    with ignoring(_log, Unreadable):
        return values.text(values.follow(values.module("__main__"), "__file__"))
    return None


def _text_of(values: ValueReader, entry: int) -> str:
    """An entry is the size, the time of the file or None, the lines, and the name."""
    fields = values.elements(entry)
    # What was read from a file may be newer than the code that runs.
    if len(fields) != 4 or not values.is_none(fields[1]):
        raise Unreadable(f"The linecache entry at {entry:#x} has no text of its own.")
    lines = values.texts(values.elements(fields[2]))
    return "".join(line if line.endswith("\n") else f"{line}\n" for line in lines)


def _cell_number(values: ValueReader, file: str) -> int | None:
    with ignoring(_log, Unreadable):
        shell = values.bound_to(values.follow(values.module("__main__"), "get_ipython"))
        numbers = values.follow(shell, "compile", "_filename_map")
        return values.count(values.item(numbers, file).address)
    return None
