"""A DuckDB engine with bounded memory and threads that never reaches for the network."""

import contextlib
import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator

import duckdb
from typing_extensions import Self

from tracer.model.log import ignoring

_log = logging.getLogger(__name__)


class Abandoned(Exception):
    """Nobody waits for the answer any more."""


class Database:
    """An engine in memory, which spills what does not fit to a temporary folder.

    It closes on exit from `with`, or else with its last reference.
    """

    def __init__(self, memory_mb: int = 512, threads: int = 4) -> None:
        self._memory_mb = memory_mb
        self._thread = threading.local()
        self._spill = ""
        with ignoring(_log, OSError):  # on a read-only system, queries must fit in memory
            self._spill = tempfile.mkdtemp(prefix="tracer-")
        self._cleanup = weakref.finalize(self, _remove, self._spill)
        self._connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": f"{memory_mb}MB",
                "preserve_insertion_order": False,
                "python_enable_replacements": False,
                "temp_directory": self._spill,
                "threads": threads,
            }
        )
        # The cache goes by name, and a name under /dev/fd soon stands for another file.
        with ignoring(_log, duckdb.CatalogException):  # older versions have no such cache
            self._connection.execute("SET enable_external_file_cache = false")

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """Return a connection for one thread. Its temporary tables and views are its own."""
        cursor = self._connection.cursor()
        cursor.execute("SET enable_progress_bar = false")
        return cursor

    @contextlib.contextmanager
    def allowing(self, memory_mb: int) -> Iterator[None]:
        """Set another limit on memory, for all cursors, for a while."""
        with self.cursor() as cursor:
            cursor.execute(f"SET memory_limit = '{memory_mb:d}MB'")
            try:
                yield
            finally:
                with ignoring(_log, duckdb.OutOfMemoryException):  # others hold more just now
                    cursor.execute(f"SET memory_limit = '{self._memory_mb:d}MB'")

    def work_until(self, abandoned: threading.Event) -> None:
        """Make this thread's queries raise `Abandoned` once that is set. One that runs goes on."""
        self._thread.abandoned = abandoned

    def check_wanted(self) -> None:
        if (abandoned := getattr(self._thread, "abandoned", None)) and abandoned.is_set():
            raise Abandoned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._cleanup()


def _remove(folder: str) -> None:
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
