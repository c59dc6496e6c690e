"""Which processes a rule matches."""

import pytest

from tracer.daemon.config import parse_config
from tracer.daemon.matching import first_match


@pytest.mark.parametrize(
    ("glob", "matches"),
    [("/a.slice", True), ("/a.slice/", True), ("/a*", True), ("*/b", True), ("/a", False)],
)
def test_a_cgroup_includes_those_below_it(glob, matches):
    rules = parse_config(f'[[rule]]\nname = "r"\ncgroup = "{glob}"'.encode(), "c").rules
    entries = {"cmdline": b"python\0", "cgroup": b"3:cpu:/\n0::/a.slice/b/c\n"}
    assert bool(first_match(rules, lambda name, _: entries[name])) == matches
