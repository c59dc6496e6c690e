"""Probes for PyTorch and its gloo back end."""

from tracer.probes.torch import autograd, compiling, errors, gloo, operators, ranges

SPECS = (
    operators.probes,
    ranges.probes,
    autograd.probes,
    compiling.probes,
    errors.probes,
    gloo.probes,
)
