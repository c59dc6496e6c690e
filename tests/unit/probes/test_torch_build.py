"""The readers of PyTorch's tensors."""

import struct

import torch
from hypothesis import given
from hypothesis import strategies as st

from tracer.capture.abi import const
from tracer.probes.torch import build
from tracer.spec import MAX_STEPS, Field


@given(st.binary(max_size=40), st.binary(min_size=16, max_size=16))
def test_a_shape_is_given_only_if_it_agrees_with_numel(sizes, tail):
    facts = build.TensorLayout(56).decode(Field(sizes, False), Field(tail, False))
    assert facts is None or torch.Size(facts.shape).numel() == struct.unpack_from("q", tail)[0]


def test_readers_are_limited_as_in_the_kernel():
    assert MAX_STEPS == const.MAX_STEPS
