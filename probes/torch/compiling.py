"""torch.compile: the time that it takes, and the kernels that Inductor generates."""

import re
from collections.abc import Iterator

from tracer.model import notes
from tracer.spec import (
    Call,
    Context,
    Label,
    Place,
    Probe,
    Reading,
    return_address,
)

# Inductor names its files by a hash of their code.
_INDUCTOR_LIBRARY = re.compile(r"c[a-z2-7]{51}(\.\w+)*\.so")
_INDUCTOR_CALL = re.compile(r"\b(cpp_\w+)\(")


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_python"):
        yield from _compiling(context)
    elif _INDUCTOR_LIBRARY.fullmatch(context.name):
        kernels = context.elf.symbols.functions(rb"^(kernel|cpp_fused\w*)$")
        label = Label("kernel", "(unnamed Inductor kernel)", {"library": context.name})
        yield Call(label, list(map(Place, kernels)), name_in_source=_INDUCTOR_CALL)


def _compiling(context: Context) -> Iterator[Probe]:
    """Dynamo's call into its compiler is inlined, all but the pybind11 call that it makes."""
    functions = context.elf.symbols.functions(
        rb"^_ZNK8pybind116detail10object_apiINS_6handleEEclILNS_19return_value_policyE1E"
        rb"JS2_RNS_6objectES2_EEE\w+$"
    )
    if not functions:
        context.note(
            notes.LibraryLacks(context.name, "symbol for torch.compile", "its time is missing")
        )
        return

    def describe(reading: Reading) -> Label | None:
        caller = reading.fields[0] and reading.code.frame_at(reading.fields[0].integer() - 1)
        is_dynamo = caller and "dynamo_" in (caller.symbol or "")
        return Label("compile", "torch.compile") if is_dynamo else None

    places = [Place(function, return_address().as_integer()) for function in functions]
    yield Call(Label("native", "pybind11::handle::operator()"), places, describe, rare=True)
