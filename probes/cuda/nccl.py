"""NCCL's collectives. A span is the time taken to enqueue one, not to carry it out."""

from collections.abc import Iterator
from dataclasses import replace

from tracer.binary.elf.symbols import Symbol
from tracer.probes.cuda.common import Captures, has_device_code, stream_of
from tracer.probes.cuda.signatures import Signature
from tracer.spec import Call, Context, Label, Place, Probe, Reading

# ncclBcast is left out because it calls ncclBroadcast.
_COLLECTIVES = {
    "ncclAllReduce": ("all_reduce", "_ _ count type _ communicator stream"),
    "ncclBroadcast": ("broadcast", "_ _ count type root communicator stream"),
    "ncclReduce": ("reduce", "_ _ count type _ root communicator stream"),
    "ncclAllGather": ("all_gather", "_ _ count type communicator stream"),
    "ncclReduceScatter": ("reduce_scatter", "_ _ count type _ communicator stream"),
    "ncclAlltoAll": ("all_to_all", "_ _ count type communicator stream"),
    "ncclGather": ("gather", "_ _ count type root communicator stream"),
    "ncclScatter": ("scatter", "_ _ count type root communicator stream"),
    "ncclSend": ("send", "_ count type peer communicator stream"),
    "ncclRecv": ("recv", "_ count type peer communicator stream"),
}
# By ncclDataType_t, with their sizes.
_TYPES = (
    *(("int8", 1), ("uint8", 1), ("int32", 4), ("uint32", 4), ("int64", 8), ("uint64", 8)),
    *(("float16", 2), ("float32", 4), ("float64", 8), ("bfloat16", 2)),
    *(("float8_e4m3fn", 1), ("float8_e5m2", 1)),
)


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libnccl") or has_device_code(context.elf):
        for function in context.elf.symbols.functions(rb"^p?nccl[A-Za-z]+$"):
            if (name := function.name.removeprefix("p")) in _COLLECTIVES:
                yield _collective(function, name)
            elif name == "ncclGroupEnd":
                # The calls of a group start here, and here they wait to connect to their peers.
                label = Label("collective", name, {"backend": "nccl", "phase": "group_end"})
                yield Call(label, [Place(function)])


def _collective(function: Symbol, name: str) -> Call:
    operation, parameters = _COLLECTIVES[name]
    signature = Signature(parameters)

    def describe(reading: Reading) -> Label:
        given = signature.decode(reading.fields)
        attrs = dict(reading.label.attrs)
        attrs |= {each: given[each] for each in ("communicator", "root", "peer") if each in given}
        if given["type"] < len(_TYPES):
            attrs["dtype"], size = _TYPES[given["type"]]
            attrs["bytes"] = given["count"] * size
        if "stream" in given:
            attrs["stream"] = stream = stream_of(given["stream"])
            attrs |= reading.code.memo(Captures).attrs(stream)
        return replace(reading.label, attrs=attrs)

    label = Label("collective", name, {"backend": "nccl", "operation": operation})
    return Call(label, [Place(function, signature.reader)], describe)
