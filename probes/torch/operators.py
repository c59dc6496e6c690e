"""PyTorch's operators with their tensors, and the modules that call them."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol
from tracer.model import notes
from tracer.probes.torch import build, kernels, routines
from tracer.spec import (
    CALLEE,
    KEPT,
    MAX_STEPS,
    SAME,
    Annotation,
    Argument,
    Call,
    Context,
    IndirectCalls,
    Label,
    Method,
    Place,
    Probe,
    Reader,
    Reading,
    Scope,
    StepHint,
    Stopped,
    argument,
    return_address,
)

# Beside these, `--detail ops` leaves out every operator whose schema returns a view.
_ALLOCATION_AND_METADATA = re.compile(
    r"(new_)?empty(_like|_strided|_permuted)?|resize(_as)?_|set_|_unsafe_view|lift_fresh"
    r"|(as_strided|detach|squeeze|unsqueeze|t|transpose|requires_grad)_"
    r"|(sym_)?(size|stride|numel|storage_offset|is_contiguous)|result_type|can_cast|promote_types"
    r"|is_(complex|conj|floating_point|inference|leaf|neg|pinned|same_size|set_to|signed)"
    r"|_has_compatible_shallow_copy_type|_has_same_storage_numel|output_nr|_version|data"
)
# The operators that begin and end a range are no work. Eight bytes of a name tell them.
_RANGE_MARK_AT = 3
_RANGE_MARK = int.from_bytes(b"profiler::_record_function"[_RANGE_MARK_AT:][:8], "little")
# A gradient scaler skips the optimizer in some steps, but never this.
_SCALER_UPDATE = StepHint(2)
_MODULES = Scope(
    [Method("torch/nn/modules/module.py", "_wrapped_call_impl", "_modules")],
    # The last of nine dicts of hooks, so a class may set a few attributes of its own first.
    witness=15,
    early_stops=[("torch/utils/checkpoint.py", "recompute_fn")],
)


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_cpu"):
        yield _MODULES
        yield from _operators(context)
        yield from _calls_through_torch_ops(context)
    elif context.name.startswith("libtorch_python") and (boxed := _boxed_calls(context.elf)).copies:
        yield replace(boxed, nests=False)  # here Python calls it


def _operator_label(name: str, overload: str) -> Label:
    return Label("op", name, {"overload": overload} if overload else {})


def _operator_functions(elf: ElfFile, method: bytes) -> dict[str, Symbol]:
    found = elf.symbols.functions(rb"^_ZN2at4_ops\d+\w+%d%bE" % (len(method), method))
    return {build.struct_name(function): function for function in found}


def _operators(context: Context) -> Iterator[Probe]:
    elf, everything = context.elf, context.options.detail == "all"
    functions = _operator_functions(elf, b"call")
    if not functions:
        context.note(
            notes.LibraryLacks(context.name, "at::_ops symbols", "operators are not traced")
        )
        return
    operators = build.operators(elf, list(functions.values()))
    if (layout := build.TensorLayout.of(elf)) is None:
        context.note(
            notes.LibraryLacks(context.name, "known layout of tensors", "shapes are missing")
        )
    elif unread := sum(getattr(operators.get(name), "tensors", None) is None for name in functions):
        lacks = f"known signature for {unread:,} of its operators"
        context.note(notes.LibraryLacks(context.name, lacks, "their shapes are missing"))
    redispatches = _operator_functions(elf, b"redispatch") if everything else {}
    dispatches = []
    for name, function in functions.items():
        if (operator := operators.get(name)) is None:
            yield Call(Label("op", f"at::_ops::{name}"), [Place(function)], nests=True)
        elif everything:
            yield (call := _operator(function, operator, layout, everything))
            # A kernel is called as (result, functor, keys, …), or without the first.
            reader = CALLEE.as_integer() + argument(1 + operator.returns_in_memory).as_integer()
            callers = filter(None, (function, redispatches.get(name)))
            dispatches += [Place(IndirectCalls(caller), reader, call) for caller in callers]
        elif not operator.is_view and not _ALLOCATION_AND_METADATA.fullmatch(operator.name):
            yield _operator(function, operator, layout, everything)
    if everything:
        yield Annotation(dispatches, kernels.describe_dispatch)
        yield from routines.probes(elf)


@functools.lru_cache(4096)
def _tensors_reader(
    layout: build.TensorLayout, tensors: tuple[build.TensorParameter, ...]
) -> Reader:
    # Their names make no difference, and few places remain.
    return sum((_tensor_reader(layout, tensor._replace(name="")) for tensor in tensors), ())


@functools.lru_cache(4096)
def _tensor_reader(layout: build.TensorLayout, tensor: build.TensorParameter) -> Reader:
    return layout.reader(tensor.implementation())


def _operator(
    function: Symbol, operator: build.Operator, layout: build.TensorLayout | None, everything: bool
) -> Call:
    tensors = operator.tensors or ()
    reader = return_address().as_integer() if everything else ()
    if layout and len(reader) + len(both := _tensors_reader(layout, tensors)) <= MAX_STEPS:
        reader += both

    def describe(reading: Reading) -> Label:
        label, fields = reading.label, list(reading.fields)
        if everything and (address := fields.pop(0)):
            caller = reading.code.frame_at(address.integer() - 1)
            if caller.function:
                label = label.with_attrs(caller=caller.function, caller_library=caller.library)
        if layout and fields and len(fields) == 2 * len(tensors):
            facts = list(map(layout.decode, fields[::2], fields[1::2]))
            shapes, dtypes, devices = ([fact and fact[at] for fact in facts] for at in range(3))
            label = label.with_attrs(shapes=shapes, dtypes=dtypes, devices=devices)
        return label

    def inspect(stopped: Stopped) -> Sequence[Argument]:
        found = (layout and layout.inspect(stopped, t.name, t.implementation()) for t in tensors)
        return [each for each in found if isinstance(each, Argument)]

    label = _operator_label(f"aten::{operator.name}", operator.overload)
    places = [Place(function, reader)]
    hint = _SCALER_UPDATE if operator.name == "_amp_update_scale_" else None
    return Call(
        label,
        places,
        describe,
        reads_outermost=not everything,
        inspect=inspect,
        nests=True,
        step_hint=hint,
    )


def _calls_through_torch_ops(context: Context) -> Iterator[Probe]:
    boxed = _boxed_calls(context.elf)
    if boxed.copies:
        yield boxed
    else:
        context.note(
            notes.LibraryLacks(
                context.name, "local symbols", "calls through torch.ops are not traced"
            )
        )


def _boxed_calls(elf: ElfFile) -> Call:
    """`Dispatcher::callBoxed` is an inline function, with a copy in each file that uses it."""
    copies = []
    functions = elf.symbols.functions(rb"^_ZNK3c1010Dispatcher9callBoxedE")
    string_size = (
        32
        if functions and elf.symbols.has_function(rb"^_ZN5torch3jit\w*St7__cxx1112basic_string")
        else 8
    )
    for function in functions:
        # The clones that GCC makes of it drop `this`, which it does not use.
        handle = argument(0 if re.search(r"\.(isra|constprop)\.", function.name) else 1)
        name = handle.load()  # OperatorHandle → OperatorDef, which begins with two std::strings
        # What is kept tells the backtraces of different operators apart.
        reader = name.keep() + SAME.load().as_string() + SAME.load(_RANGE_MARK_AT).as_key()
        copies.append(Place(function, reader + KEPT.load(string_size).as_string()))
    label = Label("op", "(unnamed boxed operator)", {"boxed": True})
    return Call(label, copies, _describe_boxed, silent_key=_RANGE_MARK, nests=True)


def _describe_boxed(reading: Reading) -> Label | None:
    name, overload = (field.text() if field else "?" for field in reading.fields)
    is_sound = re.fullmatch(r"\w+::\w+", name) and re.fullmatch(r"\w*", overload)
    return _operator_label(name, overload).with_attrs(boxed=True) if is_sound else None
