"""PyTorch: operators with their tensors and kernels, modules, backward, compiling and errors."""

import functools
import re
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tracer.binary.elf.file import ElfFile
from tracer.binary.elf.symbols import Symbol, demangle
from tracer.model import notes
from tracer.probes.torch import build
from tracer.spec import (
    CALLEE,
    MAX_STEPS,
    SAME,
    Annotation,
    Argument,
    Call,
    Context,
    IndirectCalls,
    Interval,
    Label,
    Method,
    Moment,
    Origin,
    Place,
    Probe,
    Reader,
    Reading,
    Scope,
    Stopped,
    Value,
    argument,
    on_stack,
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
# Where an operator's work leaves ATen: BLAS, oneDNN, or a kernel chosen for the processor.
_LEAVES = (
    rb"^([sdcz](gemm|gemv|dot[cu]?|trsm|axpy)_|cblas_\w*gemm(_batch|_compute|_bf16bf16f32)?"
    rb"|dnnl_primitive_execute|_ZN2at6native16DispatchStubImpl12get_call_ptrE\w+)$"
)
# Inductor names its files by a hash of their code.
_INDUCTOR_LIBRARY = re.compile(r"c[a-z2-7]{51}(\.\w+)*\.so")
_INDUCTOR_CALL = re.compile(r"\b(cpp_\w+)\(")
_KERNEL_IN_WRAPPER = re.compile(
    r"CompileTimeFunctionPointer<.*?&\(?(?:[\w:]|\(anonymous namespace\))*::(\w+)"
)

_dispatch_keys: "weakref.WeakKeyDictionary[ElfFile, build.DispatchKeys]" = (
    weakref.WeakKeyDictionary()
)


def probes(context: Context) -> Iterator[Probe]:
    if context.name.startswith("libtorch_cpu"):
        yield Scope([Method("torch/nn/modules/module.py", "_wrapped_call_impl", "_modules")])
        yield from _operators(context)
        yield from _boxed_calls_and_ranges(context)
        yield from _backward(context)
    elif context.name.startswith("libtorch_python"):
        yield from _compiling(context)
        if (boxed := _boxed_calls(context.elf)).copies:
            yield boxed
    elif context.name.startswith("libc10."):
        yield from _errors(context)
    elif _INDUCTOR_LIBRARY.fullmatch(context.name):
        kernels = context.elf.symbols.functions(rb"^(kernel|cpp_fused\w*)$")
        label = Label("kernel", "(unnamed Inductor kernel)", {"library": context.name})
        yield Call(label, list(map(Place, kernels)), name_in_source=_INDUCTOR_CALL)


def _with(label: Label, **attrs: object) -> Label:
    return replace(label, attrs={**label.attrs, **attrs})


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
    redispatches = _operator_functions(elf, b"redispatch") if everything else {}
    dispatches = []
    for name, function in functions.items():
        if (operator := operators.get(name)) is None:
            yield Call(Label("op", f"at::_ops::{name}"), [Place(function)])
        elif everything:
            yield (call := _operator(function, operator, layout, everything))
            # A kernel is called as (result, functor, keys, …), or without the first.
            reader = CALLEE.as_integer() + argument(1 + operator.returns_in_memory).as_integer()
            callers = filter(None, (function, redispatches.get(name)))
            dispatches += [Place(IndirectCalls(caller), reader, call) for caller in callers]
        elif not operator.is_view and not _ALLOCATION_AND_METADATA.fullmatch(operator.name):
            yield _operator(function, operator, layout, everything)
    if everything:
        yield Annotation(dispatches, _describe_dispatch)
        leaves = list(map(Place, elf.symbols.functions(_LEAVES)))
        yield Annotation(leaves, _describe_leaf, backtrace=True)


@functools.lru_cache(4096)
def _tensors_reader(
    layout: build.TensorLayout, tensors: tuple[build.TensorParameter, ...]
) -> Reader:
    return tuple(step for tensor in tensors for step in layout.reader(tensor.implementation()))


def _operator(
    function: Symbol, operator: build.Operator, layout: build.TensorLayout | None, everything: bool
) -> Call:
    tensors = operator.tensors or ()
    reader = return_address().as_integer() if everything else ()
    if layout and len(reader) + len(both := _tensors_reader(layout, tuple(tensors))) <= MAX_STEPS:
        reader += both

    def describe(reading: Reading) -> Label:
        label, fields = reading.label, list(reading.fields)
        if everything and (address := fields.pop(0)):
            caller = reading.code.frame_at(address.integer() - 1)
            if caller.function:
                label = _with(label, caller=caller.function, caller_library=caller.library)
        if layout and fields and len(fields) == 2 * len(tensors):
            facts = list(map(layout.decode, fields[::2], fields[1::2]))
            shapes, dtypes, devices = ([fact and fact[at] for fact in facts] for at in range(3))
            label = _with(label, shapes=shapes, dtypes=dtypes, devices=devices)
        return label

    def inspect(stopped: Stopped) -> Sequence[Argument]:
        found = (layout and layout.inspect(stopped, t.name, t.implementation()) for t in tensors)
        return [each for each in found if isinstance(each, Argument)]

    label = _operator_label(f"aten::{operator.name}", operator.overload)
    places = [Place(function, reader)]
    return Call(label, places, describe, reads_outermost=not everything, inspect=inspect)


@functools.lru_cache(4096)
def _kernel_name(symbol: str) -> str | None:
    """Of the function that the dispatcher's wrapper was made for. None if it is no such wrapper."""
    if "wrap_kernel_functor_unboxed_" not in symbol:
        return None
    match = _KERNEL_IN_WRAPPER.search(demangle(symbol))
    return match[1] if match else ""


def _describe_dispatch(reading: Reading) -> Label | None:
    callee, key_set = reading.fields
    libc10 = reading.code.file_named("libc10.")
    kernel = reading.code.frame_at(callee.integer()) if callee else None
    if not (key_set and libc10 and kernel and kernel.symbol):
        return None
    if (name := _kernel_name(kernel.symbol)) is None:
        return None
    if libc10 not in _dispatch_keys:
        _dispatch_keys[libc10] = build.DispatchKeys(libc10)
    earlier = reading.label.attrs.get("dispatch_keys", [])
    assert isinstance(earlier, list)
    return _with(
        reading.label,
        dispatch_keys=[*earlier, _dispatch_keys[libc10].highest(key_set.integer()) or "(unknown)"],
        kernel=name or "(a function pointer)",
        kernel_symbol=kernel.symbol,
        kernel_library=kernel.library,
    )


def _native_frames(reading: Reading) -> list[dict[str, object]]:
    """A dispatcher's wrapper has a name of a thousand characters; its kernel's says as much."""
    named = ((frame, _kernel_name(frame.symbol or "")) for frame in reading.backtrace)
    return [frame._replace(function=name or frame.function).as_attrs() for frame, name in named]


def _describe_leaf(reading: Reading) -> Label | None:
    return (
        _with(reading.label, native_frames=_native_frames(reading)) if reading.backtrace else None
    )


def _boxed_calls_and_ranges(context: Context) -> Iterator[Probe]:
    symbols = context.elf.symbols
    boxed = _boxed_calls(context.elf)
    if boxed.copies:
        yield boxed
    else:
        context.note(
            notes.LibraryLacks(
                context.name, "local symbols", "calls through torch.ops are not traced"
            )
        )
    begins = symbols.functions(rb"^_ZN5torch8autograd8profiler25record_function_enter_newE")
    ends = symbols.functions(rb"^_ZN5torch8autograd8profilerL?24record_function_exit_newE")
    if not begins or not ends:
        context.note(
            notes.LibraryLacks(context.name, "symbols for record_function", "ranges are not traced")
        )
        return
    yield Interval(
        Label("range", "(unnamed)"),
        # The result, a handle, is returned in memory; the name is a std::string.
        [Place(f, argument(0).as_key() + argument(1).load().as_string()) for f in begins],
        [Place(f, argument(0).load().as_key()) for f in ends],
        describe=lambda read: Label("range", name.text()) if (name := read.fields[0]) else None,
        returns_handle=True,
        carrier=boxed if boxed.copies else None,
    )


def _boxed_calls(elf: ElfFile) -> Call:
    """`Dispatcher::callBoxed` is an inline function, with a copy in each file that uses it."""
    copies = []
    functions = elf.symbols.functions(rb"^_ZNK3c1010Dispatcher9callBoxedE")
    string_size = (
        32
        if functions and elf.symbols.functions(rb"^_ZN5torch3jit\w*St7__cxx1112basic_string")
        else 8
    )
    for function in functions:
        # The clones that GCC makes of it drop `this`, which it does not use.
        handle = argument(0 if re.search(r"\.(isra|constprop)\.", function.name) else 1)
        name = handle.load()  # OperatorHandle → OperatorDef, which begins with two std::strings
        copies.append(Place(function, name.load().as_string() + name.load(string_size).as_string()))
    return Call(Label("op", "(unnamed boxed operator)", {"boxed": True}), copies, _describe_boxed)


def _describe_boxed(reading: Reading) -> Label | None:
    name, overload = (field.text() if field else "?" for field in reading.fields)
    is_sound = re.fullmatch(r"\w+::\w+", name) and re.fullmatch(r"\w*", overload)
    return _with(_operator_label(name, overload), boxed=True) if is_sound else None


def _backward(context: Context) -> Iterator[Probe]:
    """The node that an operator gives its result is the one that backward later evaluates."""
    symbols = context.elf.symbols
    evaluations = symbols.functions(
        rb"^_ZN5torch8autograd6Engine17evaluate_functionER\w+EEPNS0_4NodeE"
    )
    edges = symbols.functions(
        rb"^_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE$"
    )
    if not evaluations or not edges:
        context.note(
            notes.LibraryLacks(context.name, "symbols for autograd", "backward spans are missing")
        )
        return

    def key(node: Value) -> Reader:
        """With its vtable, since some nodes are made elsewhere, at addresses that others had."""
        return node.as_key() + SAME.load().as_key()

    class_name = SAME.load(-8).load(8).as_string()  # vtable → type_info → name
    places = [Place(function, key(argument(2)) + class_name) for function in evaluations]
    yield Call(Label("backward", "(unnamed node)"), places, _describe_node, linked=True)
    yield Origin([Place(function, key(argument(1).load())) for function in edges])


def _describe_node(reading: Reading) -> Label | None:
    if not (mangled := reading.fields[0]):
        return None
    name = demangle(f"_ZTS{mangled.text().lstrip('*')}").partition(" for ")[2]
    return Label("backward", re.sub(r"torch::autograd::(generated::)?", "", name)) if name else None


def _compiling(context: Context) -> Iterator[Probe]:
    """Dynamo's call into its compiler is inlined, all but the pybind11 call that it makes."""
    functions = context.elf.symbols.functions(
        rb"^_ZNK8pybind116detail10object_apiINS_6handleEEclILNS_19return_value_policyE1E"
        rb"JS2_RNS_6objectES2_EEE\w+$"
    )
    if not functions:
        context.note(
            notes.LibraryLacks(context.name, "symbol for torch.compile", "its time is missing")
        )
        return

    def describe(reading: Reading) -> Label | None:
        caller = reading.fields[0] and reading.code.frame_at(reading.fields[0].integer() - 1)
        is_dynamo = caller and "dynamo_" in (caller.symbol or "")
        return Label("compile", "torch.compile") if is_dynamo else None

    places = [Place(function, return_address().as_integer()) for function in functions]
    yield Call(Label("native", "pybind11::handle::operator()"), places, describe, rare=True)


def _errors(context: Context) -> Iterator[Probe]:
    """Every TORCH_CHECK ends in Error(SourceLocation {function, file, line}, std::string)."""
    constructors = context.elf.symbols.functions(rb"^_ZN3c105ErrorC[12]ENS_14SourceLocationE")
    reader = (
        argument(1).load().as_string()
        + on_stack(0).load().as_string()
        + on_stack(8).load().as_string()
        + on_stack(16).load().as_integer(4)
    )
    if constructors:
        yield Moment(
            Label("error", "c10::Error"), [Place(f, reader) for f in constructors], _describe_error
        )
    else:
        context.note(
            notes.LibraryLacks(context.name, "symbol for c10::Error", "native errors are missing")
        )


def _describe_error(reading: Reading) -> Label:
    fields = dict(zip(("message", "function", "file", "line"), reading.fields, strict=False))
    attrs = {n: f.integer() if n == "line" else f.text() for n, f in fields.items() if f}
    return _with(reading.label, **attrs, native_frames=_native_frames(reading))
