"""Against SeaweedFS, with ClickHouse as a second reader."""

import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.paths import DOCS
from tests.support.recordings import MS, SHAPE_ERROR, Builder, model_steps, run_tracer, training
from tests.support.storage import KEY, SECRET, SeaweedFS, add_flush, globbed, isolate, wait_for
from tracer.model.errors import TracerError

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]

PAGE = DOCS / "reference/fleet.md"
FLEET = "s3://traces/fleet"
CLICKHOUSE = """
import json, sys
from chdb.session import Session

with Session() as session:
    for statement in json.load(sys.stdin):
        if text := str(session.query(statement, "JSONCompact")):
            print(json.dumps(json.loads(text)["data"]))
"""


@pytest.fixture(scope="module")
def weed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    server = SeaweedFS(folder)
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder, server.endpoint)
        try:
            server.start()
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="module")
def fleet(weed, tmp_path_factory):
    """Three hosts, whose ids of spans, stacks and frames collide."""
    folder = tmp_path_factory.mktemp("fleet")
    paths = [training(folder / "node-a", seconds=10)]
    for host, steps in (("node-b", 3), ("node-c", 5)):
        builder = Builder(folder / host, host)
        builder.process()
        builder.samples(10 * steps, builder.line(steps, "elsewhere()"))
        paths.append(model_steps(builder, steps).finish())
    run_tracer("upload", folder, FLEET)
    return paths


def clickhouse(statements):
    """In its own process, since it brings its own Arrow and AWS SDK."""
    statements = [
        f"{each} SETTINGS output_format_json_quote_64bit_integers = 0" for each in statements
    ]
    output = subprocess.check_output(
        [sys.executable, "-c", CLICKHOUSE], input=json.dumps(statements), text=True
    )
    return [json.loads(line) for line in output.splitlines()]


def as_json(*arguments):
    return json.loads(run_tracer(*arguments, "--json").stdout)


