"""Probes for CUDA, NCCL and NVTX."""

from tracer.probes.cuda import cupti, nccl, nvtx, runtime

SPECS = (
    runtime.probes,
    nccl.probes,
    nvtx.probes,
    cupti.probes,
)
