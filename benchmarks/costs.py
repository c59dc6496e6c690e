"""What a span costs, how many the tracer can take, and what it uses over a long run."""

import re
import statistics
import subprocess
import time

from benchmarks.support import attached, native_job, table, usage, workload
from tests.support.harness import DEMO_PROBE, TRACER


def _seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def span(_options):
    """The empty hit is the tracer's own calibration, which `doctor` shows."""
    calls, ratios, costs_ns, hits_ns = 100_000, [], [], []
    with native_job() as job:
        for _ in range(5):
            doctor = subprocess.check_output([*TRACER, "doctor"], text=True)
            hits_ns.append(1000 * float(re.search(r"a hit costs ([\d.]+) µs", doctor)[1]))
            plain_s = _seconds(lambda: job.call("many_framed", calls))
            with attached(job, "--budget", "off", *DEMO_PROBE) as tracer:
                job.nap(1.5)
                costs_ns.append(
                    (_seconds(lambda: job.call("many_framed", calls)) - plain_s) / calls * 1e9
                )
                tracer.stop()
            ratios.append(costs_ns[-1] / hits_ns[-1])
    row = [f"{statistics.median(hits_ns):,.0f} ns", f"{statistics.median(costs_ns):,.0f} ns"]
    table(
        "A span, with its Python stack",
        ["Empty hit", "Span", "Ratio"],
        [[*row, f"{statistics.median(ratios):.1f}×"]],
    )


def _sustained(name, target, keep_busy, seconds, *arguments):
    with attached(target, "--budget", "off", *arguments) as tracer:
        target.tell(*keep_busy)
        cpu_before, peak_mb = usage(tracer)
        for _ in range(seconds * 2):
            time.sleep(0.5)
            cpu_s, megabytes = usage(tracer)
            peak_mb = max(peak_mb, megabytes)
        target.result()
        began = time.perf_counter()
        recording = tracer.stop()
        exit_s = time.perf_counter() - began
        ((spans,),) = recording.query("select count(*) from spans")
        lost = recording.process(target.pid)["lost_events"]
    share = f"{(cpu_s - cpu_before) / seconds:.0%}"
    return [
        name,
        f"{spans / seconds:,.0f}",
        f"{lost}",
        share,
        f"{peak_mb:.0f} MB",
        f"{exit_s:.1f} s",
    ]


def throughput(options):
    rows = []
    if "tiny" in options.workloads:
        with workload("tiny") as target:
            rows.append(_sustained("`F.linear` on 1×2, 60 s", target, ("run", 60), 60))
    with native_job() as job:
        busy = ("call_for", "many_framed", 10_000, 20)
        job.start_calling("many_framed", 10_000)  # one thread cannot make spans fast enough
        rows.append(_sustained("A C++ loop on two threads, 20 s", job, busy, 20, *DEMO_PROBE))
    table("Sustained", ["Job", "Spans/s", "Lost", "CPU", "Peak memory", "Ctrl-C to exit"], rows)


def footprint(options):
    with workload("mlp") as target:
        target.tell("run", 60 * options.minutes + 10)
        with attached(target) as tracer:
            readings = [usage(tracer)]
            for _ in range(options.minutes):
                time.sleep(60)
                readings.append(usage(tracer))
            tracer.stop()
    share = (readings[-1][0] - readings[0][0]) / (60 * options.minutes)
    memory = [f"{megabytes:.0f} MB" for _, megabytes in (readings[1], readings[-1])]
    heads = ["CPU, of one core", "Memory at minute 1", f"At minute {options.minutes}"]
    table("The tracer under the default budget", heads, [[f"{share:.1%}", *memory]])
