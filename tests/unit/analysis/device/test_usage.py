import random

import pytest

import tracer
from tests.support.recordings import MS, START_NS, US, run_tracer, start
from tracer.model.errors import TracerError

NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def launch(builder, at, stack=None, inside=None, **fields):
    return builder.span("k", at, 2 * US, stack, inside=inside, kind="launch", **fields)


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_equal_a_count_of_instants(tmp_path, seed):
    chance, builder = random.Random(seed), start(tmp_path / "r")
    seen = {name: set() for name in ("gemm", NCCL, "Memcpy", "lost")}
    for name in chance.choices(list(seen), [5, 3, 3, 1], k=40):
        at, length = chance.randrange(500), chance.randrange(1, 30)
        kind = {"Memcpy": "memcpy", "lost": "lost"}.get(name, "kernel")
        builder.on_device(name, at, length, kind=kind, stream=chance.randrange(3))
        seen[name].update(range(at, at + length))
    compute, communication, copy, lost = seen.values()
    busy = compute | communication | copy
    rest = set(range(min(busy), max(busy))) - busy
    (row,) = tracer.open(builder.finish()).report("device").rows
    assert (row.busy_ns, row.compute_ns, row.copy_ns) == (len(busy), len(compute), len(copy))
    assert row.exposed_communication_ns == len(communication - compute)
    assert row.exposed_copy_ns == len(copy - communication - compute)
    assert (row.idle_ns, row.unknown_ns) == (len(rest - lost), len(rest & lost))
    assert row.idle_causes_ns == {"unknown": row.idle_ns}


def test_a_loss_that_reaches_into_a_range_is_not_idle_there(tmp_path):
    builder = start(tmp_path / "r")
    builder.on_device(None, 0, 50 * MS, kind="lost")
    for at in (20, 60):
        builder.on_device("k", at * MS, MS)
    (row,) = tracer.open(builder.finish()).between_ns(START_NS + MS, None).report("device").rows
    assert (row.unknown_ns, row.idle_ns) == (29 * MS, 10 * MS)


