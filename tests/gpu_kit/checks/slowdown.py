"""The overhead, by the job's own count of steps, against untraced stretches before and after."""

import contextlib
import statistics

from tests.gpu_kit.kit import Result, verify
from tests.support.harness import Tracer
from tests.support.paths import PROGRAMS

TIMEOUT_S = 130
NEEDS_BPF = True

BUDGET, NOISE = 0.02, 0.03
ROUNDS, UNTRACED_S, TRACED_S = 3, 4, 12


def traced_rate(kit, job, name, seconds, *options):
    """The job trains while the tracer starts, since that is when its step is looked for."""
    with contextlib.closing(
        Tracer(kit.folder / name, "attach", "--pid", job.pid, *options)
    ) as tracer:
        while "tracing " not in tracer.log and tracer.process.poll() is None:
            job.train_for(0.5)
        job.train_for(seconds / 6)
        rate = job.train_for(seconds)
        tracer.stop()
    print(tracer.log, tracer.summary, flush=True)
    return rate, tracer.recording


def check(kit):
    with kit.job(PROGRAMS / "cuda_job.py") as job:
        job.train_for(1)
        before, losses, launches = job.train_for(UNTRACED_S), [], 0
        for number in range(ROUNDS):
            traced, recording = traced_rate(kit, job, f"default-{number}", TRACED_S)
            after = job.train_for(UNTRACED_S)
            print(f"steps a second: {before:.1f}, traced {traced:.1f}, {after:.1f}", flush=True)
            if abs(after / before - 1) <= NOISE:
                losses.append(1 - traced / statistics.mean((before, after)))
            launches += len(recording.spans("launch"))
            before = after
        yield verify("default settings", launches, f"{launches:,} launches were traced")
        if len(losses) < 2:
            yield Result("within budget", "not run", "the job's own speed varies too much")
        else:
            each = ", ".join(f"{loss:.1%}" for loss in losses)
            holds = statistics.median(losses) <= BUDGET + NOISE / 2
            yield verify("within budget", holds, f"slower by {each}, with a budget of {BUDGET:.0%}")
        traced, _ = traced_rate(kit, job, "every-call", 1, "--budget=off")
        detail = f"a step takes {1000 / traced:.2f} ms, and {1000 / before:.2f} ms untraced"
        yield Result("every call", "ok", detail)
