"""What probes make of stray bytes in an untested build."""

from hypothesis import given
from hypothesis import strategies as st

from tracer.probes import _checked
from tracer.spec import Field


@given(st.binary(max_size=12) | st.sampled_from([b"Mul", b"add_n"]), st.integers(0, 6))
def test_stray_bytes_are_no_name(data, stored_length):
    fields = [Field(data, cut=False), Field(stored_length.to_bytes(8, "little"), cut=False)]
    if (name := _checked.next_name(iter(fields))) is not None:
        assert (name.encode(), len(name)) == (data, stored_length) and name.isprintable()
    elif data in (b"Mul", b"add_n"):
        assert len(data) != stored_length
