"""Every view of a large selection works within a limit on memory that its spans would exceed."""

import pytest

from tests.support.large_recordings import write_recording
from tests.support.recordings import SECOND, START_NS
from tests.support.served import client_for
from tests.unit.api.test_routes import get
from tracer.analysis.reports.by_name import REPORTS
from tracer.export.excerpt import Excerpt
from tracer.recordings import Recordings
from tracer.store.database import Database
from tracer.store.reader import Reader

SPANS, LIMIT_MB = 96_000, 32
EVERY_SPAN = {"match": "aten"}  # by name, which costs the most

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("large"), SPANS, has_everything=True)


@pytest.fixture
def client(path, monkeypatch):
    monkeypatch.setattr("tracer.store.memory_limits.query_mb", LIMIT_MB)
    monkeypatch.setattr("tracer.store.memory_limits.query_threads", 1)
    monkeypatch.setattr("tracer.api.engine._MAX_MB", LIMIT_MB)
    return client_for(path)


def test_the_limit_is_too_small_without_a_folder_to_spill_to(client, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    answer = client.get("/api/v1/report", params=EVERY_SPAN)
    assert answer.status_code == 409 and "more memory" in answer.text


def test_every_route_answers(client):
    rows = {by: get(client, "report", by=by, limit=1000, **EVERY_SPAN)["rows"] for by in REPORTS}
    assert [sum(row["calls"] for row in rows[by]) for by in ("line", "op")] == [SPANS, SPANS]
    assert sum(row["calls"] for row in rows["kernel"]) == SPANS // 4
    source = get(client, "source", file="/job/model.py", **EVERY_SPAN)["lines"]
    assert sum(line["calls"] for line in source) == SPANS
    flame = get(client, "flame", **EVERY_SPAN)
    assert flame["total_ns"] == sum(line["span_ns"] for line in source)
    assert get(client, "search", **EVERY_SPAN)["count"] == SPANS
    lanes = get(client, "devices", start_ns=START_NS, end_ns=START_NS + 2 * SECOND, **EVERY_SPAN)
    assert sum(run[2] for lane in lanes["lanes"] for run in lane["runs"]) == SPANS // 4
    assert "device-idle" in [each["kind"] for each in get(client, "findings")["findings"]]


def test_an_export_has_every_span(path):
    with Database(2 * LIMIT_MB, 1) as database, Recordings(Reader([path], database)) as whole:
        view = whole.select(**EVERY_SPAN)
        exported = view.analyze(lambda r: sum(s.kind != "gap" for s in Excerpt(r).by_start(True)))
    assert exported == SPANS + SPANS // 4
