"""Errors for the user when a query fails."""

import contextlib
from collections.abc import Iterator

import duckdb

from tracer.model.errors import TracerError
from tracer.store.segment_file import DamagedSegment


class OutOfMemory(TracerError):
    """A query went over the database's limit."""

    def __init__(self) -> None:
        super().__init__(
            "The query needs more memory than it may use.",
            "Ask for a shorter range or fewer recordings.",
        )


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn the failure of a query into an error for the user."""
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise OutOfMemory from error
    except (duckdb.Error, DamagedSegment, UnicodeDecodeError) as error:
        reason = str(error).partition("\n")[0]
        raise TracerError(
            f"The recording cannot be queried: {reason}",
            "`tracer export --format jsonl` may still get its spans out.",
        ) from error
    except RuntimeError as error:  # DuckDB's word for Ctrl-C
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
