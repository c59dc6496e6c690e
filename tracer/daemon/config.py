"""The daemon's config file. docs/reference/daemon.md is its reference."""

# ruff: noqa: RUF009 (`setting` makes a dataclass field)

import bisect
import codecs
import pwd
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tracer.api.server.launch import parse_listen
from tracer.daemon import values
from tracer.daemon.protocol import DEFAULT_SOCKET
from tracer.daemon.values import BadValue, record, setting, several
from tracer.model.errors import TracerError
from tracer.session.settings import probe_from
from tracer.spec import Options, UserProbe

DEFAULT_PATH = Path("/etc/tracer/config.toml")
_MAX_BYTES = 1 << 18
_SEE_DOCS = (
    "Fix it, and try it with `tracer daemon check`. docs/reference/daemon.md lists every setting."
)


def _name(value: Any) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", values.text(value), re.ASCII):
        raise ValueError("use up to 64 letters, digits, dots, dashes and underscores.")
    return str(value)


def _pattern(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(values.text(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}.") from None


def _uid(value: Any) -> int:
    if type(value) is int and 0 <= value < 2**32 - 1:
        return value
    try:
        return pwd.getpwnam(values.text(value)).pw_uid
    except KeyError:
        raise ValueError(f"there is no user {value!r}. A number will do too.") from None


def _cgroup(value: Any) -> str:
    if not values.text(value).startswith(("/", "*")):
        raise ValueError("begin with / or *, as in /system.slice/train.service.")
    return str(value)


def _listen(value: Any) -> str:
    if value != "off":
        parse_listen(values.text(value))
    return str(value)


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """How a target is to be traced, by a rule or on request."""

    budget_percent: float | None = setting(values.budget, 2.0, key="budget")
    detail: Literal["ops", "all"] = setting(values.one_of("ops", "all"), "ops")
    probes: tuple[UserProbe, ...] = setting(several(lambda v: probe_from(values.text(v)), 32), ())
    python_calls: bool = setting(values.flag, False)
    children: bool = setting(values.flag, True)
    source_files: bool = setting(values.flag, True)

    @property
    def options(self) -> Options:
        return Options(self.detail, self.probes, self.python_calls)


@dataclass(frozen=True, kw_only=True)
class Rule(Wishes):
    name: str = setting(_name)
    command: re.Pattern[str] | None = setting(_pattern, None)
    uid: int | None = setting(_uid, None, key="user")
    cgroup: str | None = setting(_cgroup, None)

    def __post_init__(self) -> None:
        if self.command is None and self.uid is None and self.cgroup is None:
            raise ValueError("it would match every process. Give it a command, user or cgroup.")


@dataclass(frozen=True)
class Http:
    listen: str = setting(_listen, "127.0.0.1:9747")
    user: str | None = setting(values.text, None)
    token_file: Path | None = setting(values.path, None)
    tls_cert: Path | None = setting(values.path, None)
    tls_key: Path | None = setting(values.path, None)
    hosts: tuple[str, ...] = setting(several(values.text, 64), ())
    private_metrics: bool = setting(values.flag, False)
    control: bool = setting(values.flag, True)

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together.")


@dataclass(frozen=True)
class Users:
    allow: bool = setting(values.flag, True)
    max_targets: int = setting(values.count, 8)
    max_budget: float | None = setting(values.budget, None)
    yama: bool = setting(values.flag, True)


@dataclass(frozen=True)
class Recorder:
    max_disk: int = setting(values.size, 10 * 10**9)
    target_disk: int = setting(values.size, 10**9)
    max_age_s: float = setting(values.seconds, 3600.0, key="max_age")
    keep_before_s: float = setting(values.seconds, 60.0, key="keep_before")
    keep_after_s: float = setting(values.seconds, 10.0, key="keep_after")
    keep_for_s: float = setting(values.seconds, 7 * 86400.0, key="keep_for")
    keep_errors: bool = setting(values.flag, True)
    stall_s: float | None = setting(values.seconds_or_off, 60.0, key="stall")


def _rules(value: Any) -> tuple[Rule, ...]:
    if isinstance(value, dict):
        raise ValueError("write [[rule]], with two pairs of brackets.")
    rules: tuple[Rule, ...] = several(record(Rule), 256)(value)
    for index, rule in enumerate(rules):
        if any(rule.name == earlier.name for earlier in rules[:index]):
            raise BadValue((index, "name"), f"there is a rule named {rule.name} already.")
    return rules


@dataclass(frozen=True)
class Config:
    state: Path = setting(values.path, Path("/var/lib/tracer"))
    socket: Path = setting(values.path, DEFAULT_SOCKET)
    http: Http = setting(record(Http), Http())
    users: Users = setting(record(Users), Users())
    recorder: Recorder = setting(record(Recorder), Recorder())
    rules: tuple[Rule, ...] = setting(_rules, (), key="rule")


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
        document = tomllib.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        problem, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        # What runs on to the end of the file, such as an open bracket, began after what parses.
        line = int(found[1]) if found else _parsed_prefix(lines, len(lines))[0] + 1
        raise TracerError(f"{name}:{line}: {problem}.", _SEE_DOCS) from None
    try:
        return record(Config)(document)
    except BadValue as error:
        raise TracerError(f"{name}:{_line_of(error.where, lines)}: {error}", _SEE_DOCS) from None


def _decode(raw: bytes, name: str) -> str:
    """Notepad and PowerShell may begin a file with a byte order mark, and may write UTF-16."""
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    raw, encoding = (raw, "utf-16") if is_wide else (raw.removeprefix(codecs.BOM_UTF8), "utf-8")
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise TracerError(f"{name}:{line}: this is not valid text.", "Save it as UTF-8.") from None


def _line_of(where: tuple[str | int, ...], lines: list[str]) -> int:
    """tomllib keeps no positions, so this finds the shortest part of the file that has the key."""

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
            return count, tomllib.loads("\n".join(lines[:count]))
        except (ValueError, RecursionError):
            continue
    return 0, {}
