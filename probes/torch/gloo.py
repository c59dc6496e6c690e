"""PyTorch's gloo back end: each collective's enqueue, its run on a worker thread, and the wait.

They are few, so they stay in between windows: ranks are compared at the same collective.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from tracer.model import notes
from tracer.probes.torch.build import TensorLayout
from tracer.probes.torch.gloo_build import GROUP, GlooLayout
from tracer.spec import (
    SAME,
    Call,
    Code,
    Context,
    Describe,
    Field,
    Label,
    Place,
    Probe,
    Reader,
    Reading,
    Value,
    argument,
)

# c10d::OpType, which only ever grows at the end.
_OPERATIONS = """
    broadcast all_reduce all_reduce reduce all_gather all_gather all_gather gather scatter
    reduce_scatter all_to_all all_to_all send recv recv barrier reduce_scatter coalesced
    sparse_all_reduce reduce_scatter all_gather
""".split()  # noqa: SIM905
_GLOO_WORK = re.compile(r"N4c10d(12_GLOBAL__N_1)?\d+Async\w+Work\w*")
_MAX_RANKS = 1 << 20
_ANY_WAIT = Label("collective", "c10d wait", {"phase": "wait"})
# DDP waits for futures, in inlined code that serves every back end, and then copies the gradients.
_DDP_WAIT = Label("collective", "DDP gradients wait", {"operation": "all_reduce", "phase": "wait"})

_Fields = dict[str, Field | None]


class _Readers:
    """Named fields, read one after the other. Those of an unknown offset are left out."""

    def __init__(self) -> None:
        self.steps: Reader = ()
        self._names: list[str] = []

    def add(self, reader: Reader, *names: str) -> None:
        self.steps += reader
        self._names += names

    def number(self, name: str, owner: Value, offset: int | None, size: int) -> None:
        if offset is not None:
            self.add(owner.load(offset).as_integer(size), name)

    def string(self, name: str, owner: Value, offset: int | None) -> None:
        if offset is not None:
            self.add(owner.load(offset).as_string(), name)

    def of(self, reading: Reading) -> _Fields:
        return dict(zip(self._names, reading.fields, strict=False))


def probes(context: Context) -> Iterator[Probe]:
    if not context.name.startswith("libtorch_cpu"):
        return
    symbols = context.elf.symbols

    if not symbols.functions(f"^{GROUP}7enqueueE".encode()):
        return  # built without gloo
    layout = GlooLayout.of(context.elf)
    if None in (layout.counter, layout.name, layout.rank):
        context.note(
            notes.LibraryLacks(
                context.name,
                "known layout for gloo",
                "its collectives cannot be matched across ranks",
            )
        )

    def call(label: Label, name: str, reader: Reader = (), how: Describe | None = None) -> Call:
        functions = symbols.functions(b"^%b[^.]*$" % name.encode())
        return Call(label, [Place(function, reader) for function in functions], how, rare=True)

    tensors = TensorLayout.of(context.elf)
    enqueue = call(_label("enqueue"), f"{GROUP}7enqueueE", *_enqueue(layout, tensors))
    run = call(_label("run"), f"{GROUP}9AsyncWork7executeE", *_run(layout))
    wait = call(_ANY_WAIT, "_ZN4c10d4Work4waitE", *_wait(layout))
    calls = [
        replace(enqueue, is_origin=True),
        replace(run, linked=True),
        replace(wait, linked=True),
        call(_label("wait", "send"), f"{GROUP}8SendWork4waitE"),
        call(_label("wait", "recv"), f"{GROUP}8RecvWork4waitE"),
        call(_DDP_WAIT, "_ZN4c10d7Reducer17finalize_backwardE"),
    ]
    yield from (each for each in calls if each.copies)


def _label(phase: str, operation: str | None = None) -> Label:
    """The run has the name that torch.profiler gives it."""
    name = f"gloo:{operation or 'collective'}" + ("" if phase == "run" else f" {phase}")
    known = {"operation": operation} if operation else {}
    return Label("collective", name, {"backend": "gloo", **known, "phase": phase})


def _work_readers(layout: GlooLayout, work: Value) -> _Readers:
    readers = _Readers()
    readers.add(work.as_key())
    if layout.number:  # addresses are reused
        readers.add(work.load(layout.number).as_key())
    readers.number("operation", work, layout.operation, 1)
    return readers


def _work_label(phase: str, fields: _Fields) -> Label:
    code = _integer(fields, "operation")
    is_known = code is not None and 0 <= code < len(_OPERATIONS)
    return _label(phase, _OPERATIONS[code or 0] if is_known else None)


def _enqueue(layout: GlooLayout, tensors: TensorLayout | None) -> tuple[Reader, Describe]:
    group, work = argument(0), argument(1).load()
    readers = _work_readers(layout, work)
    readers.number("sequence", group, layout.counter, 4)
    readers.number("group_rank", group, layout.rank, 4)
    readers.number("group_size", group, layout.rank and layout.rank + 4, 4)
    readers.string("communicator", group, layout.name)
    readers.string("description", group, layout.description)
    if tensors and layout.outputs:
        first_list = work.load(layout.outputs)  # of a vector of vectors of tensors
        readers.add(first_list.as_bytes(16), "extent")
        readers.add(tensors.reader(SAME.load().load()), "sizes", "tail")

    def describe(reading: Reading) -> Label:
        fields = readers.of(reading)
        label = _with(_work_label("enqueue", fields), _membership(fields, reading.code))
        return _with(label, _payload(label, fields, tensors)) if tensors else label

    return readers.steps, describe


def _run(layout: GlooLayout) -> tuple[Reader, Describe]:
    readers = _work_readers(layout, argument(0).load())
    return readers.steps, lambda reading: _work_label("run", readers.of(reading))


def _wait(layout: GlooLayout) -> tuple[Reader, Describe]:
    """Other back ends may use this method too, so the work's class is looked at."""
    readers = _work_readers(layout, argument(0))
    readers.add(argument(0).load().load(-8).load(8).as_string(), "class")  # vtable → type_info

    def describe(reading: Reading) -> Label | None:
        fields = readers.of(reading)
        name = fields.get("class")
        is_gloo = name and _GLOO_WORK.fullmatch(name.text().lstrip("*"))
        return _work_label("wait", fields) if is_gloo else None

    return readers.steps, describe


