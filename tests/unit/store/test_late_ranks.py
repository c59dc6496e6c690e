"""Ranks that become known after a process's first rows were written."""

import json

import pytest

from tests.support.recordings import MS, START_NS, Builder, run_tracer
from tracer.store.database import Database
from tracer.store.reader import Reader

# By pid and millisecond: the rank as written, and as it must be read.
ROWS = {
    (1, 10): (None, 3),
    (1, 20): (0, 3),  # what its environment said
    (1, 60): (3, 3),
    (1, 90): (5, 5),  # it has joined another group
    (2, 10): (None, None),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    builder = Builder(tmp_path_factory.mktemp("late") / "recording")
    builder.process(1, rank=5, early_rank=3, early_until_ns=START_NS + 50 * MS)
    builder.process(2)
    stack = builder.line(1, "step()")
    for (pid, ms), (written, _) in ROWS.items():
        builder.span("aten::mm", ms * MS, MS, stack, pid=pid, rank=written)
        builder.samples(1, stack, start=(ms - 10) * MS, pid=pid, rank=written)
    return builder.finish()


@pytest.mark.parametrize(("table", "time"), [("spans", "start_ns"), ("samples", "time_ns")])
def test_sql_and_batches_give_early_rows_the_later_rank(path, table, time):
    expected = {(pid, START_NS + ms * MS): rank for (pid, ms), (_, rank) in ROWS.items()}
    with Database() as database, Reader([path], database) as reader:
        queried = reader.rows(f"SELECT pid, {time}, rank FROM {table}")
        rows = [row for _, batch in reader.batches(table) for row in batch.to_pylist()]
    assert {(pid, ns): rank for pid, ns, rank in queried} == expected
    assert {(row["pid"], row[time]): row["rank"] for row in rows} == expected


def test_an_export_has_it_too(path):
    lines = run_tracer("export", path, "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["rank"] for line in lines] == [rank for _, rank in ROWS.values()]
