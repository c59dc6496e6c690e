"""Keeps a long-lived process that reads or writes recordings small."""

import ctypes
import os
import sys
from typing import Any

# Arrow and DuckDB load these if they are installed: 40 MB for pandas, and 10 for the rest.
_UNWANTED = ("pandas", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs")
_M_ARENA_MAX = -8


def stay_lean() -> None:
    """Call it before numpy and Arrow are imported. Recordings in a bucket are then out of reach."""
    modules: dict[str, Any] = sys.modules
    for name in _UNWANTED:
        modules.setdefault(name, None)


def share_one_heap() -> None:
    """Each thread's own heap, and Arrow's, would keep what it has freed. It is inherited."""
    os.environ.update(
        ARROW_DEFAULT_MEMORY_POOL="system", MALLOC_ARENA_MAX="1", OPENBLAS_NUM_THREADS="1"
    )
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
