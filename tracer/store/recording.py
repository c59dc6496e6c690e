"""What a recording says about itself. Cheap: no segment is opened and no engine is loaded."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from tracer.model.errors import TracerError
from tracer.model.text import valid
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, load_manifest

# A writer replaces the manifest every two seconds or sooner.
_LIVE_WITHIN_NS = 10 * 10**9


@dataclass
class Recording:
    path: Path
    manifest: Manifest  # an empty one if the file is damaged
    has_manifest: bool = True
    warnings: list[str] = field(default_factory=list)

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
    def until_ns(self) -> int:
        manifest = self.manifest
        reached = max((process.until_ns for process in manifest.processes), default=0)
        return max(manifest.started_ns, manifest.ended_ns or reached or manifest.updated_ns)


def open_recording(path: Path) -> Recording:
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
