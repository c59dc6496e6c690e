"""Our spans, the double's log and torch.profiler's events, each brought into one form."""

import re
import subprocess

_WAYS = {"H": "host", "D": "device", "P": "device"}
_SHARED = {
    "launch": ("grid", "block", "shared_bytes", "stream", "graph"),
    "memcpy": ("bytes", "direction", "blocking", "stream"),
    "alloc": ("bytes", "frees", "mapping", "mapped_bytes"),
    "sync": ("waits_for",),
    "collective": ("operation", "communicator", "stream"),
}
KINDS = tuple(_SHARED)


def spelling(name):
    """GNU writes `{lambda(int)#2}` for LLVM's `'lambda0'(int)`, and omits some `void`."""
    name = re.sub(r"'lambda(\d*)'", lambda m: f"lambda#{int(m[1] or -1) + 2}", name)
    while (plain := re.sub(r"\{lambda(\([^{}]*\))#(\d+)\}", r"lambda#\2\1", name)) != name:
        name = plain
    return name.replace("void ", "").replace(" ", "")


def demangled_by_gnu(names):
    lines = "".join(f"{name}\n" for name in names)
    command = ["c++filt", "--no-recurse-limit"]
    return subprocess.check_output(command, input=lines, text=True).splitlines()


def line_in(program, stack):
    return next((frame["line"] for frame in stack if frame["file"].endswith(program)), 0)


def _row(kind, name, tid, line, attrs):
    shared = {key: attrs[key] for key in _SHARED[kind] if key in attrs}
    return {"kind": kind, "tid": tid, "line": line, **shared} | (
        {"name": spelling(name)} if kind == "launch" else {}
    )


def rows_of_spans(spans, program):
    return [
        _row(
            span["kind"], span["name"], span["tid"], line_in(program, span["stack"]), span["attrs"]
        )
        for span in spans
        if span["name"] != "ncclGroupEnd"  # the log has only what reaches the driver
    ]


def rows_of_log(log):
    names = demangled_by_gnu(entry.get("name", "") for entry in log)
    return [
        _row(entry["kind"], name, entry["tid"], entry["line"], entry)
        for entry, name in zip(log, names, strict=True)
    ]


def work_of_spans(spans):
    """What the device was given to do, in order. A captured call gives it nothing."""
    work = []
    for span in spans:
        attrs = span["attrs"]
        if attrs.get("graph") == "replay":
            work.append(("graph replay",))
        elif span["kind"] == "launch" and "graph" not in attrs:
            work.append((spelling(span["name"]), attrs["grid"], attrs["block"]))
        elif span["kind"] == "memcpy" and "graph" not in attrs:
            work.append((attrs["direction"], attrs["bytes"]))
    return work


def work_of_profile(events):
    """CUPTI numbers the host's calls as they are made, and gives their work the same number."""
    work = {}
    for event in events:
        category, name, args = event.get("cat"), event.get("name", ""), event.get("args", {})
        if category == "kernel":
            work.setdefault(args["correlation"], (spelling(name), args["grid"], args["block"]))
        elif category == "gpu_memcpy":
            source, target = re.match(r"Memcpy (\w)to(\w)", name).groups()
            direction = f"{_WAYS[source]}_to_{_WAYS[target]}"
            work.setdefault(args["correlation"], (direction, args["bytes"]))
        elif category in ("cuda_runtime", "cuda_driver") and "GraphLaunch" in name:
            work[args["correlation"]] = ("graph replay",)
    return [work[number] for number in sorted(work)]


def syncs_of_profile(events):
    """What the workload waited for, in order. The profiler's own waits come after it."""
    (workload,) = (
        e for e in events if (e.get("cat"), e["name"]) == ("user_annotation", "workload")
    )
    syncs = [
        (event["ts"], found[1].lower().replace("ctx", "device"))
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver")
        and (found := re.match(r"cu(?:da)?(Stream|Device|Ctx|Event)Synchronize", event["name"]))
    ]
    return [what for at, what in sorted(syncs) if 0 <= at - workload["ts"] <= workload["dur"]]


def as_torch_profiler_would(log):
    """The double has no CUPTI, so its log is put into the form of the profiler's trace."""
    names = demangled_by_gnu(entry.get("name", "") for entry in log)
    for number, (entry, name) in enumerate(zip(log, names, strict=True)):
        args = {**entry, "correlation": number}
        if entry.get("graph") == "replay":
            yield {"cat": "kernel", "name": "in_graph", "args": {**args, "grid": [], "block": []}}
            yield {"cat": "cuda_runtime", "name": "cudaGraphLaunch", "args": args}
        elif entry["kind"] == "launch" and "graph" not in entry:
            yield {"cat": "kernel", "name": name, "args": args}
        elif entry["kind"] == "memcpy":
            source, _, target = entry["direction"].upper().split("_")
            yield {
                "cat": "gpu_memcpy",
                "name": f"Memcpy {source[0]}to{target[0]} (…)",
                "args": args,
            }
        elif entry["kind"] == "sync":
            name = f"cuda{entry['waits_for'].title()}Synchronize"
            yield {"cat": "cuda_runtime", "name": name, "ts": number, "args": args}
    yield {"cat": "user_annotation", "name": "workload", "ts": 0, "dur": len(log)}
