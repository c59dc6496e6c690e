"""Which rows a picture or a search means. Importing it loads no engine."""

from dataclasses import dataclass, replace

from tracer.analysis.selection.criteria import ANY_SPAN, Criteria, Keys
from tracer.store.step_scope import StepScope


@dataclass(frozen=True)
class SpanFilter:
    """The spans that a selection has and the page's filters let through."""

    criteria: Criteria = ANY_SPAN
    within: tuple[int, int] | None = None
    processes: Keys | None = None
    steps: StepScope | None = None
    hidden_kinds: frozenset[str] = frozenset()
    shortest_ns: int = 0
    # If it is given, only calls pass, as reports count them. It has the stacks of a compiler.
    calls_beside: Keys | None = None
    is_counted: bool = False  # only the starts of spans are wanted, so few columns are read

    def for_extent(self, start_ns: int, end_ns: int) -> "SpanFilter | None":
        """The same for rows between these times, so that ranges share what is cached of them.

        None if it passes no such row.
        """
        if self.within is None:
            return self
        if end_ns < self.within[0] or start_ns > self.within[1]:
            return None
        is_inside = self.within[0] <= start_ns and end_ns <= self.within[1]
        return replace(self, within=None) if is_inside else self


EVERYTHING = SpanFilter()