@pytest.mark.parametrize("at_once", [100, 1])
def test_idle_time_goes_to_what_the_host_was_doing(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr("tracer.analysis.device.idle._GAPS_AT_ONCE", at_once)
    builder = start(tmp_path / "r")
    work, load, read, litter, fast = (builder.line(n, f"line {n}") for n in range(1, 6))
    builder.span("enumerate(DataLoader)#next", 2 * MS, 5 * MS, load, kind="range")
    builder.span("gc", 3 * MS, MS, litter, kind="gc", tid=9)
    builder.span("cudaStreamSynchronize", 18 * MS, 2 * MS, read, kind="sync")
    builder.span("torch.compile", 31 * MS, 8 * MS, fast, kind="compile")
    builder.span("all_reduce wait", 41 * MS, 3 * MS, fast, kind="collective")
    # The fifth is launched 1 ms before it begins, and the last was queued all along.
    for launched, begins, ends in [
        (0, 0, 1),
        (10, 10, 20),
        (30, 30, 31),
        (40, 40, 41),
        (49, 50, 51),
        (50, 57, 58),
    ]:
        call = launch(builder, launched * MS - US, work)
        builder.on_device("k", begins * MS, (ends - begins) * MS, call)
    report = tracer.open(builder.finish()).report("device")
    assert {(row.cause, row.line): row.idle_ns / MS for row in report.causes} == {
        ("data", 2): 4,
        ("gc", 4): 1,
        ("sync", 3): 2,
        ("compile", 5): 8,
        ("communication", 5): 3,
        ("python", 1): 4 + 8 + 1 + 5,
        ("queued", None): 1 + 6,
    }


def test_in_a_step_that_was_not_traced_the_samples_tell(tmp_path):
    builder = start(tmp_path / "r")
    loader = ("/v/site-packages/torch/utils/data/dataloader.py", 700, "__next__", "")
    builder.samples(6, builder.stack(loader, ("/job/train.py", 3, "main", "for x in loader:")))
    builder.samples(4, builder.line(4, "model(x)"), start=60 * MS)
    for at in (0, 100 * MS):
        builder.on_device("k", at, 0, tid=4100, launch_ns=START_NS + at)
    causes = tracer.open(builder.finish()).report("device").causes
    assert [(r.cause, r.line, r.idle_ns / MS) for r in causes] == [
        ("data", 3, 60),
        ("python", 4, 40),
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Two steps of a layer and its backward pass, a graph's replay, and a kernel from nowhere."""
    builder = start(tmp_path_factory.mktemp("model") / "r")
    layer = builder.stack(
        ("/job/m.py", 5, "forward", "self.fc(x)"), modules=[("", "Net"), ("fc", "Linear")]
    )
    replay, slow = builder.line(9, "graph.replay()"), builder.line(2, "prepare()")
    for index, at in enumerate((0, 100 * MS)):
        builder.step(index, at, 100 * MS)
        given = {"shapes": [[100, 1000], [500, 1000]], "dtypes": ["float16"] * 2}
        linear = builder.span("aten::linear", at, MS, layer, attrs=given)
        builder.on_device("cast", at + MS, MS, launch(builder, at, inside=linear))
        mm = builder.span(
            "aten::mm",
            at + 10 * US,
            10 * US,
            inside=linear,
            attrs={"shapes": [[100, 1000], [1000, 500]]},
        )
        builder.on_device(
            "zero", at + 2 * MS, MS, launch(builder, at + 10 * US, inside=mm), kind="memset"
        )
        builder.on_device("gemm", at + 3 * MS, 4 * MS, launch(builder, at + 15 * US, inside=mm))
        linked = {"link_stack_id": layer, "tid": 9}
        node = builder.span("MmBackward0", at + 2 * MS, MS, kind="backward", **linked)
        builder.on_device(
            "gemm",
            at + 5 * MS,
            10 * MS,
            launch(builder, at + 2 * MS, inside=node, **linked),
            stream=8,
        )
        graph = builder.span("graph replay", at + 4 * MS, US, replay, kind="launch")
        for number in range(3):
            builder.on_device("fused", at + (99 + number) * MS, MS, graph)
        builder.span("aten::cat", at + 10 * MS, 80 * MS, slow)
    builder.on_device("stray", 50 * MS, 2 * MS)
    with tracer.open(builder.finish()) as recording:
        yield recording


def device_ms(report, key):
    return {getattr(row, key): row.device_ns / MS for row in report.rows if row.device_ns}


def test_device_time_by_every_unit(model):
    assert device_ms(model.report("line"), "line") == {5: 32, 9: 6}
    assert device_ms(model.report("module"), "module") == {"": 32, "fc": 32}
    assert device_ms(model.report("class"), "module_class") == {"Net": 32, "Linear": 32}
    assert device_ms(model.report("step"), "index") == {0: 14 + 3 + 2, 1: 14 + 3}
    by_name = {"aten::linear": 12, "aten::mm": 10, "MmBackward0": 20, "k": 32, "graph replay": 6}
    assert device_ms(model.report("op"), "name") == by_name
    assert "5% of the device time were not traced" in model.report("line").summary.notes[-1]
    kernels = model.report("kernel").rows
    assert [(row.name, row.calls, row.device_ns / MS) for row in kernels] == [
        ("gemm", 4, 28),
        ("fused", 6, 6),
        ("cast", 2, 2),
        ("stray", 1, 2),
    ]
    assert [(each.backward, each.place) for each in kernels[0].lines] == [
        (True, "/job/m.py:5"),
        (False, "/job/m.py:5"),
    ]
    assert [row.name for row in model.kernels(at="train.py:9").rows] == ["fused"]


def test_sorting_by_device_time(model, tmp_path):
    assert model.report("line", limit=1).rows[0].line == 2
    (row,) = model.report("line", limit=1, device_time=True).rows
    assert (row.line, row.share) == (5, 0.8)
    text = run_tracer("report", *model.paths, "--by", "op", "--device-time").output
    assert "by device time" in text
    assert text.index("MmBackward0") < text.index("aten::cat")
    with pytest.raises(TracerError, match="cannot be sorted"):
        model.report("thread", device_time=True)
    plain = start(tmp_path / "r").finish()
    with pytest.raises(TracerError, match="no device time"):
        tracer.open(plain).report("line", device_time=True)
    assert "tracer import" in run_tracer("report", plain, "--by", "device").output


def test_the_rate_is_of_the_innermost_product_with_all_of_its_kernels(model):
    rates = {
        (row.kernel, row.operator): row.flops_per_second for row in model.report("device").kernels
    }
    assert rates["gemm", "aten::mm"] == pytest.approx(2 * 100 * 1000 * 500 / 0.005)
    assert rates["cast", "aten::linear"] is None
    assert "20.0 GFLOP/s" in run_tracer("report", *model.paths, "--by", "device").output


def test_the_table_of_the_python_api(model):
    first = model.device_activity().to_pylist()[2]
    wanted = {"name": "gemm", "operator": "aten::linear", "line": 5, "module": "fc"}
    assert {name: first[name] for name in wanted} == wanted
    assert model.device_activity().num_rows == 15
