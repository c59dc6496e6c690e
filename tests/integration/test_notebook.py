"""Runs the cells of examples/time_by_module.ipynb on a real recording."""

import json

import matplotlib
import pytest

import tracer
from tests.support.paths import DATA

NOTEBOOK = DATA.parents[1] / "examples/time_by_module.ipynb"


def test_the_bars_agree_with_the_report_by_module(tmp_path):
    matplotlib.use("agg")
    path = DATA / "recordings/format-1"
    cells = [cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if "outputs" in cell]
    scope = {"RECORDING": path}
    for cell in cells[1:]:
        exec("".join(cell["source"]), scope)
    scope["figure"].savefig(tmp_path / "plot.png")
    names = [label.get_text() for label in scope["axes"].get_yticklabels()]
    forward, backward = (
        dict(zip(names, bars.datavalues * 1e6, strict=True)) for bars in scope["axes"].containers
    )
    leaves = [row for row in tracer.open(path).report("module").rows if row.module]
    assert len(leaves) >= 4
    for row in leaves:
        assert forward[row.module] == pytest.approx(row.self_ns)
        assert backward[row.module] == pytest.approx(row.backward_ns or 0)
