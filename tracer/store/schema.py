"""The tables of a recording, each a folder of Parquet segments (docs/reference/recording.md)."""

import pyarrow as pa

_TEXT = pa.dictionary(pa.int32(), pa.string())


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


# Rows are written as spans end, so children come before their parent.
SPANS = _schema(
    id=pa.int64(),  # unique in the recording, below 2**53
    parent=pa.int64(),  # may name a span that was lost, dropped or is not written yet
    link=pa.int64(),
    host=_TEXT,
    pid=pa.int32(),
    tid=pa.int32(),  # the pid for a gap, which covers the whole process
    rank=pa.int32(),
    depth=pa.int16(),  # how many spans enclose this one
    kind=_TEXT,
    name=_TEXT,
    start_ns=pa.int64(),
    end_ns=pa.int64(),
    self_ns=pa.int64(),  # the duration less that of the spans directly inside
    # True unless an enclosing span has the same stack: summing these counts no time twice
    # for one stack.
    first_on_stack=pa.bool_(),
    status=_TEXT,
    stack_id=pa.int64(),  # null if the thread has no Python frames
    link_stack_id=pa.int64(),  # the stack of what caused this span, even if that has no span
    attrs=_TEXT,  # a JSON object
    tier=_TEXT,  # `windowed`, or `always` if its probe stays in between windows; null for a gap
)

# One row stands for `weight_ns` of one thread's wall-clock time.
SAMPLES = _schema(
    time_ns=pa.int64(),
    host=_TEXT,
    pid=pa.int32(),
    tid=pa.int32(),
    rank=pa.int32(),
    weight_ns=pa.int64(),
    # running, gil, blocked, runnable (waiting for a CPU), or spinning in a GPU's driver: device
    # (until it has finished) and queue (until it has room for a launch)
    state=_TEXT,
    stack_id=pa.int64(),  # null if the thread has no Python frames
    function=_TEXT,  # the innermost native function; null where no symbol covers the address
    library=_TEXT,
)

# Every step that was seen to begin and end. Format 1 has none.
STEPS = _schema(
    host=_TEXT,
    pid=pa.int32(),
    tid=pa.int32(),  # of the thread that runs the marker
    rank=pa.int32(),
    index=pa.int64(),  # counts from 0, and means the same step on the ranks of one recording
    start_ns=pa.int64(),
    end_ns=pa.int64(),
    traced=pa.bool_(),  # every call of it has a span
    slowed=pa.bool_(),  # the probes on calls were in for some of it, on this or another rank
    marker=_TEXT,  # the name of the call that begins it, or of the range that it is
    marker_kind=_TEXT,
    marker_place=_TEXT,  # FILE:LINE of that call; null if any line may make it
)

# SQL. Such a step, a request for one, may overlap others and leave time between them.
STEP_IS_RANGE = "(marker_kind = 'range' AND marker_place IS NULL)"

# Readings of how much memory a process holds. A column is null where a reading does not have it.
MEMORY = _schema(
    time_ns=pa.int64(),
    host=_TEXT,
    pid=pa.int32(),
    rank=pa.int32(),
    device=_TEXT,  # `cpu`, or such as `cuda:0`
    at_step=pa.bool_(),  # taken as a step began
    resident_bytes=pa.int64(),
    anonymous_bytes=pa.int64(),  # the resident bytes that are of no file: heap and shared memory
    cgroup_bytes=pa.int64(),  # what its cgroup uses, less the file cache
    limit_bytes=pa.int64(),  # of that cgroup
    available_bytes=pa.int64(),  # until that limit or the end of the host's memory, if sooner
    allocated_bytes=pa.int64(),  # these two are the totals of a device's caching allocator
    reserved_bytes=pa.int64(),
)

# Allocations and frees of tensors. A free repeats the operator and stacks of its allocation, so the
# bytes that are live are a sum. tracer/store/frees.py pairs them.
ALLOCATIONS = _schema(
    time_ns=pa.int64(),
    host=_TEXT,
    pid=pa.int32(),
    tid=pa.int32(),
    rank=pa.int32(),
    device=_TEXT,
    bytes=pa.int64(),  # negative for a free; null for one whose size is unknown
    allocated_ns=pa.int64(),  # of a free: when it was allocated; null if that was not seen
    operator=_TEXT,  # the outermost one of the call from Python or from a backward node
    stack_id=pa.int64(),
    link_stack_id=pa.int64(),  # as for spans: in backward, the stack of the forward call
    # No event was missed between two rows of a process that have the same. 0 is the stretch that
    # began with the tracing, and is meant to last to its end.
    stretch=pa.int64(),
)

# The first touches of a fixed sample of pages, each of which stands for `bytes`.
PAGE_FAULTS = _schema(
    time_ns=pa.int64(),
    host=_TEXT,
    pid=pa.int32(),
    tid=pa.int32(),
    rank=pa.int32(),
    address=pa.int64(),
    bytes=pa.int64(),
    stack_id=pa.int64(),
    stretch=pa.int64(),  # no fault was missed between two rows of a process that have the same
)

