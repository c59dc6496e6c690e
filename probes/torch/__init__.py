"""Probes for PyTorch and its gloo back end."""

from tracer.probes.torch import autograd, compiling, errors, gloo, operators

SPECS = (
    operators.probes,
    autograd.probes,
    compiling.probes,
    errors.probes,
    gloo.probes,
)
