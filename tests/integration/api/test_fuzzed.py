import subprocess
import sys

import pytest

from tests.support.fuzzing import fuzz
from tests.support.recordings import MS, PID, SECOND, START_NS, detailed, hostile, hostile_details
from tests.support.stepping import stepping

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


def test_no_generated_request_is_a_server_error(tmp_path):
    recordings = [
        make(tmp_path / make.__name__) for make in (detailed, hostile, hostile_details, stepping)
    ]
    command = [sys.executable, "-m", "tracer", "serve", *recordings, "--listen=127.0.0.1:0"]
    log = tmp_path / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as serve,
    ):
        try:
            statuses = fuzz(
                serve.stdout.readline().split()[-1],
                tmp_path,
                recording=0,
                span_id=1,
                start_ns=START_NS,
                end_ns=START_NS + SECOND,
                file="/job/train.py",
                by="op",
                index=3,
                tid=PID,
                time_ns=START_NS + MS // 2,
            )
        finally:
            serve.kill()
            print(log.read_text())
    assert "GET /api/v1/timeline" in statuses
    assert [operation for operation, seen in statuses.items() if 200 not in seen] == []
    assert log.read_text() == ""
