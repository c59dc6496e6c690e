"""Made-up credentials are planted all over a job, and looked for in all that the tracer writes."""

import contextlib
import gzip
import os
import re
import sys

import pyarrow.parquet as pq
import pytest

from tests.support.harness import PROGRAMS, Tracer, line_named
from tests.support.served import client_for

JOB = PROGRAMS / "secrets_job.py"
INLINE = 'import time\ntime.sleep(0.2); login = dict(password="quokka-a")  # quokka-b'
ARGUMENTS = [
    *("--hf-token", "quokka-c", "--api_key=quokka-d", "wandb.api_key=quokka-e"),
    *("https://me:quokka-f@example.com/data", '{"auth": {"password": "quokka-g"}}'),
    *("--max-tokens", "512", "tokenizer=gpt2"),
]


@pytest.fixture(scope="module")
def tracer(tmp_path_factory):
    script = '"$0" -c "$CODE" && "$0" "$@"'
    command = ["sh", "-c", script, sys.executable, JOB, *ARGUMENTS]
    path = tmp_path_factory.mktemp("secrets") / "recording"
    environment = {**os.environ, "CODE": INLINE}
    with contextlib.closing(Tracer(path, "run", "--", *command, env=environment)) as tracer:
        tracer.finish()
    return tracer


def test_the_recording_has_none_of_them_but_has_what_stood_beside_them(tracer):
    files = [path for path in tracer.recording.path.rglob("*") if path.is_file()]
    decoded = "".join(
        str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
        for path in files
    )
    assert "quokka" not in decoded + tracer.log + tracer.summary
    for kept in (
        "fetch postgresql://me:***@db/runs",
        "password=***",
        'wait(max_tokens=512, hf_token="***")',
        'time.sleep(0.2); login = dict(password="***")',
    ):
        assert kept in decoded
    commands = [process["command"] for process in tracer.recording.manifest["processes"]]
    masked = [re.sub(r"quokka-\w", "***", word) for word in ARGUMENTS]
    assert [sys.executable, str(JOB), *masked] in commands


@pytest.mark.parametrize("form", ["jsonl", "chrome", "perfetto", "pprof", "otlp"])
def test_no_export_has_them(tracer, tmp_path, form):
    tracer.recording.command("export", "--format", form, "-o", tmp_path / "out")
    content = (tmp_path / "out").read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    assert b"secrets_job.py" in content and b"quokka" not in content


def test_the_source_keeps_its_line_numbers_and_says_what_it_lacks(tracer):
    client = client_for(tracer.recording.path)
    source = client.get("/api/v1/source", params={"file": str(JOB)}).json()
    lines, original = source["text"].split("\n"), JOB.read_text().splitlines()
    assert len(lines) == len(original)
    assert lines[line_named(JOB, "wait") - 1] == '        wait(max_tokens=512, hf_token="***")'
    left_out = {original[at] for first, last in source["left_out"] for at in range(first - 1, last)}
    assert {"def never_called():", 'UNNAMED = "quokka-2"'} <= left_out
    assert "def wait(**settings):" in lines
