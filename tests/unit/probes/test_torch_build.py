"""The readers of PyTorch's tensors."""

import ctypes
import math
import struct

from hypothesis import given
from hypothesis import strategies as st

from tracer.capture.abi import const
from tracer.probes.torch import build
from tracer.spec import MAX_STEPS, Field


@given(st.binary(max_size=40), st.binary(min_size=16, max_size=16))
def test_a_shape_is_given_only_if_it_agrees_with_numel(sizes, tail):
    facts = build.TensorLayout(56).decode(Field(sizes, False), Field(tail, False))
    (numel,) = struct.unpack_from("q", tail)
    assert facts is None or ctypes.c_int64(math.prod(facts.shape)).value == numel


def test_readers_are_limited_as_in_the_kernel():
    assert MAX_STEPS == const.MAX_STEPS
