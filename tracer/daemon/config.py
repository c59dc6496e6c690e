"""The daemon's config file. docs/reference/daemon.md is its reference."""

import bisect
import json
import pwd
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tomli
from pydantic import AfterValidator, BeforeValidator, Field

from tracer.api.server.launch import listen_or_off
from tracer.daemon.protocol import DEFAULT_SOCKET
from tracer.daemon.validation import BadValue, Table, validate
from tracer.model.errors import TracerError
from tracer.model.options import TraceOptions
from tracer.model.parsing import is_off, parse_duration
from tracer.model.syntax import Budget, Count, Duration, Size, Syntax, Text
from tracer.store.activity import MIN_SLOW_FACTOR

DEFAULT_PATH = Path("/etc/tracer/config.toml")
_MAX_BYTES = 1 << 18
_SEE_DOCS = (
    "Fix it, and try it with `tracer daemon check`. docs/reference/daemon.md lists every setting."
)


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", text, re.ASCII):
        raise ValueError("use up to 64 letters, digits, dots, dashes and underscores.")
    return text


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}.") from None


def _uid(text: str) -> int:
    if text.isascii() and text.isdigit() and int(text) < 2**32 - 1:
        return int(text)
    try:
        return pwd.getpwnam(text).pw_uid
    except KeyError:
        raise ValueError(f"there is no user {text!r}. A number will do too.") from None


def _cgroup(text: str) -> str:
    if not text.startswith(("/", "*")):
        raise ValueError("begin with / or *, as in /system.slice/train.service.")
    return text


def _path(text: str) -> Path:
    if not text.startswith("/"):
        raise ValueError(f"{text!r} is not an absolute path.")
    return Path(text)


def _duration_or_off(text: str) -> float | None:
    return None if is_off(text) else parse_duration(text)


def _factor_or_off(text: str) -> float | None:
    if is_off(text):
        return None
    number = re.fullmatch(r"(\d{1,9}(?:\.\d*)?) *[x×]?", text.strip(), re.ASCII)
    if not number or float(number[1]) < MIN_SLOW_FACTOR:
        raise ValueError(
            f'give how many times as long as a typical step, from {MIN_SLOW_FACTOR} up, or "off".'
        )
    return float(number[1])


_Path = Annotated[Path, Syntax(_path)]
_DurationOrOff = Annotated[float | None, Syntax(_duration_or_off, takes_numbers=True)]
_FactorOrOff = Annotated[float | None, Syntax(_factor_or_off, takes_numbers=True)]


