"""The time and memory that `tracer import` takes for a large trace."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_LAYERS = 200
_LAYER_US = 100


def importing(_options):
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        events = write_trace(trace, 10**9)
        print(f"{trace.stat().st_size / 1e6:,.0f} MB, {events:,} events")
        measure("import", trace, "-o", Path(folder, "rec"))
        measure("report", Path(folder, "rec"), "--by", "device")


def measure(*arguments):
    began = time.monotonic()
    child = subprocess.Popen(
        [sys.executable, "-m", "tracer", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    print(
        f"{arguments[0]}: exit {child.returncode}, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{time.monotonic() - began:.1f} s in all, peak {usage.ru_maxrss / 1000:,.0f} MB resident"
    )


def write_trace(path, size):
    """Steps with shapes, Python calls, memory events and kernels. Returns the count of events."""
    events = list(_step())
    # The numbers that differ from step to step begin with the step's own.
    template = (
        "".join(json.dumps(each) + ",\n" for each in events).replace('"@', "@").replace('@"', "")
    )
    with path.open("w") as file:
        file.write(
            '{"schemaVersion": 1, "baseTimeNanoseconds": 1750000000000000000, "traceEvents": ['
        )
        steps = 0
        while file.tell() < size:
            steps += 1
            file.write(template.replace("@", str(steps)))
        file.write('{"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": 0}]}')
    return steps * len(events)


def _step():
    def event(cat, name, at, dur, tid=700, ph="X", **args):
        named = {key.replace("_", " "): value for key, value in args.items()}
        where = {"pid": 700 if tid > 100 else 0, "tid": tid, "ts": f"@{at:05d}.125@"}
        return {"ph": ph, "cat": cat, "name": name, **where, "dur": dur, "args": named}

    yield event("user_annotation", "Optimizer.step#SGD.step", 0, 1)
    yield event("python_function", "train.py(12): step", 2, _LAYERS * _LAYER_US + 20)
    for layer in range(_LAYERS):
        at, number = 10 + layer * _LAYER_US, f"@{layer:03d}@"
        yield event("python_function", f"nn.Module: Linear_{layer}", at, 90, Python_id=number)
        for depth in range(1, 5):
            name = f"torch/nn/modules/module.py({depth}): call"
            yield event("python_function", name, at + depth, 88 - 2 * depth, Python_id=number)
        yield event(
            "python_function", f"<built-in method t of Tensor object at 0x@{layer}>", at + 6, 1
        )
        shapes = {"Input_Dims": [[64 + layer, 512], [512, 512]], "Input_type": ["float", "float"]}
        for depth, name in enumerate(("linear", "matmul", "mm")):
            times = at + 10 + depth, 60 - 2 * depth
            yield event("cpu_op", f"aten::{name}", *times, Sequence_number=number, **shapes)
        for offset, size in ((15, 512), (75, -512)):
            totals = {"Total_Allocated": 4096 + size, "Device_Type": 1, "Device_Id": 0}
            where = at + offset, 0, 700, "i"
            yield event("cpu_instant_event", "[memory]", *where, Addr=number, Bytes=size, **totals)
        yield event("cuda_runtime", "cudaLaunchKernel", at + 20, 5, correlation=number)
        kernel = f"void gemm<float, Tile{layer % 20}>(float*, float const*, float const*)"
        yield event("kernel", kernel, at + 30, 50, 7, device=0, stream=7, correlation=number)
