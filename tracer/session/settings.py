"""All that a session is told: the user's trace options, and what its command adds to them."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from tracer.model.options import ProbeOptions, TraceOptions
from tracer.spec import Choose, Options


@dataclass(frozen=True)
class Settings:
    """How one session traces, and where it records."""

    options: TraceOptions
    output: Path | None  # None for a new dated folder
    max_disk_bytes: int
    hold_at_load: bool = False  # whether a process waits while a library that it loads is probed
    choose: Choose | None = None  # see `spec.Options`
    max_age_s: float | None = None  # older spans and samples are removed
    reading_group: int | None = None  # if set, the files stay root's and this group may read them
    times_device: bool = False  # whether a launched job loads our library, to time its kernels

    @property
    def plan_options(self) -> Options:
        """What the plan of a library depends on."""
        names = [field.name for field in dataclasses.fields(ProbeOptions)]
        asked = {name: getattr(self.options, name) for name in names}
        # Traced steps have them. Where every call is traced they cost too much to come unasked.
        allocations = self.options.memory or self.options.budget_percent is not None
        return Options(
            **asked, hold_at_load=self.hold_at_load, allocations=allocations, choose=self.choose
        )


def as_ratio(percent: float | None) -> float | None:
    return None if percent is None else percent / 100
