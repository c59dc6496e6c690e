"""What a recording says about itself. Cheap: no segment is opened and no engine is loaded."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tracer.model.errors import TracerError
from tracer.model.text import valid
from tracer.store.manifest import Manifest, ProcessInfo
from tracer.store.manifest_file import MANIFEST_NAME, load_manifest

# A writer replaces the manifest every two seconds or sooner.
_LIVE_WITHIN_NS = 10 * 10**9


ALL_TIME = (0, 2**63 - 1)


class Hole(NamedTuple):
    """A stretch of time for which a table's rows are missing; all zero if they have no times."""

    table: str
    start_ns: int = 0
    end_ns: int = 0


@dataclass(frozen=True)
class Recording:
    """A recording's folder and manifest, with what a reader found out about them."""

    path: Path
    manifest: Manifest  # an empty one if the file is damaged
    has_manifest: bool = True
    warnings: list[str] = field(default_factory=list)
    holes: tuple[Hole, ...] = ()
    lost_spans: tuple[int, int] | None = None  # how many of how many, where that is known
    within: tuple[int, int] = ALL_TIME  # the range that a reader was narrowed to

    @property
    def name(self) -> str:
        return valid(self.path.absolute().name)

    @property
    def state(self) -> str:
        """`live`, `finished`, or `interrupted` if the tracer did not get to close it."""
        if self.manifest.ended_ns is not None:
            return "finished"
        recent = abs(time.time_ns() - self.manifest.updated_ns) < _LIVE_WITHIN_NS
        return "live" if recent else "interrupted"

    @property
    def started_ns(self) -> int:
        return max(self.manifest.started_ns, self.within[0])

    @property
    def kept_from_ns(self) -> int:
        """The start, or the time before which rows were removed for their age or for space."""
        return max(self.started_ns, self.manifest.dropped_before_ns or 0)

    @property
    def is_whole(self) -> bool:
        """Whether it has every row from its start on."""
        return self.kept_from_ns == self.manifest.started_ns and not self.holes

    @property
    def until_ns(self) -> int:
        manifest = self.manifest
        reached = max((process.until_ns for process in manifest.processes), default=0)
        ended_ns = manifest.ended_ns or reached or manifest.updated_ns
        return max(self.started_ns, min(ended_ns, self.within[1]))

    def longest_stretch(self, holes: Iterable[Hole]) -> tuple[int, int] | None:
        """Return the longest stretch of its time that has none of these holes."""
        stretches, reached_ns = [], self.kept_from_ns
        for start_ns, end_ns in [*sorted(hole[1:] for hole in holes), (self.until_ns, 0)]:
            if start_ns > reached_ns:
                stretches.append((reached_ns, start_ns))
            reached_ns = max(reached_ns, end_ns)
        return max(stretches, key=lambda each: each[1] - each[0], default=None)

    def sampled_ns(self, process: ProcessInfo) -> int:
        """Return how much of a process's time lies outside the holes in the samples."""
        return process.until_ns - process.started_ns - self.missing_ns(process, "samples")

    def missing_ns(self, process: ProcessInfo, *tables: str) -> int:
        """Return how much of a process's time lies in a hole of each of these tables at once."""
        stretches = [(process.started_ns, process.until_ns)]
        for table in tables:
            stretches = [
                (max(start_ns, hole.start_ns), min(end_ns, hole.end_ns))
                for start_ns, end_ns in stretches
                for hole in self.holes
                if hole.table == table and hole.start_ns < end_ns and start_ns < hole.end_ns
            ]
        return sum(end_ns - start_ns for start_ns, end_ns in stretches)


def open_recording(path: Path) -> Recording:
    """Read a recording's manifest. One that is damaged gives a warning, not an error."""
    try:
        return Recording(path, load_manifest(path))
    except PermissionError as error:
        raise TracerError(
            f"Cannot read {path}: {error.strerror}.",
            "A recording is private to the user who made it: read it as that user, or chown it.",
        ) from error
    except (OSError, ValueError) as error:
        if not (path / "spans").is_dir():
            raise TracerError(
                f"{path} is not a recording." if path.exists() else f"{path} does not exist.",
                "Name a folder that `tracer attach` or `tracer run` wrote.",
            ) from error
        reason = error.strerror if isinstance(error, OSError) else error
        warning = (
            f"{path / MANIFEST_NAME} is unreadable ({reason}), "
            "so coverage, overhead and lost events are unknown."
        )
        return Recording(path, Manifest("", 0, 0, ""), False, [valid(warning)])
