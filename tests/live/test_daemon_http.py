"""A daemon in a pid namespace of its own, where no request can name a process that is not ours."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from tests.support.fuzzing import fuzz
from tests.support.harness import TIMEOUT_S, wait_until
from tests.support.recordings import run_tracer
from tests.support.storage import FolderDouble, globbed, isolate
from tracer.store.manifest_file import load_manifest
from tracer.store.remote import bucket

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

JOB = "import gc, time\nwhile True: gc.collect(0); time.sleep(0.02)"
SCRIPT = """
for job in 1 2 3; do "$0" -c "$1" & echo "job $!"; done
"$0" -m tracer daemon --config config.toml &
wait
"""
CONFIG = """
state = "{folder}/state"
http.listen = "127.0.0.1:0"
recorder = {{ max_age = "6s", keep_before = "2s", keep_after = "1s" }}
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    (folder / "config.toml").write_text(CONFIG.format(folder=folder))
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    settings = {"TRACER_SOCKET": str(folder / "socket"), "TRACER_TOKEN": "secret"}
    with (
        open(folder / "log", "w") as output,
        subprocess.Popen(
            [*namespace, "sh", "-c", SCRIPT, sys.executable, JOB],
            cwd=folder,
            env={**os.environ, **settings},
            stdout=output,
            stderr=output,
        ) as process,
    ):
        log = (folder / "log").read_text
        try:
            url = wait_until(lambda: re.search(r"http://[\d.:]+", log()), "it listens")[0]
            headers = {"Authorization": "Bearer secret"}
            with httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_S) as http:
                jobs = [int(pid) for pid in re.findall(r"^job (\d+)", log(), re.MULTILINE)]
                target = http.post("/api/v1/targets", json={"pid": jobs[0]}).json()["id"]
                yield SimpleNamespace(
                    url=url, http=http, state=folder / "state", log=log, target=target, jobs=jobs
                )
        finally:
            process.kill()
            print(log())


def test_all_that_the_flight_recorder_drops_or_keeps_is_uploaded_once(
    daemon, tmp_path, monkeypatch
):
    isolate(monkeypatch, tmp_path, "")
    storage = FolderDouble(tmp_path / "s3")
    monkeypatch.setattr(bucket, "connect", lambda: ("double", storage))
    (recording,) = daemon.state.glob(f"recordings/{daemon.target:06d}-*")
    has_dropped = False
    while not has_dropped:
        has_dropped = load_manifest(recording).dropped_before_ns is not None
        assert len(run_tracer("upload", daemon.state, "s3://traces").stdout.split()) == 1
        daemon.http.post(f"/api/v1/targets/{daemon.target}/keep").raise_for_status()
        flushed_ns = load_manifest(recording).updated_ns
        wait_until(lambda at=flushed_ns: load_manifest(recording).updated_ns > at, "it flushes")
    daemon.http.post(f"/api/v1/targets/{daemon.target}/detach").raise_for_status()
    run_tracer("upload", daemon.state, "s3://traces")

    ids = globbed(storage.files, "traces", "spans", "id")
    assert len(ids) == len(set(ids))
    collections = sum(t.count for t in load_manifest(recording).totals if t.kind == "gc")
    assert globbed(storage.files, "traces", "spans", "kind").count("gc") == collections > 0
    notes = json.loads(run_tracer("report", "--json", "s3://traces").stdout)["summary"]["notes"]
    assert not [note for note in notes if re.search("missing from|removed|window of", note)]


def test_no_generated_request_is_a_server_error(daemon, tmp_path):
    _, attached, spare = daemon.jobs
    target = daemon.http.post("/api/v1/targets", json={"pid": attached}).json()["id"]
    url, facts = f"{daemon.url}/#token=secret", {"pid": spare, "target": target}
    # Those that end the target come last, so that the others meet a live one.
    first = "--include-path-regex=targets|recordings$|metrics"
    fuzz(url, tmp_path, first, "--exclude-operation-id-regex=^(detach|remove)", **facts)
    statuses = fuzz(url, tmp_path, "--include-operation-id-regex=^(detach|remove)", **facts)
    assert {"POST /api/v1/targets", "DELETE /api/v1/targets/{target}"} <= statuses.keys()
    assert [operation for operation, seen in statuses.items() if min(seen) >= 300] == []
    assert "Traceback" not in daemon.log()
