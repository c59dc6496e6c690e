"""The parsers of what people type."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.model import parsing
from tracer.model.parsing import parse_budget, parse_duration, parse_pids, parse_ranks, parse_size
from tracer.model.units import ranks_text


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_duration, "30", 30),
        (parse_duration, "1e2", 100),
        (parse_duration, ".5", 0.5),
        (parse_duration, "30s", 30),
        (parse_duration, "2m", 120),
        (parse_duration, "500ms", 0.5),
        (parse_duration, "1h30m", 5400),
        (parse_duration, " 1H 30M 5S ", 5405),
        (parse_duration, "1.5 hours", 5400),
        (parse_duration, "2min", 120),
        (parse_duration, "1:30:05", 5405),
        (parse_duration, "1w2d", 9 * 86400),
        (parse_duration, "250µs", 0.00025),
        (parse_size, "500MB", 5 * 10**8),
        (parse_size, "2G", 2 * 10**9),
        (parse_size, "1.5 GiB", 3 << 29),
        (parse_size, "512Mi", 1 << 29),
        (parse_size, "1e9", 10**9),
        (parse_budget, "2", 2),
        (parse_budget, "2.5 %", 2.5),
        (parse_budget, "OFF", None),
        (parse_pids, "12", (12,)),
        (parse_pids, "13, 12,13,", (13, 12)),
        (parse_pids, "12\n13\n", (12, 13)),
        (parse_ranks, "0,2-4", {0, 2, 3, 4}),
        (parse_ranks, "1 0", {0, 1}),
        (parse_ranks, "all", None),
        (parse_ranks, "-1", None),
    ],
)
def test_what_people_type(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_duration, "1:30", "could mean 1m30s or 1h30m"),
        (parse_duration, "1h30", "30 has no unit"),
        (parse_duration, "2M", "minutes or months"),
        (parse_duration, "1,5s", "decimals or thousands"),
        (parse_duration, "3 steps", "'steps' is no unit of time"),
        (parse_duration, "30s1m", "largest first"),
        (parse_duration, "0s", "above 0"),
        (parse_duration, "-5", "above 0"),
        (parse_duration, "nan", "not a length of time"),
        (parse_duration, "", "not a length of time"),
        (parse_size, "500", "has no unit"),
        (parse_size, "1,000MB", "decimals or thousands"),
        (parse_size, "10kB", "at least 1MB"),
        (parse_budget, "0.02", "If it is a fraction, write 2%"),
        (parse_budget, "none", "not `off` or a percentage"),
        (parse_pids, " ", "found no process"),
        (parse_pids, "12-15", "is a range"),
        (parse_pids, "python", "pgrep"),
        (parse_pids, "0", "not a pid"),
        (parse_ranks, "3-1", "backwards"),
        (parse_ranks, "0-999999999", "more than"),
        (parse_ranks, "", "not a list of ranks"),
    ],
)
def test_a_refusal_names_its_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@given(st.integers(0, 999), st.integers(0, 59), st.integers(0, 59), st.integers(1, 999))
def test_the_parts_of_a_duration_add_up(hours, minutes, seconds, millis):
    total_ns = (((hours * 60 + minutes) * 60 + seconds) * 1000 + millis) * 10**6
    assert parsing.parse_nanoseconds(f"{hours}h{minutes}m{seconds}s{millis}ms") == total_ns
    assert parsing.parse_nanoseconds(f"{hours}:{minutes:02}:{seconds:02}.{millis:03}") == total_ns


@given(st.frozensets(st.integers(0, 20), min_size=1))
def test_ranks_are_read_as_reports_print_them(ranks):
    assert parse_ranks(ranks_text(ranks).partition(" ")[2]) == ranks


@given(st.text("0123456789.,:-+ eEhmMsSgGiB%²٣\n", max_size=12) | st.text())
def test_any_text_gives_a_value_in_range_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert 0 < parse_duration(text) <= 1e9
    with contextlib.suppress(ValueError):
        assert 10**6 <= parse_size(text) < 2**63
    with contextlib.suppress(ValueError):
        assert 0.5 <= (parse_budget(text) or 1) <= 100
    with contextlib.suppress(ValueError):
        assert all(0 < pid < 2**31 for pid in parse_pids(text))
    with contextlib.suppress(ValueError):
        assert all(rank >= 0 for rank in parse_ranks(text) or ())
