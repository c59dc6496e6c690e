"""What the user asked for."""

from dataclasses import dataclass
from pathlib import Path

from tracer.analysis.verbosity import Verbosity
from tracer.spec import Options


@dataclass(frozen=True)
class Settings:
    options: Options
    output: Path | None
    duration_s: float | None
    budget_percent: float | None
    follow_children: bool
    max_disk_bytes: int
    follow: Verbosity | None = None  # how to print statements as they run, if at all

    @property
    def budget(self) -> float | None:
        return None if self.budget_percent is None else self.budget_percent / 100
