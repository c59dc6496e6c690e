"""PyTorch's backward nodes, each linked to the operator that made it."""

import re
from collections.abc import Iterator

from tracer.binary.elf.symbols import demangle
from tracer.model import notes
from tracer.spec import (
    SAME,
    Call,
    Context,
    Label,
    Origin,
    Place,
    Probe,
    Reader,
    Reading,
    Value,
    argument,
)


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_cpu"):
        yield from _backward(context)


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


def _describe_node(reading: Reading) -> Label | None:
    if not (mangled := reading.fields[0]):
        return None
    name = demangle(f"_ZTS{mangled.text().lstrip('*')}").partition(" for ")[2]
    return Label("backward", re.sub(r"torch::autograd::(generated::)?", "", name)) if name else None
