"""Schemathesis against a server that the test started. This is also its module of hooks."""

import json
import os
import subprocess
import sys
import zlib

import httpx

from tests.support.paths import REPOSITORY

_FACTS = "FUZZING_FACTS"


def fuzz(url, folder, *options, examples=10, **facts):
    """Fails on any 5xx, or an answer that breaks its schema. Returns the statuses by operation.

    `facts` are parameters with values that the server knows, since chance would rarely hit one.
    The fact `pid` replaces every pid that is sent.
    """
    base, token = url.split("#token=")
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{base}api/v1/openapi.json"]
    command += ["-H", f"Authorization: Bearer {token}", "--seed=1", f"--max-examples={examples}"]
    command += ["--checks=not_a_server_error,response_schema_conformance", "--no-shrink"]
    command += ["--phases=coverage,fuzzing", "--generation-database=none", "--warnings=off"]
    command += ["--suppress-health-check=all", "--request-timeout=120", "--continue-on-failure"]
    environment = {
        **os.environ,
        "NO_PROXY": "*",
        "PYTHONPATH": str(REPOSITORY),
        "SCHEMATHESIS_HOOKS": __name__,
        _FACTS: json.dumps(facts),
    }
    run = subprocess.run(
        [*command, *options], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    statuses = {}
    for line in (folder / "answers").read_text().splitlines():
        operation, _, status = line.rpartition(" ")
        statuses.setdefault(operation, set()).add(int(status))
    return statuses


def before_call(_context, case, _kwargs):
    facts = json.loads(os.environ[_FACTS])
    if isinstance(case.body, dict) and "pid" in case.body:
        case.body["pid"] = facts["pid"]
    if zlib.crc32(ascii((case.path_parameters, case.query, case.body)).encode()) % 3:
        for given in (case.path_parameters, case.query):
            for name in facts.keys() & (given.keys() if isinstance(given, dict) else ()):
                given[name] = facts[name]


def after_call(_context, case, response):
    with open("answers", "a") as answers:
        print(case.operation.label, response.status_code, file=answers)
    if (case.operation.label, response.status_code) == ("POST /api/v1/targets", 201):
        # Or every further request to attach would be refused before its options are used.
        request = response.request
        headers = {"Authorization": request.headers["Authorization"]}
        url = f"{request.url.partition('?')[0]}/{response.json()['id']}"
        httpx.delete(url, headers=headers, timeout=120).raise_for_status()


if _FACTS in os.environ:
    import schemathesis

    schemathesis.hook(before_call)
    schemathesis.hook(after_call)