def _membership(fields: _Fields, code: Code) -> dict[str, object]:
    rank, size = _integer(fields, "group_rank"), _integer(fields, "group_size")
    if rank is None or size is None or not 0 <= rank < size <= _MAX_RANKS:
        return {}
    name, description = (
        field and field.text() for field in map(fields.get, ("communicator", "description"))
    )
    sequence = _integer(fields, "sequence")
    if description == "default_pg":  # under mp.spawn, nothing else tells the rank
        code.learn_rank(rank, size)
    return {
        "communicator": name or None,
        "sequence": sequence and sequence % 2**32,
        "group_rank": rank,
        "group_size": size,
        "default_group": description == "default_pg" or None,
    }


def _payload(label: Label, fields: _Fields, tensors: TensorLayout) -> dict[str, object]:
    """One rank's tensor. Several of them may differ in size, unless they are gathered."""
    extent, tensor = fields.get("extent"), tensors.decode(fields.get("sizes"), fields.get("tail"))
    if extent is None or tensor is None:
        return {}
    begin, end = (int.from_bytes(extent.data[at : at + 8], "little") for at in (0, 8))
    is_gathered = label.attrs.get("operation") in ("all_gather", "gather")
    if end - begin != 8 * (_integer(fields, "group_size") or 0 if is_gathered else 1):
        return {}
    width = re.fullmatch(r"[a-z]+(8|16|32|64|128)(_e\w+)?", tensor.dtype)
    item_size = 1 if tensor.dtype == "bool" else width and int(width[1]) // 8
    return {"dtype": tensor.dtype, "bytes": item_size and item_size * math.prod(tensor.shape)}


def _integer(fields: _Fields, name: str) -> int | None:
    field = fields.get(name)
    return field.integer() if field else None


def _with(label: Label, attrs: dict[str, object]) -> Label:
    known = {name: value for name, value in attrs.items() if value is not None}
    return replace(label, attrs={**label.attrs, **known})
