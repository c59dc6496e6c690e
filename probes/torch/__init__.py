"""Probes for PyTorch and its gloo back end."""

from tracer.probes.torch import (
    autograd,
    compiling,
    dynamo,
    errors,
    gloo,
    memory,
    operators,
    ranges,
    wait_counters,
)

SPECS = (
    operators.probes,
    ranges.probes,
    autograd.probes,
    compiling.probes,
    dynamo.probes,
    wait_counters.probes,
    errors.probes,
    memory.probes,
    gloo.probes,
)
