"""Decoding CPython's line tables and strings."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.arch.cpython import LAYOUTS
from tracer.target.cpython.code import LineTable, decode_text

versions = st.sampled_from(sorted({build[:2] for build in LAYOUTS}))


def line_of(version, table, first_line, instruction):
    return LineTable(version, table, first_line).line_at(instruction)


@pytest.mark.parametrize(("version", "instruction"), [((3, 9), -1), ((3, 10), -1), ((3, 11), -2)])
def test_a_frame_that_has_not_started_is_on_its_first_line(version, instruction):
    assert line_of(version, b"", 7, instruction) == 7


@pytest.mark.parametrize(
    ("version", "table"), [((3, 9), b"\x02"), ((3, 10), b"\x02\x01"), ((3, 12), b"\x80\x00\xef")]
)
def test_a_table_that_ends_early_gives_no_line(version, table):
    assert line_of(version, table, 1, 4) is None


@given(versions, st.binary(), st.integers(-(2**31), 2**31), st.integers(-4, 99) | st.integers())
def test_garbage_gives_a_possible_line_or_none(version, table, first_line, instruction):
    line = line_of(version, table, first_line, instruction)
    assert line is None or 0 <= line < 2**31


@pytest.mark.parametrize(
    ("text", "kind"), [("café", 1), ("файл\udcff", 2), ("\ud83d\ude00", 2), ("模型😀\ud800", 4)]
)
def test_text_is_exact(text, kind):
    assert decode_text(b"".join(ord(c).to_bytes(kind, "little") for c in text), kind) == text


@given(st.binary(), st.sampled_from([1, 2, 4]))
def test_any_bytes_give_one_character_per_unit(raw, kind):
    assert len(decode_text(raw, kind)) == len(raw) // kind
