"""Writes Prometheus's text format.

The client library's writer takes 13 µs a line, which for the thousands of lines of a busy daemon
is most of a scrape.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Labels = tuple[str, ...]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@dataclass(frozen=True, eq=False)
class Family:
    """A metric's name, help text and label names."""

    name: str  # after `tracer_`. A counter's ends in `_total`
    meaning: str
    labels: Labels = ()
    bounds_ns: tuple[int, ...] = ()  # of a histogram's buckets


# A histogram's value is its sum followed by its buckets, not cumulative. Times are in
# nanoseconds here, and in seconds in the text.
Sample = tuple[Family, Labels, float | Sequence[int]]


def render(samples: Iterable[Sample]) -> bytes:
    families: dict[Family, list[str]] = {}
    for family, values, value in samples:
        lines = families.get(family) or families.setdefault(family, _heading(family))
        name, labels = f"tracer_{family.name}", _labels(family.labels, values)
        if isinstance(value, int | float):
            number = value / 1e9 if "_seconds" in name else value
            lines.append(f"{name}{{{labels}}} {number}\n" if labels else f"{name} {number}\n")
            continue
        bounds = _bounds(family.bounds_ns)
        for bound, count in zip(bounds, itertools.accumulate(value[1:]), strict=True):
            lines.append(f'{name}_bucket{{{labels},le="{bound}"}} {count}\n')
        lines.append(f"{name}_count{{{labels}}} {count}\n{name}_sum{{{labels}}} {value[0] / 1e9}\n")
    return "".join(itertools.chain.from_iterable(families.values())).encode()


@functools.cache
def _bounds(bounds_ns: tuple[int, ...]) -> list[str]:
    return [*(repr(bound / 1e9) for bound in bounds_ns), "+Inf"]


def _heading(family: Family) -> list[str]:
    kind = "counter" if family.name.endswith("_total") else "gauge"
    return [
        f"# HELP tracer_{family.name} {family.meaning}\n",
        f"# TYPE tracer_{family.name} {'histogram' if family.bounds_ns else kind}\n",
    ]


@functools.lru_cache(maxsize=8192)
def _labels(names: Labels, values: Labels) -> str:
    pairs = zip(names, values, strict=True)
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in pairs)
