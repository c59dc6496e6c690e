"""Probes for TVM."""

from tracer.probes.tvm import ffi

SPECS = (ffi.probes,)
