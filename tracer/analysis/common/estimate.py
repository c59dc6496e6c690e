"""An estimated number of calls, with its bounds. Importing it loads no engine."""

from typing import NamedTuple

_TOLERANCE = 0.02
_MAX_UNPLACED = 0.05  # of the calls seen


class Estimate(NamedTuple):
    """How many calls some spans stand for. Estimates of separate spans add up."""

    best: float = 0
    low: float = 0
    high: float = 0
    unplaced: float = 0  # calls that were seen, and of which no one can say how often they come

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(*(a + b for a, b in zip(self, other, strict=True)))


def figures_of(estimate: Estimate | None, calls: int) -> tuple[int | None, list[int] | None]:
    """Return `estimated_calls`, and `estimated_calls_range` unless that is right within 2%."""
    if estimate is None or estimate.unplaced > _MAX_UNPLACED * calls:
        return None, None
    best, low, high, _ = estimate
    is_close = max(best - low, high - best) <= _TOLERANCE * best or round(low) == round(high)
    return round(best) if best > calls else None, None if is_close else [round(low), round(high)]
