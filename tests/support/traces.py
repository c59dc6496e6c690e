"""Traces of torch.profiler: made up, and those of real GPUs that a folder outside holds."""

import gzip
import json
import os
from pathlib import Path

import pytest

import tracer
from tracer.importer.recording import import_traces

REAL_TRACES = "TRACER_TEST_TRACES"
PID = 700
BASE_NS = 1_750_000_000 * 10**9


def real_trace(name):
    if not os.environ.get(REAL_TRACES):
        pytest.skip(f"{REAL_TRACES} names no folder of real traces")
    return Path(os.environ[REAL_TRACES]) / f"{name}.json.gz"


def events_of(path):
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def event(cat, name, ts, dur, tid=PID, pid=PID, **args):
    """Times are microseconds. An underscore in an argument's name stands for a space."""
    named = {key.replace("_", " "): value for key, value in args.items()}
    times = {"ts": ts, "dur": dur}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times, "args": named}


def kernel(name, ts, dur, correlation, stream=7):
    return event(
        "kernel", name, ts, dur, stream, 0, device=0, stream=stream, correlation=correlation
    )


def memory(ts, address, size, total):
    args = {"Addr": address, "Bytes": size, "Device Type": 1, "Device Id": 0}
    args |= {"Total Allocated": total, "Total Reserved": 4096}
    where = {"pid": PID, "tid": PID, "ts": ts}
    return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", **where, "args": args}


def out_of_memory(ts, size, device_type=1, tid=PID):
    failed = memory(ts, 0, size, 512) | {"name": "[OutOfMemory]", "tid": tid}
    del failed["args"]["Addr"]
    failed["args"]["Device Type"] = device_type
    return failed


def step(at=0, number=3):
    """One step: a linear layer, and its backward pass on autograd's thread."""
    shapes = {"Input_Dims": [[4, 8], [8, 2], []], "Input_type": ["float", "float", "Scalar"]}
    node = {"tid": PID + 1, "Sequence_number": number, "Fwd_thread_id": 1}
    first, second = 2 * number, 2 * number + 1
    return [
        event("user_annotation", f"ProfilerStep#{number}", at, 1000),
        event("cpu_op", "aten::mm", at + 100.001, 50, Sequence_number=number, **shapes),
        event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", at + 500, 100, **node),
        event("cpu_op", "MmBackward0", at + 501, 90, **node),
        event("cpu_op", "aten::mm", at + 510, 40, PID + 1, **shapes),
        memory(at + 105, 0x1000, 512, 512),
        memory(at + 700, 0x1000, -512, 0),
        event("python_function", "train.py(12): step", at + 10, 900),
        event("python_function", "nn.Module: Net_0", at + 20, 200),
        event("python_function", "nn.Module: Linear_1", at + 30, 180),
        event("python_function", "torch/nn/modules/linear.py(130): forward", at + 40, 150),
        event("python_function", "<built-in function linear>", at + 90, 70),
        event("cuda_runtime", "cudaLaunchKernel", at + 120, 10, correlation=first),
        event("cuda_runtime", "cudaLaunchKernel", at + 520, 10, PID + 1, correlation=second),
        kernel("void ns::gemm<float, Tile>(float*)", at + 135, 200, first),
        kernel("gemm_backward", at + 540, 300, second),
    ]


def text(events, indent=None, **about):
    document = {"schemaVersion": 1, "traceEvents": events, "baseTimeNanoseconds": BASE_NS, **about}
    return json.dumps(document, indent=indent).encode()


def imported(folder, *contents):
    """Open the recording that is made from files with these bytes."""
    folder.mkdir(exist_ok=True)
    files = [folder / f"{number}.json" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    return tracer.open(import_traces(files, folder / "rec"))
