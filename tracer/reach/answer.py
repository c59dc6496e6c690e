"""The answer of `reach`: each matching function was called, was never called, or had no probe."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tracer.binary.elf.symbols import demangle, short_name
from tracer.reach.registered import RegisteredCalls
from tracer.reach.search import Match, Search
from tracer.spec import CallCounter
from tracer.store.frames import Stack, StackTable, place

if TYPE_CHECKING:
    from tracer.session.counts_and_stops import Count
    from tracer.session.temporary import TemporarySession


@dataclass(frozen=True)
class CallingLine:
    """A Python line, and how often it called a function."""

    place: str
    function: str | None
    source: str | None
    calls: int


@dataclass
class Function:
    """A function that the glob matches, and its calls."""

    function: str
    signature: str
    symbol: str
    library: str
    defined_at: str | None
    calls: int | None = None  # None if it had no probe
    at_least: bool = False
    lines: list[CallingLine] = field(default_factory=list)
    reason: str | None = None  # why it had no probe


@dataclass(frozen=True)
class NoSuchSymbol:
    """Why the glob matches nothing, and what comes near it."""

    reason: str
    near_matches: list[dict[str, str]]


@dataclass
class Answer:
    """The result of `reach`. Its fields are those of `--json`."""

    glob: str
    libraries_searched: int
    caveats: list[str]
    called: list[Function] = field(default_factory=list)
    never_called: list[Function] = field(default_factory=list)
    not_probed: list[Function] = field(default_factory=list)
    no_such_symbol: NoSuchSymbol | None = None


def answer_of(search: Search, temporary: "TemporarySession", caveats: list[str]) -> Answer:
    """Once the session has closed."""
    manifest = temporary.session.manifest
    untraced = {library: str(note) for library, note in temporary.session.untraced.items()}
    answer = Answer(search.glob, len(search.searched), [*caveats, *untraced.values()])
    counts: dict[tuple[str, object], list[Count]] = defaultdict(list)
    for count in temporary.session.counts:
        counts[_key(count.counter)].append(count)
    for key, match in {_key(match.counter): match for match in search.matches}.items():
        function = _function(match)
        if key in counts:
            _add_counts(function, counts[key], temporary.stacks)
            function.at_least |= "calls_uncounted" in manifest.counters
            answer.called.append(function)
        elif reason := match.obstacle or untraced.get(function.library):
            function.reason = reason
            answer.not_probed.append(function)
        else:
            function.calls = 0
            answer.never_called.append(function)
    _add_registered(answer, search.registered, temporary.stacks)
    for functions in (answer.called, answer.never_called, answer.not_probed):
        functions.sort(key=lambda each: (-(each.calls or 0), each.function, each.symbol))
    if not search.matches and not answer.called:
        near = [each._asdict() for each in search.near.to(search.glob)]
        answer.no_such_symbol = NoSuchSymbol(_why_nothing_matches(search), near)
    return answer


def _add_registered(answer: Answer, registered: RegisteredCalls, stacks: StackTable) -> None:
    for (kind, name), by_stack in registered.counts.items():
        function = Function(name, name, name, f"({kind})", None, at_least=registered.has_gaps)
        _add_lines(function, by_stack.items(), stacks)
        answer.called.append(function)
    if registered.namespaces:
        answer.caveats.append(
            "Registered functions and passes were matched by name too; those that never ran are "
            "not listed."
            + " They were watched only part of the time: --budget off watches all of it."
            * registered.has_gaps
        )


def _key(counter: CallCounter) -> tuple[str, object]:
    return counter.library, counter.function


def _function(match: Match) -> Function:
    name, defined_at = match.counter.function.name, match.source and place(*match.source)
    return Function(short_name(name), demangle(name), name, match.counter.library, defined_at)


def _add_counts(function: Function, counts: Sequence["Count"], stacks: StackTable) -> None:
    _add_lines(function, ((count.stack_id, count.calls) for count in counts), stacks)
    function.at_least = any(count.was_dropped or not count.calls for count in counts)


def _add_lines(function: Function, by_stack: Iterable[tuple[int, int]], stacks: StackTable) -> None:
    lines: Counter[tuple[str, str | None, str | None]] = Counter()
    for stack_id, calls in by_stack:
        lines[_line(stacks.find(0, stack_id or None))] += calls
    function.calls = max(lines.total(), 1)
    function.lines = [CallingLine(*line, calls) for line, calls in lines.most_common() if calls]


def _line(stack: Stack) -> tuple[str, str | None, str | None]:
    if site := stack.site:
        return place(site.file, site.line), site.function, site.source
    return "(unreadable stack)" if stack.doubt else "(no Python frames)", None, None


def _why_nothing_matches(search: Search) -> str:
    searched, incomplete = len(search.searched), len(search.incomplete)
    if not searched:
        return "No library that --lib names was mapped."
    if search.is_for_source:
        reason = "No function with a symbol is defined there."
        caveat = (
            f"{incomplete} of the {searched} files searched have no debug information, which a "
            "source path needs: build with -g, or give a glob of function names."
        )
    elif libraries := search.near.defining(search.glob):
        return f"In {', '.join(libraries)} that name is not that of a plain function."
    else:
        reason = f"It may be inlined, or in a library that was never loaded ({searched} searched)."
        caveat = f"{incomplete} of them are stripped, and name only what they export."
    return f"{reason} {caveat}" if incomplete else reason
