"""Splits Python source into statements, to find the lines of the function that a line is in.

The code may be of any version of Python, so only brackets, strings and indentation are read.
"""

import bisect
import hashlib
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import regex  # `re` has no possessive repeats before Python 3.11

from tracer.model.masking.code import STRING, mask_code

_STRING_OR_COMMENT = regex.compile(f"#.*+|{STRING}")
_DEFINITION = regex.compile(r"[ \t\f]*+(?:(?:async[ \t]++)?def|(class))[ \t]++(\w++)")
_ONLY_STRINGS = regex.compile(
    r'(?:[bfruBFRU]{0,2}"|[\s\\])++'
)  # a docstring, or a comment in effect
_BRACKETS = str.maketrans("[{]}", "(())")
_MAX_DEPTH = 100  # as in Python
_MAX_DECORATORS = 32


@dataclass(slots=True)
class _Statement:
    """A simple statement, or the header of a compound one. Others refer to it by its index."""

    first: int  # its first line, from 0; blank lines and comments follow as a part of it
    indent: int
    parent: int | None
    defines: str | None
    is_class: bool
    is_decorator: bool
    is_prose: bool
    end: int = 0  # the index after the last statement of its body


class _Parsed:
    """It takes ten times the memory of its text, so the recordings of one daemon share it."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.statements = _statements(text)
        self.firsts = [statement.first for statement in self.statements]


_by_digest: weakref.WeakValueDictionary[bytes, _Parsed] = weakref.WeakValueDictionary()


class Outline:
    """The statements of one file. Each is handed out once, masked and without comments."""

    def __init__(self, text: str) -> None:
        digest = hashlib.blake2b(text.encode(errors="surrogatepass")).digest()
        self._parsed = parsed = _by_digest[digest] = _by_digest.get(digest) or _Parsed(text)
        self._lines, self._statements, self._firsts = parsed.lines, parsed.statements, parsed.firsts
        self._taken: set[int] = set()
        self._taken_blocks: set[int] = set()
        self._latest: tuple[int, list[str]] = (-1, [])
        self.line_count = len(self._lines)
        self.size = len(text)

    def line(self, number: int, start: str) -> str | None:
        """One line, masked as a part of its statement. None unless it has that `start`."""
        index = self._index_at(number)
        if index is None or not self._lines[number - 1].strip().startswith(start.strip()):
            return None
        return self._masked(index)[number - 1 - self._firsts[index]].strip()

    def take(self, number: int, function: str) -> list[tuple[int, str]]:
        """What is new around a line that ran in `function`: runs of lines, each with its number.

        That is the function without those defined inside it, and the headers that it is under.
        Outside any function it is the line's outermost statement, such as a script's loop.
        """
        if (index := self._index_at(number)) is None:
            return []
        outwards = list(self._outwards(index))
        header = self._statements[self._header_after(index)]
        is_entry = header.defines == function.rpartition(".")[2] and not header.is_class
        block = self._header_after(index) if is_entry else self._block_of(outwards)
        wanted = set(outwards)
        is_only_defined = not is_entry and block == index and self._defined_at(index)
        if not is_only_defined and block not in self._taken_blocks:
            wanted.update(self._body(block))
        runs: list[tuple[int, list[str]]] = []
        for each in sorted(wanted - self._taken):
            first = self._firsts[each] + 1
            if not runs or runs[-1][0] + len(runs[-1][1]) != first:
                runs.append((first, []))
            runs[-1][1].extend(self._masked(each))
        self._taken |= wanted
        return [(first, "\n".join(lines)) for first, lines in runs]

    def _index_at(self, number: int) -> int | None:
        index = bisect.bisect_right(self._firsts, number - 1) - 1
        return index if index >= 0 and number <= self.line_count else None

    def _outwards(self, index: int | None) -> Iterator[int]:
        while index is not None:
            yield index
            index = self._statements[index].parent

    def _header_after(self, index: int) -> int:
        """Past any decorators."""
        last = min(index + _MAX_DECORATORS, len(self._statements) - 1)
        while index < last and self._statements[index].is_decorator:
            index += 1
        return index

    def _defined_at(self, index: int) -> str | None:
        return self._statements[self._header_after(index)].defines

    def _block_of(self, outwards: list[int]) -> int:
        """The function around a statement, else the outermost statement in its class or file."""
        for inner, outer in itertools.pairwise(outwards):
            if self._statements[outer].defines:
                return inner if self._statements[outer].is_class else outer
        return outwards[-1]

    def _body(self, block: int) -> Iterator[int]:
        statements = self._statements
        self._taken_blocks.add(block)
        start = block
        while start and statements[start - 1].is_decorator:
            start -= 1
        yield from range(start, block + 1)
        at = block + 1
        while at < statements[block].end:
            if self._defined_at(at):
                at = statements[self._header_after(at)].end
            else:
                yield at
                at += 1

    def _masked(self, index: int) -> list[str]:
        if self._latest[0] != index:
            end = self._firsts[index + 1] if index + 1 < len(self._firsts) else self.line_count
            lines = self._lines[self._firsts[index] : end]
            is_prose = self._statements[index].is_prose
            masked = [""] * len(lines) if is_prose else mask_code("\n".join(lines)).split("\n")
            self._latest = index, masked
        return self._latest[1]


def _statements(text: str) -> list[_Statement]:
    skeleton = _STRING_OR_COMMENT.sub(_hollow, text).translate(_BRACKETS).split("\n")
    statements: list[_Statement] = []
    around: list[int] = []
    depth, goes_on = 0, False
    for number, line in enumerate(skeleton):
        if not (code := line.strip()):
            goes_on = False
            continue
        if goes_on and code == '"\\' and statements[-1].is_prose:  # a docstring's next line
            continue
        # No bracket is open at a definition, whatever was miscounted before it.
        definition = _DEFINITION.match(line) if code.startswith(("def", "class", "async")) else None
        if definition or not (depth > 0 or goes_on):
            depth, indent = 0, len(line) - len(line.lstrip())
            while around and (statements[around[-1]].indent >= indent or len(around) > _MAX_DEPTH):
                statements[around.pop()].end = len(statements)
            statements.append(
                _Statement(
                    number,
                    indent,
                    parent=around[-1] if around else None,
                    defines=definition[2] if definition else None,
                    is_class=bool(definition and definition[1]),
                    is_decorator=code[0] == "@",
                    is_prose=True,
                )
            )
            around.append(len(statements) - 1)
        if statements[-1].is_prose and not (code[-1] in '"\\' and _ONLY_STRINGS.fullmatch(code)):
            statements[-1].is_prose = False
        depth += code.count("(") - code.count(")")
        goes_on = code[-1] == "\\"
    for index in around:
        statements[index].end = len(statements)
    return statements


def _hollow(match: regex.Match[str]) -> str:
    """Nothing for a comment, and one quote a line for a string."""
    return "" if match[0][0] == "#" else '"' + '\\\n"' * match[0].count("\n")
