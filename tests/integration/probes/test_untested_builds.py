"""Builds that are unlike the tested ones. The libraries here are small test doubles."""

import os
import subprocess

import pytest

from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.subclasses import vtable_starts
from tracer.probes import mindspore, oneflow
from tracer.spec import Call, Context, Field, Options, Reading

ONEFLOW = """
namespace oneflow {
struct UserOpConf;
namespace one {
template <class T> struct BuiltinOpExprImpl {
    char before[OFFSET];
    const char *type;
    const char *op_type_name() const;
};
template <> const char *BuiltinOpExprImpl<UserOpConf>::op_type_name() const { return type; }
struct AutogradInterpreter { int Apply(int) const; };
int AutogradInterpreter::Apply(int value) const { return value; }
}}
"""

MINDSPORE = """
#include <memory>
namespace mindspore {
struct Primitive;
namespace pynative {
int PyboostMulOp(const std::shared_ptr<Primitive> &, int value) { return value; }
struct Base { virtual ~Base() = default; virtual int Run() = 0; virtual int Other() { return 7; } };
struct PyboostTask : Base { int Run() override; };
int PyboostTask::Run() { return 1; }
struct __attribute__((visibility("hidden"))) BpropTask : Base { int Run() override; };
int BpropTask::Run() { return 2; }
}}
"""


def build(folder, source, *flags):
    path = folder / "double.so"
    command = ["c++", "-O1", "-shared", "-fPIC", *flags, "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return ElfFile(os.open(path, os.O_RDONLY), str(path))


def calls_of(module, name, elf):
    notes = []
    probes = module.probes(Context(name, elf, Options(), lambda note: notes.append(str(note))))
    return {probe.label.name: probe for probe in probes if isinstance(probe, Call)}, notes


def string(data):
    return [Field(data, cut=False), Field(len(data).to_bytes(8, "little"), cut=False)]


@pytest.mark.parametrize(("offset", "is_read"), [(0x1B0, True), (0x1C8, False)])
def test_oneflows_names_are_read_only_where_its_own_code_reads_them(tmp_path, offset, is_read):
    with build(tmp_path, ONEFLOW, f"-DOFFSET={offset}") as elf:
        calls, (note,) = calls_of(oneflow, "liboneflow.so", elf)
    assert ("names of operators" in note) != is_read
    assert "OneFlow 0.9.0" in note and "graph kernels" in note
    call = calls["(unnamed operator)"]
    strings = sum(step.op == "string" for step in call.copies[0].reader)
    assert strings == 1 + is_read
    fields = [Field(b"N7oneflow3one10UserOpExprE", cut=False), *string(b"relu") * is_read]
    name = call.describe(Reading(call.label, fields, [], None)).name
    assert name == ("relu" if is_read else "(unnamed operator)")


def test_a_stripped_mindspore_keeps_what_can_be_verified(tmp_path):
    with build(tmp_path, MINDSPORE, "-s") as elf:
        calls, (note,) = calls_of(mindspore, "libmindspore_pynative.so", elf)
    assert set(calls) == {"Mul", "PyboostTask", "BpropTask"}
    assert calls["PyboostTask"].describe is None
    assert all(what in note for what in ("names of tasks", "grad", "backward nodes"))


def test_vtables_agree_with_the_symbol_table(tmp_path):
    with build(tmp_path, MINDSPORE) as elf:
        tables = vtable_starts(elf, rb"N9mindspore8pynative\d+\w+TaskE", 4)
        other = elf.symbols.find("_ZN9mindspore8pynative4Base5OtherEv").address
        assert len(tables) == 2
        for name, table in tables.items():
            assert table[2:] == [elf.symbols.find(f"_Z{name[:-1]}3RunEv").address, other]
