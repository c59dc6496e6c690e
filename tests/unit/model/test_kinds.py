"""The table of span kinds."""

import re

from tests.support.paths import REPOSITORY
from tracer.model import kinds
from tracer.model.kinds import Trait


def test_every_kind_that_a_probe_names_has_a_row():
    sources = "".join(path.read_text() for path in (REPOSITORY / "probes").rglob("*.py"))
    named = set(re.findall(r'\b(?:Label|_named|_call)\(\s*"(\w+)"', sources))
    assert named == set(kinds.KINDS) - {"gap"}


def test_a_kind_from_a_later_release_has_no_traits():
    assert not any(kinds.has("tomorrow", trait) for trait in Trait)
    assert kinds.of("tomorrow").stage is None


def test_the_page_asks_only_for_traits_that_it_is_given():
    asked = set(re.findall(r'\bhas\("(\w+)"\)', (REPOSITORY / "api/static/kinds.js").read_text()))
    assert asked and asked <= {trait for row in kinds.for_page() for trait in row["traits"]}
