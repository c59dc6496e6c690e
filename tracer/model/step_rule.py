"""What `--step` says marks a step."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal


@dataclass(frozen=True)
class StepRule:
    """`auto`, `off`, or the range, operator or line that the user named."""

    kind: Literal["auto", "off", "range", "op", "line"] = "auto"
    name: str = ""  # of the range or the operator, or the end of the file's path
    line: int = 0

    def __str__(self) -> str:
        if self.kind == "line":
            return f"{self.name}:{self.line}"
        return f"{self.kind}:{self.name}" if self.name else self.kind

    def names(self, span_kind: str, span_name: str) -> bool:
        """Whether this rule names such a span. It may be a glob, and leave out a namespace."""
        if self.kind not in ("range", "op") or (span_kind == "range") != (self.kind == "range"):
            return False
        spellings = (span_name, span_name.rpartition("::")[2])
        return any(each == self.name or fnmatchcase(each, self.name) for each in spellings)

    def is_at(self, file: str, line: int | None) -> bool:
        return line == self.line and f"/{file}".endswith(f"/{self.name.lstrip('/')}")


def parse_step_rule(text: str) -> StepRule:
    text = text.strip()
    if text.lower() in ("auto", "off"):
        return StepRule("auto" if text.lower() == "auto" else "off")
    prefix, _, name = text.partition(":")
    if prefix.lower() in ("range", "op") and name.strip():
        return StepRule("range" if prefix.lower() == "range" else "op", name.strip())
    file, _, line = text.rpartition(":")
    if file and line.isascii() and line.isdigit() and 0 < int(line) < 2**31:
        return StepRule("line", file.removeprefix("./"), int(line))
    raise ValueError(f"{text!r} is not auto, off, range:NAME, op:NAME or FILE:LINE.")
