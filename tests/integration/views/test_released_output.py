"""Format 1 recordings give what release 0.1.0 gave for them (see tests/data/released).

A field may be added anywhere. Any other difference fails, unless `CORRECTED` gives its reason.
"""

import json
import lzma
import re

import pytest
from google.protobuf.json_format import MessageToDict

from tests.support.export_readers import read_otlp, read_perfetto, read_pprof
from tests.support.paths import DATA
from tests.support.recordings import run_tracer

RELEASED = DATA / "released"
OUTPUTS = sorted(str(path.relative_to(RELEASED))[:-3] for path in RELEASED.glob("*/*.xz"))
# Where the release was wrong: a pattern of `recording/command: path.to.value`, and why.
CORRECTED = {
    r".*: summary\.spans": "it counted gaps as spans",
    r"format-1/report-line: rows\.0\.(total|self)_ns": "it left out a call inside an open one",
}


def arguments_of(command):
    match command.split("-"):
        case ["report", "tree", level]:
            return ["report", "-v", level, "--json"]
        case ["report", by]:
            return ["report", "--by", by, "--json"]
        case ["export", format_]:
            return ["export", "--format", format_]
    return [command, "--json"]


def decoded(command, content):
    match command:
        case "export-jsonl":
            return [json.loads(line) for line in content.splitlines()]
        case "export-otlp":
            return [
                vars(each) | {"span": MessageToDict(each.span) | {"attributes": None}}
                for each in read_otlp(content)
            ]
        case "export-perfetto":
            fields = ("name", "kind", "start", "end", "args", "stack")
            return [
                {name: getattr(each, name) for name in fields}
                | {"track": MessageToDict(each.track), "flows": list(each.event.flow_ids)}
                for each in read_perfetto(content)
            ]
        case "export-pprof":
            profile = read_pprof(content)
            return vars(profile) | {"samples": list(map(vars, profile.samples))}
    return json.loads(content)


def differences(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, "(missing)"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif new != (pytest.approx(old, rel=1e-9) if isinstance(old, float) else old):
        yield path.lstrip("."), old, new


def test_an_addition_is_no_difference_and_a_loss_is_one():
    old = {"rows": [{"calls": 2, "name": "a"}]}
    assert list(differences(old, {"rows": [{"calls": 2, "name": "a", "new": 1}]})) == []
    assert [path for path, *_ in differences(old, {"rows": [{"calls": 3}]})] == [
        "rows.0.calls",
        "rows.0.name",
    ]
    assert len(OUTPUTS) == 4 * 14


def test_a_line_has_the_time_of_a_finished_call_inside_an_open_one():
    report = run_tracer("report", "--json", DATA / "recordings" / "format-1")
    row = json.loads(report.stdout)["rows"][0]
    released_ns, inner_call_ns = 87_586_201, 1_487_936  # the only finished child of span 2185
    assert row["total_ns"] == row["self_ns"] == released_ns + inner_call_ns


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_output_is_that_of_the_release(output, monkeypatch):
    recording, command = output.split("/")
    monkeypatch.chdir(DATA / "recordings")
    old = lzma.decompress((RELEASED / f"{output}.xz").read_bytes())
    new = run_tracer(*arguments_of(command), recording).stdout_bytes
    unexplained = [
        f"{path}: {before!r:.300} became {after!r:.300}"
        for path, before, after in differences(decoded(command, old), decoded(command, new))
        if not any(re.fullmatch(pattern, f"{output}: {path}") for pattern in CORRECTED)
    ]
    assert not unexplained, "\n".join(unexplained[:10])
