"""Reads the values that people type: durations, sizes, budgets, pids and ranks.

Each parser raises `ValueError`, with a sentence for the user. Ambiguous text is never guessed at.
"""

import math
import re
from decimal import Decimal

_SECOND = 10**9
_UNITS_NS = {
    name: size
    for names, size in (
        ("ns nsec nanosecond nanoseconds", 1),
        ("us µs μs usec microsecond microseconds", 10**3),
        ("ms msec millisecond milliseconds", 10**6),
        ("s sec secs second seconds", _SECOND),
        ("m min mins minute minutes", 60 * _SECOND),
        ("h hr hrs hour hours", 3600 * _SECOND),
        ("d day days", 86400 * _SECOND),
        ("w week weeks", 7 * 86400 * _SECOND),
    )
    for name in names.split()
}
_NUMBER = r"(?:[0-9]{1,19}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?"
_TERM = re.compile(rf"({_NUMBER})\s*([^\W\d_]+|$)\s*")
_MAX_DURATION_S = 1e9
_SIZE_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_MIN_SIZE = 10**6
_MIN_BUDGET, _MAX_BUDGET = 0.5, 100
_MAX_RANKS = 1 << 20


def parse_nanoseconds(text: str) -> int:
    """Read a length of time, such as `500ms`, `1h30m` or `1:30:00`. A bare number is seconds."""
    plain = text.strip()
    if clock := re.fullmatch(r"([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,9})?)", plain):
        plain = "{}h{}m{}s".format(*clock.groups())
    elif pair := re.fullmatch(r"([0-9]+):([0-9]+)", plain):
        first, second = pair.groups()
        raise ValueError(f"{text!r} could mean {first}m{second}s or {first}h{second}m. Give units.")
    _refuse_decimal_comma(text)
    terms = list(_TERM.finditer(plain))
    if not terms or "".join(term[0] for term in terms) != plain:
        raise ValueError(f"{text!r} is not a length of time such as 30s, 2m or 1h30m.")
    total, previous_ns = Decimal(0), math.inf
    for number, unit in (term.groups() for term in terms):
        if not unit and len(terms) > 1:
            raise ValueError(f"in {text!r}, {number} has no unit. Give each part one, as in 1h30m.")
        if unit == "M" and len(terms) == 1:
            raise ValueError(f"{text!r} could mean minutes or months. Write {number}m for minutes.")
        if (unit_ns := _UNITS_NS.get(unit.lower() or "s")) is None:
            raise ValueError(f"in {text!r}, {unit!r} is no unit of time. Use ms, s, m, h, d or w.")
        if unit_ns >= previous_ns:
            raise ValueError(f"in {text!r}, give each unit once and the largest first: 1h30m.")
        total, previous_ns = total + Decimal(number) * unit_ns, unit_ns
    return int(total)


def parse_duration(text: str) -> float:
    """Read a length of time above zero, in seconds. One beyond 31 years counts as that."""
    if text.lstrip().startswith("-") or not (nanoseconds := parse_nanoseconds(text)):
        raise ValueError(f"{text!r} is not a time above 0, such as 30s, 2m or 1h30m.")
    return min(nanoseconds / _SECOND, _MAX_DURATION_S)


def parse_size(text: str) -> int:
    """Read an amount of disk, such as `500MB`, `2G` or `2GiB`, in bytes."""
    _refuse_decimal_comma(text)
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(i?))?(b|bytes)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GiB.")
    size = int(Decimal(match[1]) * (1024 if match[3] else 1000) ** _SIZE_POWERS[match[2] or ""])
    if size < _MIN_SIZE:
        cause = "is too little" if match[2] or match[4] else "has no unit, so it counts bytes"
        raise ValueError(f"{text!r} {cause}: a recording needs at least 1MB.")
    return min(size, 2**62)


def parse_budget(text: str) -> float | None:
    """Read a percentage, or None for `off`."""
    if is_off(text):
        return None
    _refuse_decimal_comma(text)
    match = re.fullmatch(rf"({_NUMBER})\s*(%?)", text.strip())
    percent = float(match[1]) if match else math.nan
    if _MIN_BUDGET <= percent <= _MAX_BUDGET:
        return percent
    problem = f"{text!r} is not `off` or a percentage from {_MIN_BUDGET} to {_MAX_BUDGET}."
    if match and not match[2] and _MIN_BUDGET <= percent * 100 <= _MAX_BUDGET:
        problem += f" If it is a fraction, write {percent * 100:g}%."
    raise ValueError(problem)


def parse_pids(text: str) -> tuple[int, ...]:
    """Read pids with commas or white space between them, as `pgrep` and `pidof` print them."""
    if not (words := _words(text)):
        raise ValueError("there is no pid in it. If it came from pgrep, that found no process.")
    for word in words:
        if re.fullmatch(r"[0-9]+-[0-9]+", word):
            raise ValueError(
                f"{word!r} is a range, which may take in unrelated processes. List each: 12,13."
            )
        if not re.fullmatch(r"[0-9]{1,10}", word) or not 0 < int(word) < 2**31:
            raise ValueError(
                f"{word!r} is not a pid. Give numbers such as 12,13; `pgrep -f NAME` finds them."
            )
    return tuple(dict.fromkeys(map(int, words)))


def parse_ranks(text: str) -> frozenset[int] | None:
    """Read ranks such as `0,2-7`, or None for `all` and `-1`."""
    if text.strip().lower() in ("-1", "all"):
        return None
    ranks: set[int] = set()
    for word in _words(text) or [""]:
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word)):
            raise ValueError(f"{text!r} is not a list of ranks such as 0,2-7, or -1 for all.")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"{word!r} runs backwards. Write {last}-{first}.")
        if len(ranks) + last - first > _MAX_RANKS:
            raise ValueError(f"{text!r} names more than {_MAX_RANKS:,} ranks. Use -1 for all.")
        ranks.update(range(first, last + 1))
    return frozenset(ranks)


def is_off(text: str) -> bool:
    return text.strip().lower() == "off"


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _refuse_decimal_comma(text: str) -> None:
    if re.search("[0-9],[0-9]", text):
        raise ValueError(
            f"the comma in {text!r} could mark decimals or thousands. Write 1.5 or 1500."
        )
