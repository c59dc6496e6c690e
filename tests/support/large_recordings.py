"""Synthetic recordings of millions of spans, written a column at a time."""

import json
import math

import numpy as np
import pyarrow as pa

from tests.support.recordings import MS, PID, START_NS, US, Builder
from tracer.correlate import columns

_RANKS = 2
_LAYERS, _LINES = 24, 12
_CALLS_A_FLUSH = 12_000  # of each rank, with four spans each
_CALL_NS = 80 * US
_TRACED_NS = _CALLS_A_FLUSH * _CALL_NS
_STEP_NS = _TRACED_NS // 8
_NAMES = [f"aten::op{number}" for number in range(200)]
_SHAPES = [json.dumps({"shapes": [[64, size]], "dtypes": ["float32"]}) for size in range(50)]
_STREAMS = [json.dumps({"stream": stream, "grid": [8, 1, 1]}) for stream in (0, 7)]
_QUEUE_WAIT = json.dumps({"stream": 0, "waits_for": "queue"})


def write_recording(path, spans, has_everything=False):
    """Ranks that call operators four deep, down to a launch, from 288 stacks of 18 frames.

    `has_everything` adds all that makes a query join or sort spans: steps, gaps of the budget,
    backward nodes, work handed to other threads, compiling, waits for a queue, kernels and tensors.
    """
    builder = Builder(path)
    flushes = math.ceil(spans / (4 * _RANKS * _CALLS_A_FLUSH))
    flush_ns = _TRACED_NS + _STEP_NS * has_everything
    for rank in range(_RANKS):
        builder.process(PID + rank, flushes * flush_ns, rank=rank, traced_ns=flushes * _TRACED_NS)
    library = [(f"/venv/site-packages/lib/m{n}.py", n, "call", "call()") for n in range(16)]
    stacks = np.array(
        [
            builder.stack(
                ("/job/model.py", 10 + line, "forward", f"x = self.part{line}(x)"),
                *library,
                ("/job/train.py", 30, "train", "loss = model(batch)"),
                modules=[("", "Model"), (f"layers.{layer}", "Layer")],
            )
            for layer in range(_LAYERS)
            for line in range(_LINES)
        ]
    )
    chance = np.random.default_rng(1)
    for flush in range(flushes):
        from_ns = flush * flush_ns
        for rank in range(_RANKS):
            first = (flush * _RANKS + rank) * _CALLS_A_FLUSH
            calls, who = _calls(chance, first, from_ns, rank, stacks), {"pid": PID + rank}
            if has_everything:
                _vary(calls)
                _add_kernels_and_tensors(builder.writer, calls)
                for step in range(9):
                    at = from_ns + step * _STEP_NS
                    builder.step(9 * flush + step, at, _STEP_NS, traced=step < 8, rank=rank, **who)
                builder.gap(from_ns + _TRACED_NS, _STEP_NS, **who)
            builder.writer.append("spans", _as_batch(calls))
            for at in range(from_ns, from_ns + flush_ns, 10 * MS):
                builder.samples(1, int(chance.choice(stacks)), start=at, rank=rank, **who)
        builder.flush()
    return builder.finish()


def _calls(chance, first, from_ns, rank, stacks):
    """Columns, with 0 for null, and for text a position among its choices."""
    count = 4 * _CALLS_A_FLUSH
    call, depth = np.arange(count) // 4, 3 - np.arange(count) % 4  # children come first
    lengths = chance.integers(10 * US, 70 * US, _CALLS_A_FLUSH)[call]
    start_ns = START_NS + from_ns + call * _CALL_NS + chance.integers(0, 500, count) + depth * US
    length_ns = lengths - 2 * US * depth
    ids = 4 * (first + call) + depth + 100_000  # beyond those that the builder gives to gaps
    is_launch = (depth == 3).astype(int)
    same = np.zeros(count, int)
    return {
        "id": ids,
        "parent": np.where(depth > 0, ids - 1, 0),
        "link": same,
        "pid": same + PID + rank,
        "tid": same + PID + rank,
        "rank": same + rank,
        "depth": depth,
        "kind": is_launch,
        "name": 4 * (call % 50) + depth,
        "start_ns": start_ns,
        "end_ns": start_ns + length_ns,
        "self_ns": np.where(is_launch, length_ns, 2 * US),
        "stack_id": stacks[(first + call) // 3 % len(stacks)],
        "link_stack_id": same,
        "attrs": np.where(is_launch, call % 2, 3 + call % 50),
    }


def _vary(calls):
    """Of ten calls, three become backward nodes and one is handed over, by the call before."""
    call, depth = np.arange(len(calls["id"])) // 4, calls["depth"]
    is_node, is_handed_over = np.isin(call % 10, (2, 5, 7)), call % 10 == 9
    is_linked = is_node | is_handed_over
    calls["link"] = np.where(is_linked & (depth == 0), calls["id"] - 4, 0)
    calls["link_stack_id"] = np.where(is_linked, np.roll(calls["stack_id"], 4), 0)
    calls["stack_id"] = np.where(is_linked, 0, calls["stack_id"])
    calls["tid"] = calls["tid"] + 10 * is_node + 20 * is_handed_over
    calls["kind"][is_node & (depth == 0)] = 2
    calls["kind"][(call == 0) & (depth == 2)] = 3
    calls["attrs"][(call % 100 == 0) & (depth == 3)] = 2


def _add_kernels_and_tensors(writer, calls):
    launches = {name: values[calls["depth"] == 3] for name, values in calls.items()}
    at_ns = (launches["start_ns"] + launches["end_ns"]) // 2
    same = np.zeros(len(at_ns), int)
    common = {name: launches[name] for name in ("pid", "tid", "rank")}
    common["host"] = columns.texts(["node-a"], same)
    kernels = {
        "device": same,
        "stream": same + 7,
        "kind": columns.texts(["kernel"], same),
        "name": columns.texts(_NAMES, launches["name"]),
        "start_ns": at_ns + 9 * US,
        "end_ns": at_ns + 30 * US,
        "launch_ns": at_ns,
        "correlation": launches["id"],
        "attrs": columns.texts(["{}"], same),
    }
    writer.append("device_activity", columns.batch("device_activity", len(same), common | kernels))
    common |= {name: columns.ids(launches[name]) for name in ("stack_id", "link_stack_id")}
    common |= {"device": columns.texts(["cuda:0"], same), "stretch": same}
    common["operator"] = columns.texts(_NAMES, launches["name"] - 3)
    for tensors in (
        {"time_ns": at_ns, "bytes": same + 4096},
        {"time_ns": at_ns + US, "bytes": same - 4096, "allocated_ns": at_ns},
    ):
        writer.append("allocations", columns.batch("allocations", len(same), common | tensors))


def _as_batch(calls):
    same = np.zeros(len(calls["id"]), int)
    ids = ("parent", "link", "stack_id", "link_stack_id")
    values = calls | {name: columns.ids(calls[name]) for name in ids}
    values |= {
        "host": columns.texts(["node-a"], same),
        "kind": columns.texts(["op", "launch", "backward", "compile"], calls["kind"]),
        "name": columns.texts(_NAMES, calls["name"]),
        "first_on_stack": pa.array(calls["depth"] == 0),
        "status": columns.texts(["ok"], same),
        "attrs": columns.texts([*_STREAMS, _QUEUE_WAIT, *_SHAPES], calls["attrs"]),
    }
    return columns.batch("spans", len(same), values)
