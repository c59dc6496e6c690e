import json

from tests.support.recordings import MS, US, run_tracer, start


def job(path, steps, kernels, lost=False):
    """`kernels` gives the microseconds of each in a step, from its index."""
    builder = start(path)
    line = builder.line(7, "model(x)")
    for index in range(steps):
        builder.step(index, at := index * 10 * MS, 10 * MS)
        for name, time_us in kernels(index).items():
            launch = builder.span(name, at, US, line, kind="launch")
            builder.on_device(name, at + US, time_us * US, launch)
            at += time_us * US
    if lost:
        builder.step(steps, steps * 10 * MS, 10 * MS)
        builder.on_device("gemm", steps * 10 * MS, US)
        builder.on_device(None, steps * 10 * MS + US, MS, kind="lost")
    return builder.finish()


def test_kernels_are_compared_step_with_step(tmp_path):
    before = job(tmp_path / "a", 4, lambda i: {"gemm": 1000, "old": 100, "same": 500, "noisy": 400})
    noisy = [100, 1300] * 4
    after = job(
        tmp_path / "b",
        8,
        lambda i: {"gemm": 2000, "fused": 50, "same": 510, "noisy": noisy[i]},
        lost=True,
    )
    device = json.loads(run_tracer("diff", before, after, "--json").stdout)["device"]
    assert (device["before_busy_ns"], device["after_busy_ns"]) == (2000 * US, 3260 * US)
    assert [(k["name"], k["verdict"], k["after_ns"], k["place"]) for k in device["kernels"]] == [
        ("gemm", "slower", 2 * MS, "/job/train.py:7"),
        ("old", "gone", 0, "/job/train.py:7"),
        ("fused", "new", 50 * US, "/job/train.py:7"),
    ]
    text = run_tracer("diff", before, after, "--whole").output
    assert "GPU busy in all: 8.00 ms → 26.1 ms" in text
    assert "records are missing" in text


def test_one_side_without_device_time(tmp_path):
    before = job(tmp_path / "a", 4, lambda _: {"gemm": 1000})
    after = job(tmp_path / "b", 4, lambda _: {})
    assert "Only one recording has device time" in run_tracer("diff", before, after).output