@contextlib.contextmanager
def started(*arguments, program=("-m", "tracer"), **streams):
    with subprocess.Popen([sys.executable, *program, *arguments], **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_readers_see_in_the_bucket_what_they_see_on_disk(fleet):
    for by in ("line", "op"):
        assert (
            as_json("report", FLEET, "--by", by)["rows"]
            == (as_json("report", *fleet, "--by", by)["rows"])
        )
    findings = [(f["kind"], f["line"]) for f in as_json("diagnose", f"{FLEET}/host=node-b")]
    assert findings and findings == [(f["kind"], f["line"]) for f in as_json("diagnose", fleet[1])]
    assert "aten::addmm" in run_tracer("explain", f"{FLEET}/date=2026-09-21", "train.py:31").stdout
    exported = [run_tracer("export", "--format=jsonl", r) for r in (f"{FLEET}/host=*-a", fleet[0])]
    assert exported[0].stdout == exported[1].stdout


def test_serve_reads_the_bucket_and_finds_what_comes_later(fleet):
    url = "s3://traces/growing"
    run_tracer("upload", fleet[1], url)
    impatient = "from tracer.cli import main, reading; reading._REFRESH_SECONDS = 0.2; main()"
    arguments = ["serve", url, "--listen=127.0.0.1:0"]
    with started(*arguments, program=("-c", impatient), stdout=subprocess.PIPE) as serve:
        base, token = serve.stdout.readline().decode().split()[-1].split("#token=")

        def hosts():
            headers = {"Authorization": f"Bearer {token}"}
            answer = httpx.get(f"{base}api/v1/recordings", headers=headers, timeout=60)
            return [each["host"] for each in answer.json()]

        assert hosts() == ["node-b"]
        run_tracer("upload", fleet[0], url)
        wait_for(lambda: hosts() == ["node-b", "node-a"])


def test_the_documented_queries_agree_with_report(weed, fleet):
    text = "".join(re.findall(r"```sql\n(.*?)```", PAGE.read_text(), re.DOTALL))
    text = text.replace("http://storage:8333", weed.endpoint)
    text = text.replace("'KEY', 'SECRET'", f"'{KEY}', '{SECRET}'")
    operators, hosts, lines, errors = clickhouse(text.split(";\n")[:-1])

    def rows(url, by):
        return as_json("report", url, "--by", by, "--limit", 0)["rows"]

    assert sorted(operators) == sorted(
        [row["name"], row["calls"], row["self_ns"]]
        for row in rows(FLEET, "op")
        if row["kind"] == "op"
    )
    assert len(hosts) == 3
    for host, calls, median_ns in hosts:
        (row,) = (row for row in rows(f"{FLEET}/host={host}", "op") if row["name"] == "aten::mm")
        assert (calls, median_ns) == (row["calls"], pytest.approx(row["p50_ns"], rel=0.01))
    assert sorted(lines) == sorted(
        [row["file"], row["line"], states["running"], states.get("gil", 0)]
        for row in rows(FLEET, "line")
        if "running" in (states := row["states_ns"])
    )
    assert errors == [[SHAPE_ERROR["message"], as_json("report", FLEET)["errors"]["count"], 2]]


def test_refusals_are_explained(weed, fleet, monkeypatch):
    with pytest.raises(TracerError, match=r"no recordings under|bucket's name"):
        run_tracer("report", "s3://absent/fleet")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(TracerError, match=r"SIGNATURE_DOES_NOT_MATCH.*AWS_SECRET_ACCESS_KEY"):
        run_tracer("report", FLEET)


def test_an_outage_and_a_killed_uploader_lose_nothing(weed, tmp_path):
    builder = Builder(tmp_path / "recs/job", max_bytes=150_000)
    builder.process()
    url, log = "s3://traces/outage", tmp_path / "log"
    command = ["upload", "--watch", "--interval=0.2", "--state", tmp_path / "state"]
    command += [tmp_path / "recs", url]

    def in_bucket():
        return globbed(weed.files, "traces/outage", "spans", "id")

    def record(flushes):
        """At a pace that lets the uploader see each flush before the flight recorder drops it."""
        for _ in range(flushes):
            count = add_flush(builder, 50)
            written = (builder.path / "manifest.json").read_bytes()
            wait_for(lambda w=written: w in map(Path.read_bytes, tmp_path.glob("state/*/*/*/man*")))
        return count

    with log.open("w") as errors:
        with started(*command, stderr=errors):
            count = record(3)
            wait_for(lambda: len(in_bucket()) == count)
            weed.process.send_signal(signal.SIGSTOP)  # requests hang
            record(10)
        with started(*command, stderr=errors) as uploader:
            record(5)
            weed.kill()  # requests fail
            uploaded_until_ns = builder.manifest.started_ns + count * 10 * MS
            while (builder.manifest.dropped_before_ns or 0) <= uploaded_until_ns:
                record(1)
            wait_for(lambda: "NETWORK_CONNECTION" in log.read_text())
            weed.start()
            count = record(5)
            wait_for(lambda: "works again" in log.read_text())
            builder.finish()
            uploader.terminate()
            assert uploader.wait() == 0, log.read_text()

    assert in_bucket() == list(range(1, count + 1))
    source = f"s3('{weed.endpoint}/traces/outage/**/spans/*.parquet', '{KEY}', '{SECRET}')"
    assert clickhouse([f"SELECT count(), uniqExact(id) FROM {source}"]) == [[[count, count]]]
    report = as_json("report", url, "--by=op")
    assert (report["rows"][0]["calls"], report["summary"]["notes"]) == (count, [])


def test_a_round_trip_with_the_bucket_in_the_host_name(weed, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", weed.endpoint.replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "virtual")
    path = training(tmp_path / "job", seconds=3)
    run_tracer("upload", path, "s3://traces/virtual")
    assert globbed(weed.files, "traces/virtual", "spans", "id")
    assert as_json("report", "s3://traces/virtual")["rows"] == as_json("report", path)["rows"] != []
