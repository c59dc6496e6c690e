"""Checks plain data, from TOML or JSON, against the fields of a dataclass."""

import dataclasses
import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tracer.session.settings import budget_from, size_from

Record = TypeVar("Record")
Parser = Callable[[Any], Any]

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class BadValue(ValueError):
    def __init__(self, where: tuple[str | int, ...], problem: str) -> None:
        super().__init__(where, problem)
        self.where = where  # the keys and indices that lead to it
        self.problem = problem

    def __str__(self) -> str:
        keys = ".".join(key for key in self.where if isinstance(key, str))
        return f"{keys}: {self.problem}" if keys else self.problem


def setting(parse: Parser, default: Any = dataclasses.MISSING, key: str | None = None) -> Any:
    """A field that `parse` makes from the value under `key`, or else under the field's name."""
    return dataclasses.field(default=default, metadata={"parse": parse, "key": key})


def record(kind: type[Record]) -> Callable[[Any], Record]:
    described: Any = kind
    fields = {each.metadata["key"] or each.name: each for each in dataclasses.fields(described)}

    def parse(table: Any) -> Record:
        if not isinstance(table, dict):
            raise ValueError("expected a table of settings.")
        for key in table:
            if key not in fields:
                close = difflib.get_close_matches(key[:100], fields, 1)
                hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(fields)}."
                raise BadValue((key,), f"there is no such setting. {hint}")
        for key, field in fields.items():
            if key not in table and field.default is dataclasses.MISSING:
                raise ValueError(f"{key} is missing.")
        return kind(
            **{
                fields[key].name: _under(key, fields[key].metadata["parse"], value)
                for key, value in table.items()
            }
        )

    return parse


def several(parse: Parser, most: int) -> Parser:
    def parse_all(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, list) or len(values) > most:
            raise ValueError(f"expected a list of at most {most}.")
        return tuple(_under(index, parse, value) for index, value in enumerate(values))

    return parse_all


def _under(key: str | int, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except BadValue as error:
        raise BadValue((key, *error.where), error.problem) from None
    except ValueError as error:
        raise BadValue((key,), str(error)) from None


def text(value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 1000 or not value.isprintable():
        raise ValueError("expected text in quotes, of 1 to 1,000 printable characters.")
    return value


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false, without quotes.")
    return value


def count(value: Any) -> int:
    if type(value) is not int or not 0 < value < 2**53:
        raise ValueError("expected a whole number above 0.")
    return value


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"expected one of: {', '.join(choices)}.")
        return value

    return parse


def path(value: Any) -> Path:
    if not text(value).startswith("/"):
        raise ValueError(f"{value!r} is not an absolute path.")
    return Path(value)


def budget(value: Any) -> float | None:
    return budget_from(_spelled(value))


def size(value: Any) -> int:
    return size_from(_spelled(value))


def seconds(value: Any) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,20})?) ?([smhd]?)", _spelled(value))
    if not match or not float(match[1]):
        raise ValueError(
            f'{_spelled(value)!r} is not a time above 0, such as "30s", "15m" or "2d".'
        )
    return min(float(match[1]) * _SECONDS[match[2]], 1e9)


def seconds_or_off(value: Any) -> float | None:
    return None if value == "off" else seconds(value)


def _spelled(value: Any) -> str:
    return str(value) if type(value) in (int, float) else text(value)
