"""Value types that carry their own parser, for the command line, TOML and JSON alike.

pydantic finds the parser in the annotation. It is imported only by whoever validates with it, so
a command that reads its options with click does not pay its 0.1 s and 10 MB.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

from tracer.model import parsing

if TYPE_CHECKING:
    from pydantic_core import CoreSchema

Value = TypeVar("Value")

_MAX_TEXT = 1000


@dataclass(frozen=True)
class Syntax(Generic[Value]):
    """How a value is written as text. Use it as `Annotated[Value, Syntax(...)]`."""

    parse: Callable[[str], Value]  # raises ValueError, with a sentence for the user
    metavar: str = "TEXT"
    spell: Callable[[Value], object] = str  # as JSON, which `read` turns back into the value
    takes_numbers: bool = False
    takes_lists: bool = False  # of whole numbers, which `parse` gets with spaces between them
    examples: tuple[object, ...] = ()  # for the API's schema, which cannot state the syntax

    def read(self, given: object) -> Value:
        """Parse a value of TOML or JSON."""
        if self.takes_numbers and type(given) in (int, float):
            given = str(given)
        elif self.takes_lists and isinstance(given, list):
            given = " ".join(map(str, given))
        elif self.takes_lists and isinstance(given, str):
            given = given.replace("\n", " ")
        if not isinstance(given, str) or not 0 < len(given) <= _MAX_TEXT or not given.isprintable():
            number = "a number, or " if self.takes_numbers else ""
            raise ValueError(
                f"expected {number}text in quotes, of 1 to {_MAX_TEXT:,} printable characters."
            )
        return self.parse(given)

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> "CoreSchema":
        from pydantic_core import core_schema

        written: CoreSchema = core_schema.str_schema(min_length=1, max_length=_MAX_TEXT)
        if self.takes_numbers:
            written = core_schema.union_schema([core_schema.float_schema(), written])
        if self.takes_lists:
            numbers = core_schema.list_schema(core_schema.int_schema(), min_length=1)
            written = core_schema.union_schema([written, numbers])
        return core_schema.no_info_plain_validator_function(
            self.read,
            json_schema_input_schema=written,
            serialization=core_schema.plain_serializer_function_ser_schema(self.spell),
        )

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        described: dict[str, Any] = handler(schema)
        return described | {"examples": list(self.examples)} if self.examples else described


def _parse_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**53):
        raise ValueError("expected a whole number above 0.")
    return int(text)


BUDGET = Syntax(
    parsing.parse_budget,
    "PERCENT|off",
    lambda percent: percent or "off",
    takes_numbers=True,
    examples=(2, "5%", "off"),
)
DURATION = Syntax(
    parsing.parse_duration, "DURATION", float, takes_numbers=True, examples=(30, "1h30m")
)
PIDS = Syntax(
    parsing.parse_pids,
    "PID,PID",
    list,
    takes_numbers=True,
    takes_lists=True,
    examples=(12, "12,13"),
)
SIZE = Syntax(parsing.parse_size, "SIZE", int, takes_numbers=True)

Budget = Annotated[float | None, BUDGET]  # in percent; None is `off`
Duration = Annotated[float, DURATION]  # in seconds
Pids = Annotated[tuple[int, ...], PIDS]
Size = Annotated[int, SIZE]  # in bytes
Count = Annotated[int, Syntax(_parse_count, "N", int, takes_numbers=True)]
Text = Annotated[str, Syntax(str)]
