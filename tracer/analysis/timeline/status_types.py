"""What the page says about the state of a recording. Importing it loads no engine."""

from dataclasses import dataclass


@dataclass
class ProcessEnd:
    """How a process stood when its recording ended."""

    pid: int
    name: str
    rank: int | None
    is_root: bool  # it was attached to or started; or else it is a rank that failed
    exited: bool
    exit_code: int | None  # both are null if it went on, or if that was not recorded
    signal: str | None
    out_of_memory: bool  # the kernel chose to kill it


@dataclass
class SnapshotStatus:
    """A stretch of another recording, which the daemon kept."""

    taken_ns: str
    length_ns: int
    cause: str
    is_growing: bool


@dataclass
class RecordingStatus:
    """Whether a recording goes on, and how its job ended."""

    state: str  # live, finished or interrupted
    until_ns: str
    ends: list[ProcessEnd]  # empty while it is live
    snapshot: SnapshotStatus | None
    path_word: str  # its absolute path, quoted for a shell
