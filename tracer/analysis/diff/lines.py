"""Which line of one recording is which of another, across edits and checkouts."""

import bisect
import difflib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from tracer.store.frames import place

Item = TypeVar("Item")

_MIN_LIKENESS = 0.6
_MAX_COMPARISONS = 2500  # in one run of edited lines


class Line(NamedTuple):
    """A source line of one recording."""

    file: str
    number: int
    function: str
    source: str | None

    @property
    def place(self) -> str:
        return place(self.file, self.number or None)


def match_lines(before: Iterable[Line], after: Iterable[Line]) -> dict[Line, Line]:
    """Each line of `before` that has one, to its counterpart in `after`."""
    old_files, new_files = (_group(lines, lambda line: line.file) for lines in (before, after))
    matches: dict[Line, Line] = {}
    for old_file, new_file in _match_files(list(map(str, old_files)), list(map(str, new_files))):
        old, new = old_files[old_file], new_files[new_file]
        if not (any(line.source for line in old) and any(line.source for line in new)):
            matches |= _match_unique(old, new, lambda line: (line.function, line.number))
            continue
        new_functions = _group(new, lambda line: line.function)
        for function, lines in _group(old, lambda line: line.function).items():
            matches |= _align(lines, new_functions.get(function, []))
    # What is left may have moved: within its function, or to another function or file.
    taken = set(matches.values())
    old = [line for lines in old_files.values() for line in lines if line not in matches]
    new = [line for lines in new_files.values() for line in lines if line not in taken]
    old = [line for line in old if line.source]
    return matches | _match_unique(old, new, lambda line: line.source)


def _group(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _match_unique(
    old: Iterable[Item], new: Iterable[Item], key: Callable[[Item], Hashable]
) -> dict[Item, Item]:
    new_groups = _group(new, key)
    return {
        items[0]: new_groups[shared][0]
        for shared, items in _group(old, key).items()
        if len(items) == 1 == len(new_groups.get(shared, ()))
    }


def _match_files(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    """By the longest ending that leaves no doubt."""
    pairs: dict[str, str] = {}
    for parts in range(max((path.count("/") for path in old), default=0) + 1, 0, -1):

        def ending(path: str, parts: int = parts) -> Hashable:
            return tuple(path.split("/")[-parts:])

        pairs |= _match_unique(set(old) - pairs.keys(), set(new) - set(pairs.values()), ending)
    old_left, new_left = set(old) - pairs.keys(), set(new) - set(pairs.values())
    if len(old_left) == 1 == len(new_left):  # train.py and train_v2.py; their text decides
        pairs[old_left.pop()] = new_left.pop()
    return list(pairs.items())


def _align(old: list[Line], new: list[Line]) -> dict[Line, Line]:
    """The lines of one function."""
    old_texts, new_texts = (_group(sorted(lines), lambda line: line.source) for lines in (old, new))
    matches: dict[Line, Line] = {}
    for text, alike in old_texts.items():
        if len(alike) == len(new_texts.get(text, ())):
            matches.update(zip(alike, new_texts[text], strict=True))
    anchors = sorted(matches)
    old_numbers = [line.number for line in anchors]
    new_numbers = sorted(line.number for line in matches.values())
    # Only lines that were seen are known, so of several alike, each side may have different ones.
    # They will have moved as far as a neighbour has.
    free = {(line.number, line.source): line for line in set(new) - set(matches.values())}
    for line in sorted(set(old) - matches.keys()):
        at = bisect.bisect(old_numbers, line.number)
        shifts = [matches[a].number - a.number for a in anchors[max(at - 1, 0) : at + 1]]
        for shift in shifts or [0]:
            if (line.number + shift, line.source) in free:
                matches[line] = free.pop((line.number + shift, line.source))
                break
    # An edited line lies between the same unchanged ones as before.
    old_left = [line for line in sorted(old) if line not in matches]
    old_runs = _group(old_left, lambda line: bisect.bisect(old_numbers, line.number))
    new_runs = _group(sorted(free.values()), lambda line: bisect.bisect(new_numbers, line.number))
    for run, lines in old_runs.items():
        if len(lines) * len(new_runs.get(run, [])) <= _MAX_COMPARISONS:
            matches |= _match_edited(lines, new_runs.get(run, []))
    return matches


def _match_edited(old: list[Line], new: list[Line]) -> dict[Line, Line]:
    likenesses = {
        (a, b): difflib.SequenceMatcher(None, a.source or "", b.source or "").ratio()
        for a in old
        for b in new
    }
    matches: dict[Line, Line] = {}
    for a, b in sorted(likenesses, key=lambda pair: -likenesses[pair]):
        if likenesses[a, b] >= _MIN_LIKENESS and a not in matches and b not in matches.values():
            matches[a] = b
    return matches
