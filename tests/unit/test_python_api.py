"""`tracer.open`."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pytest

import tracer
from tests.support.recordings import (
    HOSTILE,
    MS,
    SECOND,
    START_NS,
    detailed,
    hostile,
    run_tracer,
    start,
    training,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with tracer.open(detailed(tmp_path_factory.mktemp("model"))) as recording:
        yield recording


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    with tracer.open(str(training(tmp_path_factory.mktemp("loop"), seconds=3))) as recording:
        yield recording


def test_spans_have_their_line_and_module(model):
    spans = model.spans()
    assert isinstance(spans, pa.Table)
    assert len(spans) == model.summary().spans
    assert spans["start_ns"].to_pylist() == sorted(spans["start_ns"].to_pylist())
    columns = ("file", "line", "function", "module", "module_class", "duration_ns")
    by_name = {row["name"]: tuple(row[name] for name in columns) for row in spans.to_pylist()}
    assert by_name["aten::linear"] == ("/job/model.py", 12, "forward", "fc", "Linear", 2 * MS)
    assert by_name["AddmmBackward0"] == ("/job/train.py", 33, "step", "fc", "Linear", 3 * MS)
    assert by_name["aten::sum"][:5] == ("/job/train.py", 32, "step", None, None)


def test_samples_have_their_line_and_their_native_function(loop):
    samples = loop.samples().to_pylist()
    assert len(samples) == 900
    sample = next(each for each in samples if each["line"] == 31)
    assert (sample["function"], sample["native_function"]) == ("step", "sgemm")


def test_ids_of_two_recordings_do_not_mix(model, loop):
    both = tracer.open(*model.paths, *loop.paths)
    query = "SELECT recording, line FROM SPANS WHERE name = $name GROUP BY ALL ORDER BY ALL"
    assert both.sql(query, name="aten::linear").to_pydict() == {
        "recording": [0, 1],
        "line": [12, 31],
    }


def test_sums_are_integers_where_they_fit(loop):
    sums = loop.sql("SELECT sum(weight_ns) AS small, sum(time_ns) AS large FROM samples")
    assert sums.schema.types == [pa.int64(), pa.decimal128(38, 0)]
    assert sums["small"].to_pylist() == [9 * SECOND]


def test_text_stays_text(tmp_path):
    recording = tracer.open(hostile(tmp_path))
    assert recording.sql("FROM spans WHERE file = $file", file=HOSTILE)["module"].to_pylist() == [
        HOSTILE
    ]


def test_a_query_changes_no_later_one(model):
    before = model.spans()
    model.sql("DROP VIEW spans; CREATE TEMP TABLE spans AS SELECT 1")
    assert model.spans() == before


@pytest.mark.parametrize("by", ["line", "op", "module"])
def test_reports_are_those_of_the_command(model, by):
    printed = json.loads(run_tracer("report", *model.paths, "--by", by, "--json").stdout)
    assert json.loads(json.dumps(dataclasses.asdict(model.report(by=by)))) == printed


def test_findings_explanations_and_trees(model):
    printed = json.loads(run_tracer("diagnose", *model.paths, "--json").stdout)
    assert [dataclasses.asdict(finding) for finding in model.findings()] == printed != []
    assert model.explain("model.py:12").operator == "aten::addmm"
    assert model.tree(0).verbosity == 0


@pytest.mark.parametrize(
    "times",
    [
        (1, 2),
        ("1000ms", "-1s"),
        (timedelta(seconds=1), -1.0),
        tuple(datetime.fromtimestamp(START_NS / SECOND + at, timezone.utc) for at in (1, 2)),
    ],
)
def test_ways_to_name_a_range(loop, times):
    view = loop.between(*times)
    assert view.started_ns - START_NS == pytest.approx(SECOND, abs=1000)
    assert view.until_ns - START_NS == pytest.approx(2 * SECOND, abs=1000)
    assert loop.until_ns - loop.started_ns == 3 * SECOND


def test_a_view_stays_as_it_was_until_it_is_refreshed(tmp_path, monkeypatch):
    builder = start(tmp_path / "live")
    monkeypatch.chdir(tmp_path)
    recording = tracer.open("live")
    monkeypatch.chdir("/")
    builder.span("aten::add", 0, 1)
    builder.flush()
    assert (len(recording.refreshed().spans()), len(recording.spans())) == (1, 0)


def test_threads_can_share_a_view(loop):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: loop.report("op"), range(3))
    assert others == [first, first]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: tracer.open(), "No recording"),
        (lambda _: tracer.open("/absent"), "does not exist"),
        (lambda recording: recording.sql("FROM spanz"), "The tables are spans"),
        (lambda recording: recording.report(by="colour"), "Give one of: line"),
        (lambda recording: recording.explain("model.py"), "not a place"),
        (lambda recording: recording.between("soon"), "not a time"),
        (lambda recording: recording.between(0.02, 0.01), "must begin before"),
        (lambda recording: recording.between(START_NS), "outside the recording"),
        (lambda recording: recording.for_ranks(3), "No process has rank 3"),
    ],
)
def test_mistakes_are_explained(model, mistake, message):
    with pytest.raises(tracer.TracerError, match=message):
        mistake(model)
