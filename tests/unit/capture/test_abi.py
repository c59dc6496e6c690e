"""The constants and structs that are parsed from records.h."""

import ctypes
from types import SimpleNamespace

import pytest

from tracer.arch.cpython import LAYOUTS
from tracer.capture import abi, maps
from tracer.capture.abi import const, struct
from tracer.capture.python_layout import describe_python


@pytest.mark.parametrize("record", vars(struct).values(), ids=vars(struct))
def test_a_misnamed_field_raises(record):
    with pytest.raises(AttributeError):
        record().no_such_field = 1
    with pytest.raises(AttributeError):
        record(no_such_field=1)


def test_a_misnamed_field_raises_in_a_nested_struct_too():
    with pytest.raises(AttributeError):
        struct.process().tiers[const.TIER_CALLS].spent = 1


@pytest.mark.parametrize("record", vars(struct).values(), ids=vars(struct))
def test_no_struct_has_padding(record):
    assert ctypes.sizeof(record) == sum(ctypes.sizeof(kind) for _, kind in record._fields_)


def test_every_map_has_a_shape():
    assert sorted(maps.shapes(4096)) == list(range(len(abi.names("MAP_"))))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=map(str, LAYOUTS))
def test_the_kernel_gets_an_interpreters_layout(layout):
    shared = struct.python()
    python = SimpleNamespace(layout=layout, runtime_start=8, runtime_end=16, state_variable=None)
    describe_python(shared, python)
    assert (shared.frame_code, shared.cframe_frame) == (layout.frame_code, layout.cframe_frame)
    assert shared.frame_size > max(layout.frame_instruction, layout.frame_copy)
    # What `stamp_of` in python.h takes for granted.
    assert (layout.dict_used, layout.dict_values) == (layout.object_type + 8, layout.dict_keys + 8)


def test_a_field_that_the_layout_lacks_is_not_skipped():
    fields = {name: at for name, at in vars(LAYOUTS[3, 11, ""]).items() if name != "thread_id"}
    with pytest.raises(AttributeError, match="thread_id"):
        describe_python(struct.python(), SimpleNamespace(layout=SimpleNamespace(**fields)))
