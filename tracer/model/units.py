"""Numbers and lists, as they read in a sentence. Importing it loads no engine."""

from collections.abc import Iterable

_MAX_RUNS = 12


def time_text(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if (value := nanoseconds / size) >= 0.9995:
            return f"{value:,.{1 if value < 99.95 else 0}f} {unit}"
    return f"{nanoseconds:.0f} ns"


def long_time_text(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 9.95 else f"{seconds:.1f} s"


def size_text(number: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if (value := number / scale) >= 0.9995:
            return f"{value:,.{1 if value < 99.95 else 0}f} {unit}"
    return f"{number:.0f} B"


def share_text(part: float, whole: float) -> str:
    share = min(part / whole, 1) if whole else 0
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def flops_text(per_second: float) -> str:
    prefix, size = ("T", 1e12) if per_second >= 0.9995e12 else ("G", 1e9)
    return f"{per_second / size:,.{1 if per_second < 99.95 * size else 0}f} {prefix}FLOP/s"


def shapes_text(shapes: Iterable[Iterable[int] | None] | None) -> str:
    """The sizes of each tensor in brackets, without the arguments that were None."""
    return " ".join(f"[{'×'.join(map(str, each))}]" for each in shapes or () if each is not None)


def times_text(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def ordinal(number: int) -> str:
    ending = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{ending}"


def ranks_text(ranks: Iterable[int]) -> str:
    """`rank 1`, or `ranks 0, 2-7`."""
    ordered = sorted(set(ranks))
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    words = [f"{r[0]}-{r[-1]}" if len(r) > 2 else ", ".join(map(str, r)) for r in runs]
    listed = ", ".join(words[:_MAX_RUNS]) + ", …" * (len(words) > _MAX_RUNS)
    return f"rank{'s' * (len(ordered) > 1)} {listed}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
