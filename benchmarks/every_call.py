"""How much slower a job runs with every call traced, and under other tools, in shuffled rounds."""

import random
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.support import attached, interval, progress, scratch, table, workload


def _every_call(target, seconds):
    with attached(target, "--budget", "off") as tracer:
        target.run(0.5)  # while the tracer shows the stacks
        step_s = target.run(seconds)
        assert not tracer.stop().process(target.pid)["lost_events"]
    return step_s


def _under_py_spy(target, seconds, *flags):
    with scratch() as folder:
        command = [Path(sys.executable).with_name("py-spy"), "record", *flags, "-f", "raw"]
        command += ["-o", folder / "samples", "--pid", str(target.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()
            target.run(1 if flags else 0.2)  # while it loads symbols
            step_s = target.run(seconds)
            spy.send_signal(signal.SIGINT)
            spy.communicate()
    return step_s


def _rounds(ways, count):
    """Each round's result for each way. The order is shuffled."""
    order = random.Random(0)
    return [
        {name: ways[name]() for name in order.sample(list(ways), len(ways))} for _ in range(count)
    ]


def _times(ratios):
    return "{:.2f}× ± {:.2f}".format(*interval(ratios))


def every_call(options):
    rows = []
    for name in (name for name in options.workloads if name != "ranks"):
        progress(f"every call: {name}")
        with workload(name) as target:
            rows.append([name, *_row(target, options.rounds)])
    heads = ["`--budget off`", "`torch.profiler`", "`py-spy`", "`py-spy --native`", "Control"]
    table("Every call", ["Workload", *heads, "Our added time, of the profiler's"], rows)


def _row(target, rounds, seconds=1):
    target.run_profiled(0.1)  # the first use is slower
    ways = {
        "untraced": lambda: target.run(seconds),
        "tracer": lambda: _every_call(target, seconds),
        "profiler": lambda: target.run_profiled(seconds),
        "py-spy": lambda: _under_py_spy(target, seconds),
        "native": lambda: _under_py_spy(target, seconds, "--native"),
        "control": lambda: target.run(seconds),
    }
    results = _rounds(ways, rounds)
    ratios = {way: [each[way] / each["untraced"] for each in results] for way in list(ways)[1:]}
    (ours, _), (theirs, error) = interval(ratios["tracer"]), interval(ratios["profiler"])
    share = f"{(ours - 1) / (theirs - 1):.2f}" if theirs - error > 1 else "too small to tell"
    return [*map(_times, ratios.values()), share]
