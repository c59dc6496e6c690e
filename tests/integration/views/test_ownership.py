"""`--own` on recordings that exist."""

import json

import pytest
from click.testing import CliRunner

import tracer
from tests.support.paths import DATA
from tests.support.recordings import MS, run_tracer, start
from tracer.cli import group
from tracer.store.manifest_file import MANIFEST_NAME

PACKAGES = "/venv/site-packages"
MAIN = ("/job/train.py", 9, "<module>", "fit()")
FIT = (f"{PACKAGES}/models/fit.py", 4, "fit", "step()")
LINEAR = (f"{PACKAGES}/torch/nn/linear.py", 134, "forward", "F.linear(x)")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    builder = start(tmp_path_factory.mktemp("own"))
    stack = builder.stack(LINEAR, FIT, MAIN)
    builder.samples(60, stack)
    builder.span("aten::mm", 0, MS, stack)
    builder.flush()  # so that a stack names frames of an earlier segment
    builder.samples(30, builder.stack(("/job/train.py", 2, "callback", "save()"), FIT, MAIN))
    builder.samples(6, builder.stack(LINEAR, FIT))
    builder.samples(4, builder.stack(doubt="unreadable"))
    return builder.finish()


def shares(path, *options):
    rows = json.loads(run_tracer("report", path, "--json", *options).stdout)["rows"]
    return {row["line"]: row["share"] for row in rows}


def test_time_moves_to_the_innermost_line_of_the_named_packages(recording):
    assert shares(recording) == {9: 0.6, 2: 0.3, 134: 0.06, None: 0.04}
    assert shares(recording, "--own", "models") == {4: 0.66, 2: 0.3, None: 0.04}
    both = "--own", "models", "--own", "torch.nn"
    assert shares(recording, *both) == {134: 0.66, 2: 0.3, None: 0.04}


def test_the_python_api_keeps_the_packages_in_every_view(recording):
    with tracer.open(recording, own="models") as opened:
        for view in (opened, opened.refreshed(), opened.between(0, 1)):
            assert view.spans().column("line").to_pylist() == [4]
        assert opened.report("function").rows[0].function == "fit"
    with pytest.raises(tracer.TracerError, match="not a package"):
        tracer.open(recording, own=["a/b"])


def test_the_tree_and_the_exports_follow(recording):
    for command in (["report", recording, "-v", "1"], ["export", recording, "--format", "chrome"]):
        plain, owned = (run_tracer(*command, *own).stdout for own in ([], ["--own", "models"]))
        assert "fit.py:4" in owned and plain != owned


def test_every_reading_command_says_when_a_package_never_ran(recording):
    for command in (["report"], ["diagnose"], ["export"], ["diff", recording], ["explain"]):
        line = ["train.py:9"] if command == ["explain"] else []
        result = run_tracer(*command, recording, *line, "--own", "modles")
        assert "No code of an installed package modles" in result.stderr


def test_what_is_no_package_is_refused(recording):
    result = CliRunner().invoke(group, ["report", str(recording), "--own", "models/fit.py"])
    assert result.exit_code == 2 and "not a package" in result.stderr


def test_format_1():
    path = DATA / "recordings/format-1"
    with tracer.open(path) as plain, tracer.open(path, own="torch.nn") as owned:
        before, after = ({row.file: row for row in view.report().rows} for view in (plain, owned))
        assert sum(row.calls for row in plain.report().rows) == sum(
            row.calls for row in owned.report().rows
        )
    (convolution,) = (file for file in after if file and file.endswith("nn/modules/conv.py"))
    assert convolution not in before
    assert after[convolution].operators[0].name == "aten::conv2d"


def test_generated_code_that_format_1_took_for_the_users_is_not(tmp_path):
    builder = start(tmp_path)
    builder.samples(100, builder.stack(("/tmp/torchinductor_me/a.py", 78, "call", None), MAIN))
    manifest = builder.finish() / MANIFEST_NAME
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 1}))
    assert shares(tmp_path) == {9: 1.0}
