"""Temporary tables that belong to one run of one analysis."""

import itertools
import logging

import duckdb
from typing_extensions import Self

from tracer.model.log import ignoring
from tracer.store.reader import Reader

_log = logging.getLogger(__name__)
_numbers = itertools.count()


class Scratch:
    """Makes temporary tables under names that nothing else uses, and drops them on exit."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._tables: list[str] = []

    def table(self, select: str, **parameters: object) -> str:
        """Store the rows of `select`, and return the name of their table."""
        name = f"scratch_{next(_numbers)}"
        self.reader.rows(f"CREATE TEMP TABLE {name} AS {select}", **parameters)
        self._tables.append(name)
        return name

    def drop(self, *tables: str) -> None:
        """Free some tables early."""
        for name in tables:
            self._tables.remove(name)
            self.reader.rows(f"DROP TABLE {name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A generator that is abandoned may outlive its reader, whose tables went with it.
        with ignoring(_log, duckdb.ConnectionException):
            self.drop(*self._tables)