@dataclass(frozen=True, kw_only=True)
class Rule(TraceOptions):
    """A `[[rule]]`: which processes the daemon traces unasked, and how."""

    name: Annotated[str, Syntax(_name)]
    command: Annotated[re.Pattern[str], Syntax(_pattern)] | None = None
    uid: Annotated[int, Syntax(_uid, takes_numbers=True)] | None = field(
        default=None, metadata={"alias": "user"}
    )
    cgroup: Annotated[str, Syntax(_cgroup)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.command is None and self.uid is None and self.cgroup is None:
            raise ValueError("it would match every process. Give it a command, user or cgroup.")


@dataclass(frozen=True)
class Http(Table):
    """`[http]`: the page, the API and the metrics."""

    listen: Annotated[str, Syntax(listen_or_off, takes_numbers=True)] = "127.0.0.1:9747"
    user: Text | None = None
    token_file: _Path | None = None
    metrics_token_file: _Path | None = None
    tls_cert: _Path | None = None
    tls_key: _Path | None = None
    hosts: Annotated[tuple[Text, ...], Field(max_length=64)] = ()
    private_metrics: bool = False
    control: bool = True

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together.")


@dataclass(frozen=True)
class Users(Table):
    """`[users]`: what those who are not root may ask for."""

    allow: bool = True
    max_targets: Count = 8
    max_budget: Budget = None
    yama: bool = True


@dataclass(frozen=True)
class Recorder(Table):
    """`[recorder]`: how much of the past is kept, and when a snapshot is taken."""

    max_disk: Size = 10 * 10**9
    target_disk: Size = 10**9
    max_age_s: Duration = field(default=3600.0, metadata={"alias": "max_age"})
    keep_before_s: Duration = field(default=60.0, metadata={"alias": "keep_before"})
    keep_after_s: Duration = field(default=10.0, metadata={"alias": "keep_after"})
    keep_for_s: Duration = field(default=7 * 86400.0, metadata={"alias": "keep_for"})
    keep_errors: bool = True
    stall_s: _DurationOrOff = field(default=60.0, metadata={"alias": "stall"})
    slow_step: _FactorOrOff = None


def _require_array(given: object) -> object:
    if isinstance(given, dict):
        raise ValueError("write [[rule]], with two pairs of brackets.")
    return given


def _require_distinct(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    for index, rule in enumerate(rules):
        if any(rule.name == earlier.name for earlier in rules[:index]):
            raise BadValue((index, "name"), f"there is a rule named {rule.name} already.")
    return rules


_Rules = Annotated[
    tuple[Rule, ...],
    Field(max_length=256),
    BeforeValidator(_require_array),
    AfterValidator(_require_distinct),
]


@dataclass(frozen=True)
class Config(Table):
    """The whole file."""

    state: _Path = Path("/var/lib/tracer")
    socket: _Path = DEFAULT_SOCKET
    http: Http = field(default_factory=Http)
    users: Users = field(default_factory=Users)
    recorder: Recorder = field(default_factory=Recorder)
    rules: _Rules = field(default=(), metadata={"alias": "rule"})


def load_config(path: Path | None) -> Config:
    """Without `path`, the default file, which need not exist."""
    try:
        with open(path or DEFAULT_PATH, "rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        if path is None and isinstance(error, FileNotFoundError):
            return Config()
        raise TracerError(
            f"Cannot read {path or DEFAULT_PATH}: {error.strerror}.",
            "Name the config file with --config.",
        ) from None
    return parse_config(raw, str(path or DEFAULT_PATH))


def parse_config(raw: bytes, name: str) -> Config:
    if len(raw) > _MAX_BYTES:
        raise TracerError(f"{name} is too large for a config file.", _SEE_DOCS)
    lines = _decode(raw, name).replace("\r\n", "\n").removesuffix("\n").split("\n")
    try:
        document = tomli.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        problem, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        # What runs on to the end of the file, such as an open bracket, began after what parses.
        line = int(found[1]) if found else _parsed_prefix(lines, len(lines))[0] + 1
        raise TracerError(f"{name}:{line}: {problem}.", _SEE_DOCS) from None
    try:
        return validate(Config, document)
    except BadValue as error:
        raise TracerError(f"{name}:{_line_of(error.where, lines)}: {error}", _SEE_DOCS) from None


def _decode(raw: bytes, name: str) -> str:
    """Notepad and PowerShell may begin a file with a byte order mark, and may write UTF-16."""
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise TracerError(f"{name}:{line}: this is not valid text.", "Save it as UTF-8.") from None


def _line_of(where: tuple[str | int, ...], lines: list[str]) -> int:
    """tomli keeps no positions, so this finds the shortest part of the file that has the key."""

    def has_it(count: int) -> bool:
        value: Any = _parsed_prefix(lines, count)[1]
        try:
            for key in where:
                value = value[key]
        except LookupError:
            return False
        return True

    end = bisect.bisect_left(range(len(lines) + 1), True, key=has_it)
    return _parsed_prefix(lines, end - 1)[0] + 1  # a value may take several lines


def _parsed_prefix(lines: list[str], most: int) -> tuple[int, dict[str, Any]]:
    """The longest run of at most so many first lines that is valid TOML, and what it holds."""
    for count in range(most, 0, -1):
        try:
            return count, tomli.loads("\n".join(lines[:count]))
        except (ValueError, RecursionError):
            continue
    return 0, {}
