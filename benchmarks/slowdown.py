"""How much slower a job runs under us and under other tools, in interleaved rounds."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.support import attached, interval, progress, scratch, table, workload

WORKLOADS = ("tiny", "mlp", "distilgpt2", "resnet18")


def _under_default_budget(target, seconds, estimates):
    """The job is already busy when the tracer starts, and the time that is measured includes
    putting the first probes in."""
    with scratch() as folder:
        flag = folder / "measuring"
        target.tell("run_until", flag)
        with attached(target, when_started=flag.touch) as tracer:
            time.sleep(seconds)
            flag.unlink()
            step_s = target.result()
            info = tracer.stop().process(target.pid)
    estimates.append(info["overhead_ns"] / (info["until_ns"] - info["started_ns"]))
    return step_s


def _untraced(target, seconds):
    with scratch() as folder:
        (flag := folder / "measuring").touch()
        target.tell("run_until", flag)
        time.sleep(seconds)
        flag.unlink()
        return target.result()


def _every_call(target, seconds):
    with attached(target, "--budget", "off") as tracer:
        target.run(0.5)  # while the tracer shows the stacks
        step_s = target.run(seconds)
        assert not tracer.stop().process(target.pid)["lost_events"]
    return step_s


def _under_py_spy(target, seconds):
    with scratch() as folder:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--native", "-f", "raw"]
        command += ["-o", folder / "samples", "--pid", str(target.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()
            target.run(1)  # while it loads symbols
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


def _percent(ratios):
    mean, error = interval(ratios)
    return f"{100 * (mean - 1):+.1f}% ± {100 * error:.1f}"


def _times(ratios):
    return "{:.2f}× ± {:.2f}".format(*interval(ratios))


def budget(options):
    rows = []
    for name in options.workloads:
        progress(f"default budget: {name}")
        with workload(name, options.threads) as target:
            rows.append([name, *_budget_row(target, options.rounds, options.seconds)])
    table(
        "Default budget",
        ["Workload", "Our estimate", "By the clock", "Control", "By pace", "Control"],
        rows,
    )


def _budget_row(target, rounds, seconds):
    estimates = []
    ways = {
        "untraced": lambda: _untraced(target, seconds),
        "control": lambda: _untraced(target, seconds),
        "tracer": lambda: _under_default_budget(target, seconds, estimates),
    }
    results = _rounds(ways, rounds)
    slowdowns = (
        _percent([each[way][measure] / each["untraced"][measure] for each in results])
        for measure in range(2)
        for way in ("tracer", "control")
    )
    return f"{100 * interval(estimates)[0]:.1f}%", *slowdowns


def every_call(options):
    rows = []
    for name in options.workloads:
        progress(f"every call: {name}")
        with workload(name, options.threads) as target:
            rows.append([name, *_every_call_row(target, max(options.rounds // 3, 3))])
    heads = ["Workload", "`--budget off`", "`torch.profiler`", "`py-spy --native`", "Control"]
    table("Every call", heads, rows)


def _every_call_row(target, rounds, seconds=1):
    target.run_profiled(0.1)  # the first use is slower
    ways = {
        "untraced": lambda: target.run(seconds),
        "tracer": lambda: _every_call(target, seconds),
        "profiler": lambda: target.run_profiled(seconds),
        "py-spy": lambda: _under_py_spy(target, seconds),
        "control": lambda: target.run(seconds),
    }
    results = _rounds(ways, rounds)
    return [_times([each[way] / each["untraced"] for each in results]) for way in list(ways)[1:]]
