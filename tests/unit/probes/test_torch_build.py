"""The readers of PyTorch's tensors, and what differs between its builds."""

import ctypes
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.binary.elf.symbols import Symbol
from tracer.capture.abi import const
from tracer.probes.torch import build
from tracer.probes.torch.gloo_build import group_fields
from tracer.spec import MAX_STEPS, Field


@given(st.binary(max_size=40), st.binary(min_size=16, max_size=16))
def test_a_shape_is_given_only_if_it_agrees_with_numel(sizes, tail):
    facts = build.TensorLayout(56).decode(Field(sizes, False), Field(tail, False))
    (numel,) = struct.unpack_from("q", tail)
    assert facts is None or ctypes.c_int64(math.prod(facts.shape)).value == numel


def test_readers_are_limited_as_in_the_kernel():
    assert MAX_STEPS == const.MAX_STEPS


@pytest.mark.parametrize(
    "string", ["N3c1017basic_string_viewIcEE", "St17basic_string_viewIcSt11char_traitsIcEE"]
)
def test_a_string_takes_two_registers_in_old_and_new_releases(string):
    call = Symbol(f"_ZN2at4_ops8gelu_out4callERKNS_6TensorE{string}RS2_", 0, 0)
    schema = ("gelu.out", "Tensor self, *, str approximate, Tensor(a!) out", "Tensor(a!)")
    assert [tensor.register for tensor in build._fitting([schema], call).tensors] == [0, 3]


def test_of_several_schemas_with_one_tail_the_one_that_fits_is_taken():
    call = Symbol("_ZN2at4_ops8exp2_out4callERKNS_6TensorERS2_", 0, 0)
    parameters = ("Tensor self, Tensor other, *, Tensor(a!) out", "Tensor self, *, Tensor(a!) out")
    found = build._fitting([("exp2.out", each, "Tensor(a!)") for each in parameters], call)
    assert [tensor.name for tensor in found.tensors] == ["self", "out"]


STRINGS = {32, 40, 48, 64, 72, 80, 112, 120, 130}


@pytest.mark.parametrize(
    ("stored", "setter", "touched", "expected"),
    [
        ({0, 8, 16, 20, 24, 32, 40, 64, 82}, "RKSs", {0, 16, 32, 192}, (16, 32, 40)),
        ({0, 8, 16, 20, 24, *STRINGS}, "SaIcEEE", {0, 16, 32, 208}, (16, 32, 64)),
        ({0, 8, 16, 24, *STRINGS}, "SaIcEEE", {1, 8, 32, 40, 48}, (16, 32, 64)),
        ({0, 8, 16, 20, 24, *STRINGS}, "SaIcEEE", {8, 64, 72}, (None, None, None)),
    ],
    ids=["2.5.1", "2.8.0", "conda-forge", "unknown"],
)
def test_a_gloo_groups_fields_are_found_however_they_are_stored(stored, setter, touched, expected):
    assert group_fields(stored, setter, touched) == expected
