"""Where recordings lie in the state folder. The HTTP server finds them by this alone."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

RECORDINGS, KEPT = "recordings", "kept"


def folders_by_id(state: Path, shelves: Iterable[str]) -> dict[int, Path]:
    return {
        int(match[1]): state / shelf / entry.name
        for shelf in shelves
        for entry in os.scandir(state / shelf)
        if (match := re.match(r"([0-9]{6,15})-", entry.name)) and entry.is_dir()
    }
