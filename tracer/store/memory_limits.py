"""Keeps a long-lived process that reads or writes recordings small."""

import os
import sys

from tracer.linux import heap

# Arrow and DuckDB load these if they are installed: 40 MB for pandas, and 10 for the rest.
_UNWANTED = ("pandas", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs")

# What a server's queries may take. The memory is DuckDB's share of 500 MB, beside the caches.
cache_share = 1.0  # of their usual size
query_mb, query_threads = 128, 2


class _Unwanted:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _UNWANTED:
            raise ModuleNotFoundError(f"{name} is left out to save memory", name=name)


def skip_optional_imports() -> None:
    """Call it before Arrow is imported. Recordings in a bucket are then out of reach."""
    sys.meta_path.insert(0, _Unwanted)


def share_one_heap() -> None:
    """Each thread's own heap, and Arrow's, would keep what it has freed. Children inherit this."""
    os.environ.update(
        ARROW_DEFAULT_MEMORY_POOL="system", MALLOC_ARENA_MAX="1", OPENBLAS_NUM_THREADS="1"
    )
    heap.use_one_arena()