# What the GPUs ran, in their own time on the recording's clock. Rows come in any order.
#
# A row names its launch by thread and time, since it is known long after that call, which may have
# no span. The launch is the span of a CUDA call of thread `tid` that contains `launch_ns`.
DEVICE_ACTIVITY = _schema(
    host=_TEXT,
    pid=pa.int32(),
    rank=pa.int32(),
    device=pa.int32(),  # as the process numbers its GPUs
    stream=pa.int64(),  # the driver's id of it, not the handle that spans have
    # `kernel`, `memcpy` or `memset`. Or `lost`: any device of the process may have run more between
    # these times than is recorded. Such a row has only its process, its times and `attrs`.
    kind=_TEXT,
    name=_TEXT,  # a kernel's, demangled; else such as `Memcpy HtoD` or `Memset`
    start_ns=pa.int64(),
    end_ns=pa.int64(),
    tid=pa.int32(),  # these two are null without a record of the launch
    launch_ns=pa.int64(),  # the middle of that call
    correlation=pa.int64(),  # CUPTI's id of that call, which all rows of a graph replay share
    bytes=pa.int64(),  # of a copy or a memset
    attrs=_TEXT,  # a JSON object: `grid`, `block`, `graph`; `direction`; the count `lost`
)

# NVML's readings of the GPUs that the processes use, a row for each process on a GPU. A column is
# null where NVML does not tell.
GPUS = _schema(
    time_ns=pa.int64(),
    host=_TEXT,
    pid=pa.int32(),
    rank=pa.int32(),
    gpu=pa.int32(),  # as nvidia-smi numbers them, which may differ from a process's `device`
    uuid=_TEXT,
    name=_TEXT,
    utilization=pa.float64(),  # the share of recent time in which a kernel of any process ran
    used_bytes=pa.int64(),
    total_bytes=pa.int64(),
    process_bytes=pa.int64(),
    clock_mhz=pa.int32(),
    throttled=_TEXT,  # `power`, `thermal` and `hardware`, with commas between; empty if it is not
)

STACKS = _schema(
    stack_id=pa.int64(),
    frame_ids=pa.list_(pa.int64()),  # innermost first
    site_id=pa.int64(),  # the innermost frame of user code, else the innermost; null if none
    # Null, `cut` (outer frames are missing) or `unreadable` (some or all could not be read).
    doubt=_TEXT,
    # The model's modules that the stack is inside of, outermost first. A path is null where it
    # could not be read; the outermost module's is empty.
    module_paths=pa.list_(pa.string()),
    module_classes=pa.list_(pa.string()),
)

FRAMES = _schema(
    frame_id=pa.int64(),
    file=pa.string(),
    line=pa.int32(),  # null where the interpreter has no line for the instruction
    function=pa.string(),
    user=pa.bool_(),  # the user's own code, as docs/reference/own-code.md defines it
    source=pa.string(),  # the text of the line, if the traced user could read it
)

# A thread is written again when it changes; its latest row holds.
THREADS = _schema(
    time_ns=pa.int64(),
    pid=pa.int32(),
    tid=pa.int32(),
    name=pa.string(),
    cpu_delay_ns=pa.int64(),  # since the first segment; null where the kernel does not account it
    io_delay_ns=pa.int64(),
)

# The code that frames name, as the traced user could read it. Older recordings have none. A row is
# a whole file, or a run of its lines without comments and with credentials masked.
SOURCES = _schema(
    file=pa.string(),  # as in `frames`
    text=pa.string(),  # lines end in a line feed alone
    first_line=pa.int32(),  # the number of the first; null for a whole file
    file_lines=pa.int32(),  # how many lines the file has; null for a whole file
)

TABLES = {
    "spans": SPANS,
    "samples": SAMPLES,
    "steps": STEPS,
    "memory": MEMORY,
    "allocations": ALLOCATIONS,
    "page_faults": PAGE_FAULTS,
    "device_activity": DEVICE_ACTIVITY,
    "gpus": GPUS,
    "stacks": STACKS,
    "frames": FRAMES,
    "threads": THREADS,
    "sources": SOURCES,
}

# The tables of events, with the columns of a row's start and end. Their oldest rows age out, and a
# reader narrows them to a range of time.
TIME_COLUMNS = {
    "steps": ("start_ns", "end_ns"),
    "spans": ("start_ns", "end_ns"),
    "samples": ("time_ns", "time_ns"),
    "memory": ("time_ns", "time_ns"),
    "allocations": ("time_ns", "time_ns"),
    "page_faults": ("time_ns", "time_ns"),
    "device_activity": ("start_ns", "end_ns"),
    "gpus": ("time_ns", "time_ns"),
}

# What a recording may lack: a column reads as null then, and a table as empty.
ADDED_IN_FORMAT_2: dict[str, set[str]] = {  # columns, by table
    "sources": {"first_line", "file_lines"},
    "spans": {"tier"},
}
MEMORY_TABLES = ("memory", "allocations", "page_faults")
# Those to name when a stretch of time is missing from all tables.
TIMELINE_TABLES = ("steps", "spans", "samples")
OPTIONAL_TABLES = {"sources", "steps", "device_activity", "gpus", *MEMORY_TABLES}
