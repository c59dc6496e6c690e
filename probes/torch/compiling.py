"""The kernels that Inductor generates for torch.compile."""

import re
from collections.abc import Iterator

from tracer.spec import (
    Call,
    Context,
    Label,
    Place,
    Probe,
)

# Inductor names its files by a hash of their code.
_INDUCTOR_LIBRARY = re.compile(r"c[a-z2-7]{51}(\.\w+)*\.so")
_INDUCTOR_CALL = re.compile(r"\b(cpp_\w+)\(")


def probes(context: Context) -> Iterator[Probe]:
    if _INDUCTOR_LIBRARY.fullmatch(context.name):
        kernels = context.elf.symbols.functions(rb"^(kernel|cpp_fused\w*)$")
        label = Label("kernel", "(unnamed Inductor kernel)", {"library": context.name})
        yield Call(label, list(map(Place, kernels)), name_in_source=_INDUCTOR_CALL)
