"""Validates TOML and JSON against a dataclass, and words the first mistake for the user."""

import dataclasses
import difflib
import functools
from typing import Any, TypeVar, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

Record = TypeVar("Record")

_UNKNOWN_KEY = "unexpected_keyword_argument"
_PROBLEMS = {
    "dataclass_type": "expected a table of settings.",
    "tuple_type": "expected a list, in square brackets.",
    "too_long": "expected a list of at most {max_length}.",
    "bool_type": "expected true or false.",
    "bool_parsing": "expected true or false.",
    "literal_error": "expected {expected}.",
}


class Table:
    """The base of the dataclasses that are validated. An unknown key is a mistake."""

    __pydantic_config__ = ConfigDict(extra="forbid")


class BadValue(ValueError):
    """A mistake, and the keys and indices that lead to it."""

    def __init__(self, where: tuple[str | int, ...], problem: str) -> None:
        super().__init__(where, problem)
        self.where = where
        self.problem = problem

    def __str__(self) -> str:
        keys = ".".join(key for key in self.where if isinstance(key, str))
        return f"{keys}: {self.problem}" if keys else self.problem


def validate(kind: type[Record], data: object) -> Record:
    """Make a `kind` of plain data, or raise `BadValue`."""
    try:
        record: Record = _adapter(kind).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as error:
        # A misspelt key comes first, since it is also why another is missing.
        first = min(error.errors(), key=lambda each: each["type"] != _UNKNOWN_KEY)
        raise _bad_value(kind, first) from None
    return record


@functools.cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _bad_value(kind: type, error: ErrorDetails) -> BadValue:
    where, context = error["loc"], error.get("ctx", {})
    if isinstance(raised := context.get("error"), BadValue):
        return BadValue((*where, *raised.where), raised.problem)
    if raised is not None:
        return BadValue(where, str(raised))
    if error["type"] == "missing":
        return BadValue(where[:-1], f"{where[-1]} is missing.")
    if error["type"] == _UNKNOWN_KEY:
        keys = _keys_at(kind, where[:-1])
        close = difflib.get_close_matches(str(where[-1])[:100], keys, 1)
        hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(keys) or 'none'}."
        return BadValue(where, f"there is no such setting. {hint}")
    template = _PROBLEMS.get(error["type"])
    return BadValue(where, template.format_map(context) if template else f"{error['msg']}.")


def _keys_at(kind: Any, where: tuple[str | int, ...]) -> list[str]:
    while not dataclasses.is_dataclass(kind):  # a tuple of them, perhaps annotated
        kind = get_args(kind)[0]
    fields = {each.metadata.get("alias", each.name): each for each in dataclasses.fields(kind)}
    keys = tuple(key for key in where if isinstance(key, str))
    return _keys_at(fields[keys[0]].type, keys[1:]) if keys else list(fields)
