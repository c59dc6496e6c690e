"""What is derived from the torch wheel's files, against what torch itself says."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from tracer.binary.elf.file import ElfFile
from tracer.plan import plan_file
from tracer.probes.torch import build
from tracer.spec import Context, Options


def opened(name):
    path = Path(find_spec("torch").origin).parent / "lib" / name
    return ElfFile(os.open(path, os.O_RDONLY), str(path))


@pytest.fixture(scope="module")
def torch():
    """At the top of the file, every worker would spend seconds on this import."""
    import torch

    return torch


@pytest.fixture(scope="module")
def libtorch():
    with opened("libtorch_cpu.so") as elf:
        yield elf


def test_every_operator_has_the_name_and_tensors_of_its_schema(libtorch, torch):
    calls = libtorch.symbols.functions(rb"^_ZN2at4_ops\d+\w+4callE")
    operators = build.operators(libtorch, calls)
    assert len(operators) == len(calls) > 3000
    for operator in operators.values():
        schema = torch._C._get_schema(f"aten::{operator.name}", operator.overload)
        tensors = [
            a.name for a in schema.arguments if str(a.type) in ("Tensor", "Optional[Tensor]")
        ]
        assert [tensor.name for tensor in operator.tensors] == tensors, schema


def test_the_calls_of_a_training_step_are_not_single_stepped(libtorch):
    context = Context("libtorch_cpu.so", libtorch, Options(), pytest.fail)
    plan = plan_file(context, pytest.fail)
    stepped = {
        planned.probe.label.name: sum(site.stepped for site in planned.entries + planned.exits)
        for planned in plan.probes
        if planned.tier == "calls" and hasattr(planned.probe, "label")
    }
    assert len(stepped) > 1000
    # What is left is the end of a range by the interface of torch 1, which nothing calls.
    assert {name: count for name, count in stepped.items() if count} == {"(unnamed)": 1}


def test_dispatch_keys_are_named_as_torch_names_them(torch):
    with opened("libc10.so") as libc10:
        keys = build.DispatchKeys(libc10)
    for name in ("CPU", "CUDA", "AutogradCUDA", "SparseCPU", "BackendSelect", "Python", "Meta"):
        key_set = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name))
        assert keys.highest(key_set.raw_repr()) == name


def test_a_file_without_the_accessors_has_no_layout():
    with opened("libc10.so") as elf:
        assert build.TensorLayout.of(elf) is None
