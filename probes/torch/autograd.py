"""PyTorch's custom autograd functions, and backward nodes with links to what made them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tracer.binary.elf.symbols import demangle
from tracer.binary.sites.code_facts import constants
from tracer.model import notes
from tracer.spec import (
    SAME,
    Annotation,
    Call,
    Context,
    Hook,
    Label,
    Origin,
    Place,
    Probe,
    Reader,
    Reading,
    Value,
    argument,
)

_MIN_NODE_SIZE = 64  # smaller numbers in its methods are offsets into other things
# torch.profiler keeps this namespace too, but only a custom C++ function is shown with it.
_NAMESPACE = re.compile(r"^torch::autograd::(?!CppNode<)(generated::)?")


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_cpu"):
        yield from _backward(context)
    elif context.name.startswith("libtorch_python"):
        yield from _python_functions(context)


def _backward(context: Context) -> Iterator[Probe]:
    """The node that an operator gives its result is the one that backward later evaluates."""
    symbols = context.elf.symbols
    evaluations = symbols.functions(
        rb"^_ZN5torch8autograd6Engine17evaluate_functionER\w+EEPNS0_4NodeE"
    )
    edges = symbols.functions(
        rb"^_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE$"
    )
    if not evaluations or not edges:
        context.note(
            notes.LibraryLacks(context.name, "symbols for autograd", "backward spans are missing")
        )
        return

    def key(node: Value) -> Reader:
        """With its vtable, since some nodes are made elsewhere, at addresses that others had."""
        return node.as_key() + SAME.load().as_key()

    class_name = SAME.load(-8).load(8).as_string()  # vtable → type_info → name
    places = [Place(function, key(argument(2)) + class_name) for function in evaluations]
    yield Call(Label("backward", "(unnamed node)"), places, _describe_node, linked=True)
    yield Origin([Place(function, key(argument(1).load())) for function in edges])
    # One backward pass may be followed by several optimizers, which are all of one step.
    for function in symbols.functions(rb"^_ZN5torch8autograd6Engine7executeE\w+$"):
        yield Hook("step_cue", function)


def _describe_node(reading: Reading) -> Label | None:
    if not (mangled := reading.fields[0]):
        return None
    name = demangle(f"_ZTS{mangled.text().lstrip('*')}").partition(" for ")[2]
    return Label("backward", _NAMESPACE.sub("", name)) if name else None


def _python_functions(context: Context) -> Iterator[Probe]:
    """Both directions are named after a Python class, as in torch.profiler."""
    symbols = context.elf.symbols
    forwards = symbols.functions(rb"^_Z(N12_GLOBAL__N_1)?L?17THPFunction_applyE?P7_object\w*$")
    backwards = symbols.functions(rb"^_ZN5torch8autograd6PyNode5applyE\w+$")
    # PyNode::name follows three pointers: to its Python object, to the type and to the name.
    naming = symbols.functions(rb"^_ZNK5torch8autograd6PyNode4name(B5cxx11)?Ev$")
    offsets = constants(context.elf, naming[0].name) if naming else set()
    in_node = {offset for offset in offsets if offset >= _MIN_NODE_SIZE}
    python = context.python_layout
    if not (
        python and python.type_name in offsets and len(in_node) == 1 and forwards and backwards
    ):
        context.note(
            notes.LibraryLacks(
                context.name, "known layout of PyNode", "custom autograd functions are unnamed"
            )
        )
        return
    # A range, since its time is that of the operators inside it, which their own lines count.
    label = Label("range", "(unnamed autograd function)", {"autograd_function": True})
    class_name = argument(0).load(python.type_name).as_string()
    yield Call(label, [Place(function, class_name) for function in forwards], _rename)
    node = argument(1)  # after the result
    class_name = (
        node.load(in_node.pop()).load(python.object_type).load(python.type_name).as_string()
    )
    yield Annotation([Place(function, class_name) for function in backwards], _name_python_node)


def _rename(reading: Reading) -> Label | None:
    return replace(reading.label, name=name.text()) if (name := reading.fields[0]) else None


def _name_python_node(reading: Reading) -> Label | None:
    """Another node, such as CopySlices, may run this one and keeps its own name."""
    return _rename(reading) if reading.label.name == "PyNode" else None
