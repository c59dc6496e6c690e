"""Probes for PyTorch and its gloo back end."""

from tracer.probes.torch import eager, gloo

SPECS = (
    eager.probes,
    gloo.probes,
)
