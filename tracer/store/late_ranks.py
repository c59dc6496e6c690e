"""Gives the rows that were written before a process's rank was known that rank."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracer.store.manifest import ProcessInfo
from tracer.store.schema import TABLES


class _EarlyRows(NamedTuple):
    pid: int
    from_ns: int  # another process may have had the pid before
    until_ns: int
    rank: int


class LateRanks:
    """The corrections to one recording's `rank` columns, for SQL and for Arrow."""

    def __init__(self, processes: Iterable[ProcessInfo]) -> None:
        self._early = [
            _EarlyRows(each.pid, each.started_ns, each.early_until_ns, each.early_rank)
            for each in processes
            if each.early_until_ns is not None
            and each.early_rank is not None
            and 0 <= each.early_rank < 2**31
        ]

    def affects(self, table: str) -> bool:
        return bool(self._early) and "rank" in TABLES[table].names

    def select(self, table: str, rows: str) -> str:
        """Wrap a SELECT of the table's rows."""
        if not self.affects(table):
            return rows
        time = _time_column(table)
        cases = " ".join(
            f"WHEN pid = {pid:d} AND {time} >= {from_ns:d} AND {time} < {until_ns:d} THEN {rank:d}"
            for pid, from_ns, until_ns, rank in self._early
        )
        last_ns = max(each.until_ns for each in self._early)
        rank = f"CASE WHEN {time} >= {last_ns:d} THEN rank {cases} ELSE rank END"
        return f"SELECT * REPLACE ({rank} AS rank) FROM ({rows})"

    def apply(self, table: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self.affects(table) or not batch.num_rows:
            return batch
        pids, times, ranks = (
            batch.column(name).fill_null(-1).to_numpy()
            for name in ("pid", _time_column(table), "rank")
        )
        first_ns = times.min()
        if not (early := [each for each in self._early if each.until_ns > first_ns]):
            return batch
        for pid, from_ns, until_ns, rank in early:
            ranks = np.where((pids == pid) & (times >= from_ns) & (times < until_ns), rank, ranks)
        column = pa.array(ranks.astype(np.int32), mask=ranks < 0)
        return batch.set_column(batch.schema.get_field_index("rank"), "rank", column)


def _time_column(table: str) -> str:
    return "start_ns" if "start_ns" in TABLES[table].names else "time_ns"
