"""Launches, kernel names, copies, syncs, graph replays and Triton kernels, as torch.profiler's."""

from tests.cuda import comparison
from tests.cuda.comparison import KINDS, line_in
from tests.gpu_kit.kit import compare, verify
from tests.support.harness import line_named
from tests.support.paths import PROGRAMS

TIMEOUT_S = 180
NEEDS_BPF = True

JOB = "cuda_job.py"
EAGER = ("linear", "training", "waits")


def trace(kit, job, name, workloads):
    """Each workload's spans and the profiler's events. The profiler goes last, since it lingers."""
    for workload in workloads:
        getattr(job, workload)()
    with kit.attached(job, name) as tracer:
        for workload in workloads:
            job.mark(workload)
            getattr(job, workload)()
    spans, current = {workload: [] for workload in workloads}, []
    for span in tracer.recording.spans("range", *KINDS):
        if span["kind"] == "range":
            current = spans.get(span["name"], current)
        else:
            current.append(span)
    return spans, {workload: kit.profile(job, workload) for workload in workloads}


def work(spans, events, *workloads):
    return (
        [item for name in workloads for item in comparison.work_of_spans(spans[name])],
        [item for name in workloads for item in comparison.work_of_profile(events[name])],
    )


def check(kit):
    with kit.job(PROGRAMS / JOB) as job:
        job.capture()
        spans, events = trace(kit, job, "eager", (*EAGER, "replay"))
        sides = work(spans, events, *EAGER)
        launches = [[item for item in side if len(item) == 3] for side in sides]
        yield compare("launches", *([item[1:] for item in side] for side in launches), kit.oracle)
        yield compare("kernel names", *([item[0] for item in s] for s in launches), kit.oracle)
        yield compare(
            "copies", *([item for item in s if len(item) == 2] for s in sides), kit.oracle
        )
        syncs = [
            s["attrs"]["waits_for"] for name in EAGER for s in spans[name] if s["kind"] == "sync"
        ]
        theirs = [what for name in EAGER for what in comparison.syncs_of_profile(events[name])]
        yield compare("syncs", syncs, theirs, kit.oracle)
        yield compare("graph replays", *work(spans, events, "replay"), kit.oracle)

        waits = {line_in(JOB, s["stack"]) for s in spans["training"] if s["kind"] == "sync"}
        missing = [name for name in ("item", "cpu", "mask") if line_named(JOB, name) not in waits]
        yield verify("hidden syncs", not missing, f"{3 - len(missing)} of 3 are on their lines")

        for workload in ("triton_kernel", "compiled"):
            spans, events = trace(kit, job, workload, (workload,))
            yield compare(workload.replace("_", " "), *work(spans, events, workload), kit.oracle)
