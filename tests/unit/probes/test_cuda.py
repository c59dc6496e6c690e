"""The labels that CUDA's probes make from their readings."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.binaries import addresses_by_nm, build, open_elf, private_cache  # noqa: F401
from tracer.probes.cuda import signatures as api
from tracer.probes.cuda.common import Captures, stream_of
from tracer.probes.cuda.names import Handles, as_symbol, record_reader
from tracer.spec import MAX_STEPS, Field, argument, return_address


def word(value, size=8):
    return Field(value.to_bytes(size, "little"), cut=False)


@given(st.binary(max_size=40))
def test_only_an_identifier_passes_for_a_name(text):
    assert as_symbol(b"k\x1b" + text) is None
    if symbol := as_symbol(text):
        assert symbol.isprintable() and symbol.encode() == text


@given(st.lists(st.integers(0, 2**32 - 1), min_size=6, max_size=6), st.integers(0, 2**64 - 1))
def test_a_dim3_is_taken_apart(sizes, stream):
    x, y, z, across, down, deep = sizes
    fields = [word(1), word(x | y << 32), word(z, 4), word(across | down << 32), word(deep, 4)]
    found = api.Signature(api.LAUNCHES["cudaLaunchKernel"]).decode([*fields, None, word(stream)])
    assert [found[f"{shape}_{axis}"] for shape in ("grid", "block") for axis in "xyz"] == sizes
    assert found["stream"] == stream and "shared" not in found


def test_a_batch_that_is_too_long_to_read_has_no_size():
    signature = api.Signature(api.COPIES["cudaMemcpyBatchAsync"])
    sizes = word(5).data + word(6).data
    assert signature.decode([Field(sizes, cut=False)]) == {"bytes": 11}
    assert signature.decode([Field(sizes, cut=True)]) == {}


def test_every_reader_fits():
    naming = return_address().as_integer() + record_reader(argument(0))
    for parameters in (api.LAUNCHES | api.COPIES | api.ALLOCATIONS).values():
        assert len(api.Signature(parameters).reader + naming) <= MAX_STEPS


def test_streams_and_captures():
    assert [stream_of(handle) for handle in (0, 1, 2, 64)] == [0, 0, 2, 64]
    assert [stream_of(handle, per_thread=True) for handle in (0, 1, 2, 64)] == [2, 0, 2, 64]
    captures = Captures()
    captures.begin(0)  # CUDA refuses this
    assert captures.attrs(64) == {}
    for stream in (2, 64):
        captures.begin(stream)
    labels = [captures.attrs(stream).get("graph") for stream in (0, 2, 64, 128)]
    assert labels == [None, "unknown", "captured", "unknown"]
    for stream in (2, 64):
        captures.end(stream)
    assert captures.attrs(64) == {}


def test_an_unloaded_module_takes_only_its_own_names_along():
    handles = Handles()
    handles.learn(1, "a", module=10)
    handles.learn(2, "b", module=20)
    handles.forget(10)
    assert handles.symbols == {2: "b"}
    handles.forget()
    assert handles.symbols == {}
