"""Temporary tables that belong to one run of one analysis."""

import itertools
import logging
from collections.abc import Callable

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

    def recursive(self, first: str, following: Callable[[str], str]) -> str:
        """Store the rows of `first`, and then in rounds those that follow from the last round's.

        `following` is given that round's table, and must come to select nothing. `WITH RECURSIVE`
        does the same, but holds all that it joins in memory, whatever the limit.
        """
        latest = self.table(first)
        every = self.table(f"FROM {latest} LIMIT 0")
        while self.reader.rows(f"INSERT INTO {every} FROM {latest}")[0][0]:
            before, latest = latest, self.table(f"FROM {every} LIMIT 0")
            self.reader.rows(f"INSERT INTO {latest} {following(before)}")
            self.drop(before)
        self.drop(latest)
        return every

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
