"""`run --device` against torch.profiler, kernel by kernel, and NVML's readings."""

import contextlib
import json
import statistics
import subprocess
import time

from tests.cuda.comparison import spelling
from tests.cuda.device import Puppet, activity, codes
from tests.gpu_kit.kit import Result, compare, verify
from tests.support.harness import Tracer
from tests.support.paths import PROGRAMS

TIMEOUT_S = 150
NEEDS_BPF = True

WORKLOADS = ("linear", "training", "replay", "triton_kernel")
TOLERANCE = 0.25  # the two sides time different runs of kernels that take microseconds
_CATEGORIES = {"kernel": "kernel", "gpu_memcpy": "memcpy", "gpu_memset": "memset"}


def rows_of_profile(events):
    return [
        {**event["args"], "kind": _CATEGORIES[event["cat"]], "name": event["name"]}
        | {"start_ns": 1000 * event["ts"], "end_ns": 1000 * (event["ts"] + event["dur"])}
        for event in events
        if event.get("cat") in _CATEGORIES
    ]


def of_kind(rows, kind):
    return [row for row in rows if row["kind"] == kind]


def in_order(rows):
    return sorted(rows, key=lambda row: (row["correlation"], row["start_ns"]))


def record(kit):
    """Each workload runs once for us and then once for the job's own profiler, which takes over."""
    command = kit.python(PROGRAMS / "cuda_job.py")
    tracer = Tracer(kit.folder / "device", "run", "--device", "--", *command, stdin=subprocess.PIPE)
    with contextlib.closing(tracer):
        job = Puppet(tracer)
        for workload in ("capture", *WORKLOADS):
            getattr(job, workload)()
        job.train_for(4)  # long enough for NVML to be read
        began_ns = time.time_ns()
        for workload in (*WORKLOADS, "waits"):
            getattr(job, workload)()
        theirs = [row for name in WORKLOADS for row in in_order(rows_of_profile(job.profile(name)))]
        tracer.process.stdin.close()
        recording = tracer.finish()
    print(tracer.log, tracer.summary, flush=True)
    work = [row for row in activity(recording) if row["kind"] != "lost"]
    ours = [row for row in work if (row["launch_ns"] or row["start_ns"]) >= began_ns]
    return recording, in_order(ours), theirs


def check(kit):
    recording, *sides = record(kit)
    notes = codes(recording)
    yield verify(
        "gives way", notes == {"device-timed", "device-gave-way"}, ", ".join(sorted(notes))
    )

    kernels = [of_kind(side, "kernel") for side in sides]
    described = ([(spelling(k["name"]), k["grid"], k["block"]) for k in side] for side in kernels)
    yield compare("kernels", *described)
    copies = ([(r["name"][:11], r["bytes"]) for r in of_kind(side, "memcpy")] for side in sides)
    yield compare("copies", *copies)
    ours, theirs = ([row["bytes"] for row in of_kind(side, "memset")] for side in sides)
    yield verify("memsets", ours == theirs, f"{len(ours)}, and {len(theirs)} in torch.profiler")

    ratios = [
        (own["end_ns"] - own["start_ns"]) / max(its["end_ns"] - its["start_ns"], 1)
        for own, its in zip(*kernels, strict=False)
    ] or [0]
    ratio = statistics.median(ratios)
    detail = f"{ratio:.2f} times torch.profiler's, from {min(ratios):.2f} to {max(ratios):.2f}"
    yield verify("durations", abs(ratio - 1) <= TOLERANCE, detail)

    spans = recording.spans("launch")
    placed = sum(
        any(s["tid"] == k["tid"] and s["start_ns"] <= k["launch_ns"] <= s["end_ns"] for s in spans)
        for k in kernels[0]
    )
    detail = f"{placed} of {len(kernels[0])} kernels lead to the span of their launch"
    yield verify("launches", placed and placed == len(kernels[0]), detail)

    gpus = json.loads(recording.command("report", "--json"))["summary"]["gpus"]
    if kit.double_log:
        yield Result("NVML", "not run", "needs a GPU")
    else:
        yield verify("NVML", gpus and gpus[0]["peak_used_bytes"], json.dumps(gpus))
