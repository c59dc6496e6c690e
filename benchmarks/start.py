"""How long `attach` takes to start and to stop, with a cache or none, and with idle workers."""

import os
import time

from benchmarks.support import attached, interval, progress, scratch, table, workload

_CHILDREN = (1, 31, 71)


def _attach_and_stop(target, **options):
    """Seconds to the `tracing` line, and from Ctrl-C to the exit."""
    began = time.perf_counter()
    with attached(target, fresh=True, **options) as tracer:
        start_s = time.perf_counter() - began
        time.sleep(1.5)
        began = time.perf_counter()
        tracer.stop()
        return start_s, time.perf_counter() - began


def _without_a_cache(target):
    with scratch() as folder:
        return _attach_and_stop(target, env={**os.environ, "TRACER_CACHE_DIR": str(folder)})


def _follow_s(target):
    with attached(target, "--budget", "off") as tracer:
        time.sleep(1.5)
        workers = [target.start_worker() for _ in range(3)]
        gaps = [gap for gap in tracer.stop().spans("gap") if gap["pid"] in workers]
    return max(gap["end_ns"] - gap["start_ns"] for gap in gaps) / 1e9


def _row(title, times):
    columns = (*zip(*times, strict=True), list(map(sum, times)))
    return [title, *("{:.2f} s ± {:.2f}".format(*interval(column)) for column in columns)]


def start(options):
    progress("start and stop")
    rounds = range(options.rounds)
    with workload("tiny") as target:
        follow_s = _follow_s(target)
        target.fork_idle(0)
        rows = [_row("Cold cache", [_without_a_cache(target) for _ in rounds])]
        _attach_and_stop(target)
        for children in (0, *_CHILDREN):
            target.fork_idle(children)
            title = f"Idle forked children: {children}" if children else "Warm cache"
            rows.append(_row(title, [_attach_and_stop(target) for _ in rounds]))
    table("Start and stop", ["On tiny", "To the `tracing` line", "Ctrl-C to exit", "Both"], rows)
    print(
        f"\nWith `--budget off`, from a fork until the child is traced: {follow_s:.2f} s at worst"
    )
