"""What `--memory` costs beside torch.profiler, and how fast its recordings are read."""

import json
import random
import subprocess
import sys
import time

from benchmarks.support import attached, interval, progress, scratch, table, workload
from tests.support.processes import TRACER

_ALLOCATIONS, _BATCH, _LINES = 10_000_000, 50_000, 500
_MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, file=sys.stderr)"
)


def cost(options):
    """By the job's CPU time, which has the kernel's handling of probes and no wait for a CPU."""
    rows = []
    for name in (name for name in options.workloads if name != "ranks"):
        progress(f"memory: {name}")
        with workload(name) as target:
            rows.append([name, *_ratios(target, options.rounds)])
    heads = ["`--memory`", "Profiler", "With stacks", "Profiler, with its work at the end"]
    table("Every allocation", ["Workload", *heads], rows)


def _ratios(target, rounds, seconds=0.15):
    """The stretches are short, since the profiler takes gigabytes for a second of small steps."""

    def followed():
        with attached(target, "--memory") as tracer:
            target.cpu_per_step(seconds)  # while the tracer shows the stacks
            step_s = target.cpu_per_step(seconds)
            assert not tracer.stop().manifest["counters"].get("allocations_lost")
        return [step_s]

    ways = {
        "untraced": lambda: [target.cpu_per_step(seconds)],
        "tracer": followed,
        "profiler": lambda: target.cpu_per_profiled_step(seconds, False),
        "stacks": lambda: target.cpu_per_profiled_step(seconds, True),
    }
    target.cpu_per_profiled_step(0.01, True)  # the first use is slower
    order = random.Random(0)
    results = [{w: ways[w]() for w in order.sample(list(ways), len(ways))} for _ in range(rounds)]
    return [
        "{:.2f}× ± {:.2f}".format(
            *interval([each[way][at] / each["untraced"][0] for each in results])
        )
        for way, at in (("tracer", 0), ("profiler", 0), ("stacks", 0), ("profiler", 1))
    ]


def reading(_options):
    with scratch() as folder:
        kept = _write(folder / "recording")
        command = [*TRACER, "report", folder / "recording", "--by", "memory", "--json"]
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", _MEASURED, *command], capture_output=True)
        wall_s = time.perf_counter() - began
    assert sum(row["live_bytes"] for row in json.loads(done.stdout)["rows"]) == kept
    cpu_s, size = map(float, done.stderr.split()[-2:])
    row = [f"{_ALLOCATIONS:,}", f"{wall_s:.1f} s", f"{cpu_s:.1f} s", f"{size / 1e6:.0f} MB"]
    table("Reading allocations", ["Allocations", "Time", "CPU", "Memory"], [row])


def _write(path):
    """Steps that repeat, with one tensor in a thousand kept. Returns the bytes of those."""
    # Imported late, since the other parts must not share these libraries' pages.
    import numpy as np

    from tests.support.recordings import PID, START_NS, Builder
    from tracer.correlate import columns

    builder, chance, kept = Builder(path), np.random.default_rng(0), 0
    builder.process(duration=_ALLOCATIONS * 10_000)
    stacks = np.array([builder.line(line, "y = f(x)") for line in range(_LINES)])
    builder.flush()
    for first in range(0, _ALLOCATIONS, _BATCH):
        numbers = np.arange(first, first + _BATCH)
        made_ns = START_NS + numbers * 10_000 + chance.integers(5000, size=_BATCH)
        lines, is_freed = numbers % _LINES, numbers % 1000 > 0
        sizes = 512 * (1 + lines)
        kept += int(sizes[~is_freed].sum())
        freed_ns = np.minimum(made_ns + 10_000 * (1 + lines), made_ns.max() + 1)[is_freed]
        times = np.concatenate([made_ns, freed_ns])
        order = np.argsort(times, kind="stable")
        lines = np.concatenate([lines, lines[is_freed]])[order]
        values = {
            "time_ns": times[order],
            "pid": np.full(len(order), PID),
            "device": columns.texts(["cpu"], 0 * lines),
            "bytes": np.concatenate([sizes, -sizes[is_freed]])[order],
            "allocated_ns": columns.ids(np.concatenate([0 * made_ns, made_ns[is_freed]])[order]),
            "operator": columns.texts([f"aten::op{n}" for n in range(40)], lines % 40),
            "stack_id": stacks[lines],
            "stretch": 0 * lines,
        }
        builder.writer.append("allocations", columns.batch("allocations", len(order), values))
        builder.flush()
    builder.finish()
    return kept
