"""Short names of symbols, and the prefilter of patterns."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.binary.elf.patterns import required_starts, required_text
from tracer.binary.elf.symbols import short_name


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("main", "main"),
        ("_Zinvalid", "_Zinvalid"),
        ("work.constprop.0.isra.0", "work"),
        ("_ZNK4demo3Row3getEi.isra.0.cold", "demo::Row::get"),
        ("_ZN12_GLOBAL__N_14workEPFviE", "(anonymous namespace)::work"),
        ("_Z4makeIiESt4pairIT_jEv", "make<int>"),
        ("_ZN4demoltIiEEbT_S1_", "demo::operator<<int>"),
        ("_ZNK3RowclEv", "Row::operator()"),
        ("_ZNK3RowcvbEv", "Row::operator bool"),
        ("_Znwm", "operator new"),
        ("_ZZNK3Row3getEvENKUlvE_clEv", "Row::get() const::'lambda'()::operator()"),
        ("_ZThn8_N3Row3getEv", "non-virtual thunk to Row::get"),
        ("_ZN4demo5countE", "demo::count"),
    ],
)
def test_short_name(name, short):
    assert short_name(name) == short


REGEX_PIECES = [
    *"aab_^$.|?*+()",
    "{0,1}",
    "{2}",
    "(a|b)",
    "(ab)?",
    "[ab]",
    "[^]a]",
    r"\d",
    r"\(",
    "(?:",
    "(?!",
    "(?i)",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(REGEX_PIECES), max_size=7).map("".join), st.sampled_from(["", "^"]))
def test_every_match_of_a_regex_has_its_required_text_and_start(pattern, anchor):
    pattern = anchor + pattern
    try:
        search = re.compile(pattern.encode()).search
    except re.error:
        return
    for text in (b"", b"a", b"b", b"A", b"ab", b"ba", b"aab", b"a_b", b"bb", b"a1", b"(a", b"_"):
        assert not search(text) or required_text(pattern.encode()) in text
        assert not search(text) or text.startswith(tuple(required_starts(pattern.encode())))


def test_an_anchored_pattern_gives_its_start():
    assert required_starts(rb"^_ZN2at4_ops\d+") == {b"_ZN2at4_ops"}
    assert required_starts(rb"^_ZNK?(2at|3c10)\w") == {
        b"_ZN2at",
        b"_ZNK2at",
        b"_ZN3c10",
        b"_ZNK3c10",
    }
    assert required_starts(rb"^(__)?cuda[A-Z]") == {b"cuda", b"__cuda"}
