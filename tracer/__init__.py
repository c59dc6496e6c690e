"""See the native operators behind each Python line of a running process.

`tracer.open(PATH)` reads what `tracer attach` or `tracer run` recorded.
"""

# Every process of the tracer imports this module, so it loads nothing until it is used.
from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable

    from tracer.model.errors import TracerError
    from tracer.recordings import Recordings

__all__ = ["Recordings", "TracerError", "__version__", "open"]
__version__ = "0.2.0"

_MODULES = {"Recordings": "tracer.recordings", "TracerError": "tracer.model.errors"}


def open(
    *paths: str | os.PathLike[str], own: str | Iterable[str] = (), memory_mb: int = 512
) -> Recordings:
    """Open recordings, to be read together. Each is a folder or an `s3://` URL.

    `own` names installed packages to count as your own code, as `--own` does.

    Queries that need more than `memory_mb` spill to a temporary folder. A recording that is
    damaged or incomplete opens with a warning. Raises `TracerError` if one cannot be opened.
    """
    from tracer.recordings import open_recordings

    return open_recordings(paths, own, memory_mb)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'tracer' has no attribute {name!r}")
        return getattr(__import__(_MODULES[name], fromlist=[name]), name)
