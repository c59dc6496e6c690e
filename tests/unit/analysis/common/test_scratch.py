"""Analyses that share a reader share no tables."""

from tests.support.paths import DATA
from tracer.analysis.calltree.explain import explain_line
from tracer.analysis.common.places import WantedLine
from tracer.analysis.diagnosis.checks import examine
from tracer.analysis.diff.profile import find_loop, read_profile
from tracer.analysis.reports.by_name import REPORTS
from tracer.export.excerpt import Excerpt
from tracer.store.database import Database
from tracer.store.reader import Reader


def test_every_analysis_runs_after_every_other_and_leaves_no_table():
    with Database() as database, Reader([DATA / "recordings/format-1"], database) as reader:
        loop = find_loop(reader)
        for report in REPORTS.values():
            report(reader, None)
        assert explain_line(reader, WantedLine("train.py", 49), None).operator
        examine(reader)
        assert sum(1 for _ in Excerpt(reader).by_start()) == 1917
        assert read_profile(reader, loop).calls
        assert find_loop(reader) == loop
        assert reader.rows("SELECT table_name FROM duckdb_tables()") == []
