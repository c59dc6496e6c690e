"""The trace options. A field here is a flag of `attach`, `run` and `daemon attach`, a key of the
daemon's rules, and a field of the requests on its socket and over HTTP.

A field's type is `bool`, `bool | None` if it has both flags, a `Literal` of strings, a type
annotated with a `Syntax` (see syntax.py), or a tuple of such, which makes its flag repeatable. A
session finds it in `Settings.options`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from tracer.model.code import PACKAGE
from tracer.model.step_rule import StepRule, parse_step_rule
from tracer.model.syntax import Budget, Syntax, Value

# ruff: noqa: RUF009 (`option` makes a dataclass field)

_MAX_REPEATS = 32


def option(default: Value, description: str, *, key: str = "", flag: str = "") -> Value:
    """Declare an option.

    `key` is its name in TOML and JSON, by default the field's. `flag` is its name on the command
    line, by default `--key`, or `--no-key` for a `bool` that is true unless it is given. With
    `--key/--no-key` it has both.
    """
    metadata: dict[str, object] = {"description": description, "flag": flag}  # pydantic reads it
    if key:
        metadata["alias"] = key
    if isinstance(default, tuple):
        metadata["max_length"] = _MAX_REPEATS
    return dataclasses.field(default=default, metadata=metadata)


class UserProbe(NamedTuple):
    """The functions that a `--probe` names."""

    library: str
    glob: str

    def __str__(self) -> str:
        return f"{self.library}:{self.glob}"


def _parse_probe(text: str) -> UserProbe:
    probe = UserProbe(*text.partition(":")[::2])
    if not probe.library or not probe.glob or probe.glob.startswith(":"):
        raise ValueError(f"{text!r} is not LIB:GLOB, such as 'libm.so.6:pow*'.")
    return probe


PROBE = Syntax(_parse_probe, "LIB:GLOB", examples=("libm.so.6:pow*",))
STEP = Syntax(parse_step_rule, "auto|off|range:NAME|op:NAME|FILE:LINE")


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """The trace options that decide what is probed. Modules of `probes/` see them as
    `context.options`, and a daemon's targets share a library's plan if they agree on them."""

    detail: Literal["ops", "all"] = option(
        "ops", "`ops` leaves out view, allocation and metadata operators."
    )
    probes: tuple[Annotated[UserProbe, PROBE], ...] = option(
        (), "Also trace these functions of a mapped library.", flag="--probe"
    )
    python_calls: bool = option(
        False, "Python function spans, where the interpreter has USDT markers for them."
    )
    step: Annotated[StepRule, STEP] = option(
        StepRule(), "What marks a step. `auto` takes the optimizer, or a call that recurs evenly."
    )


@dataclass(frozen=True, kw_only=True)
class TraceOptions(ProbeOptions):
    """How a target is to be traced."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    budget_percent: Budget = option(
        2.0, "Most slowdown allowed, in percent. `off` traces every call.", key="budget"
    )
    children: bool = option(True, "Follow child processes.")
    memory: bool = option(
        False, "Follow every tensor's allocation and free. Traces every call, outside the budget."
    )
    own: tuple[Annotated[str, PACKAGE], ...] = option(
        (), "Count this installed package as your own code."
    )
    source_files: bool | None = option(
        None,
        "Keep source files whole and unmasked, or keep only the lines that ran. Default: the "
        "functions that ran, without comments and with credentials masked.",
        flag="--source-files/--no-source-files",
    )

    def __post_init__(self) -> None:
        if self.memory:  # only the open calls can name an allocation's operator and forward line
            object.__setattr__(self, "budget_percent", None)

    def as_json(self) -> dict[str, object]:
        """The trace options alone, as a request to the daemon has them."""
        return {each.key: each.spell(getattr(self, each.name)) for each in declared_options()}


@dataclass(frozen=True)
class DeclaredOption:
    """What a field of `TraceOptions` says about itself."""

    name: str
    key: str
    flag: str  # empty unless it was declared
    description: str
    default: Any
    is_repeatable: bool
    syntax: Syntax[Any] | None
    choices: tuple[str, ...]

    def spell(self, value: Any) -> object:
        spell = self.syntax.spell if self.syntax else lambda plain: plain
        return list(map(spell, value)) if self.is_repeatable else spell(value)


def declared_options() -> list[DeclaredOption]:
    return [_declaration(field) for field in dataclasses.fields(TraceOptions)]


def _declaration(field: "dataclasses.Field[Any]") -> DeclaredOption:
    is_repeatable = get_origin(field.type) is tuple
    item = get_args(field.type)[0] if is_repeatable else field.type
    return DeclaredOption(
        name=field.name,
        key=field.metadata.get("alias", field.name),
        flag=field.metadata["flag"],
        description=field.metadata["description"],
        default=field.default,
        is_repeatable=is_repeatable,
        syntax=next((each for each in get_args(item) if isinstance(each, Syntax)), None),
        choices=get_args(item) if get_origin(item) is Literal else (),
    )
