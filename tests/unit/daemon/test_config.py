"""The daemon's config file."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.paths import DOCS
from tracer.daemon.config import Config, load_config, parse_config
from tracer.model.errors import TracerError

GOOD = """\
state = "/srv/träce"

[recorder]
max_disk = "2GiB"
max_age = "15m"
stall = "off"

[[rule]]
name = "train"
command = 'python\\S* train\\.py'
probes = [
    "libm.so.6:pow*",
]

[[rule]]
name = "root"
user = "root"
budget = "off"
"""


def problem_of(text):
    with pytest.raises(TracerError) as caught:
        parse_config(text if isinstance(text, bytes) else text.encode(), "c.toml")
    return caught.value.cause


def test_values_are_read_with_their_units():
    config = parse_config(GOOD.encode(), "c.toml")
    recorder, (train, root) = config.recorder, config.rules
    assert (recorder.max_disk, recorder.max_age_s, recorder.stall_s) == (2 << 30, 900, None)
    assert (train.budget_percent, train.probes) == (2, (("libm.so.6", "pow*"),))
    assert train.command.search("/usr/bin/python3 train.py")
    assert (root.uid, root.budget_percent) == (0, None)


def test_times_take_several_units():
    recorder = parse_config(
        b'[recorder]\nmax_age = "1h30m"\nstall = "500ms"\nkeep_for = 90', "c"
    ).recorder
    assert (recorder.max_age_s, recorder.stall_s, recorder.keep_for_s) == (5400, 0.5, 90)


def test_an_empty_file_has_no_rule_and_a_missing_one_is_an_error(tmp_path):
    assert parse_config(b"", "c.toml") == Config()
    assert Config().rules == ()
    with pytest.raises(TracerError, match="No such file"):
        load_config(tmp_path / "absent.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    saved = GOOD.replace("\n", "\r\n")
    assert parse_config(saved.encode(encoding), "c.toml") == parse_config(GOOD.encode(), "c.toml")
    assert problem_of(saved.replace("15m", "soon").encode(encoding)).startswith("c.toml:5: ")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("max_disk", "maxdisk", "4: recorder.maxdisk: there is no such setting. Did you mean max_"),
        (
            'name = "root"',
            'nmae = "root"',
            "16: rule.nmae: there is no such setting. Did you mean n",
        ),
        ('"15m"', '"15:00"', "5: recorder.max_age: '15:00' could mean"),
        ('"2GiB"', "2GiB", "4: Expected newline"),
        ('"/srv/träce"', '"here"', "1: state: 'here' is not an absolute path"),
        ("train\\.py", "train(", "10: rule.command: this is not a regular expression"),
        ("libm.so.6:pow*", "libm", "11: rule.probes: 'libm' is not LIB:GLOB"),
        ('name = "root"', 'name = "train"', "16: rule.name: there is a rule named train already"),
        ('name = "root"\n', "", "15: rule: name is missing"),
        ('user = "root"\n', "", "15: rule: it would match every process"),
        ('user = "root"', 'user = "no such"', "17: rule.user: there is no user"),
        ('budget = "off"', "budget = true", "18: rule.budget: "),
        ('budget = "off"', "budget = 0", "18: rule.budget: '0' is not `off` or a percentage"),
        ('budget = "off"', "probes = [\n\n", "18: "),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, expected):
    assert problem_of(GOOD.replace(old, new)).startswith(f"c.toml:{expected}")


def test_text_in_a_legacy_encoding_is_named_with_its_line():
    assert problem_of(f"# one\n{GOOD}".encode("cp1252")).startswith("c.toml:2: ")


@given(st.integers(0, len(GOOD)), st.integers(0, 8), st.text('[]{}"=.\n\r\\ #1ae-\0', max_size=4))
def test_any_damage_gives_a_config_or_a_line_of_the_file(at, removed, inserted):
    text = GOOD[:at] + inserted + GOOD[at + removed :]
    try:
        parse_config(text.encode(), "c.toml")
    except TracerError as error:
        assert 1 <= int(re.match(r"c\.toml:(\d+): ", error.cause)[1]) <= text.count("\n") + 1


def test_the_reference_shows_the_defaults():
    page = (DOCS / "reference/daemon.md").read_text()
    first, defaults = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[:2]
    assert parse_config(first.encode(), "daemon.md").rules
    assert parse_config(defaults.encode(), "daemon.md") == Config()


@pytest.mark.parametrize(("given", "factor"), [("5", 5), ('"2.5x"', 2.5), ('"off"', None)])
def test_a_slow_step_is_a_multiple_of_a_typical_one(given, factor):
    config = parse_config(f"[recorder]\nslow_step = {given}".encode(), "c.toml")
    assert config.recorder.slow_step == factor


@pytest.mark.parametrize("given", ["1.5", '"5s"'])
def test_a_slow_step_is_no_duration_and_at_least_twice_as_long(given):
    with pytest.raises(TracerError, match="from 2 up"):
        parse_config(f"[recorder]\nslow_step = {given}".encode(), "c.toml")
