"""MindSpore: PyNative operators through their queues to the kernel, grad, cells and errors."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tracer.binary.elf.subclasses import vtable_starts
from tracer.binary.elf.symbols import Symbol, demangle
from tracer.probes._checked import Survey, next_name, read_string
from tracer.spec import (
    Annotation,
    Call,
    Context,
    Describe,
    Label,
    Method,
    Moment,
    Origin,
    Place,
    Probe,
    Reading,
    Scope,
    StepHint,
    Value,
    argument,
)

# Offsets in 2.10. What is read there counts only if it is a whole std::string and a name.
_PRIMITIVE_NAME = 0x30
_TASK_INFO, _INFO_PRIMITIVE, _INFO_NAME = 0x60, 0x18, 0x28
_TASK_CONTEXT, _CONTEXT_INFO, _BACKEND_INFO_NAME = 0x40, 0x18, 0x18
_NODE_NAME = 0x48
_SECOND_ITEM, _STR_LENGTH, _STR_TEXT = 32, 16, (40, 48)  # CPython's; text from 3.12, and before
_WORK = 2  # the place of `Run` and `CallBackward` in their vtables, after the destructors
_EXECUTOR = rb"^_ZNK9mindspore8pynative16PyNativeExecutor"
_TASK_RUNS = rb"^_ZN9mindspore(8pynative|7runtime)\d+\w+Task3RunEv$"
_DEVICE_TASK = "PyBoostDeviceTask"


def probes(context: Context) -> Iterator[Probe]:
    survey = Survey(context, "MindSpore 2.10.0")
    for part in _PARTS.get(context.name, ()):
        yield from part(survey)
    survey.report()


def _naming(pattern: str = "{}") -> Describe:
    def describe(reading: Reading) -> Label | None:
        name = next_name(iter(reading.fields))
        return replace(reading.label, name=pattern.format(name)) if name else None

    return describe


def _call(kind: str, name: str, function: Symbol, **attrs: object) -> Call:
    label = Label(kind, name, {"symbol": function.name, **attrs})
    return Call(label, [Place(function)], rare=kind == "compile")


def _operators(survey: Survey) -> Iterator[Probe]:
    yield Scope([Method("mindspore/nn/cell.py", "__call__", children="_cells")], witness=4)
    generated = rb"^_ZN9mindspore8pynative\d+Pyboost_?(\w+?)(Op|_OP)ERKSt10shared_ptrINS_9Prim\w*$"
    for function in survey.functions(generated, "most operators"):
        if match := re.match(generated.decode(), function.name):
            yield _call("op", match[1], function)
    # The others share these functions, which take the Python tuple (primitive, name, inputs).
    name = argument(2).load().load(_SECOND_ITEM)
    reader = name.load(_STR_LENGTH).as_integer()
    reader += tuple(step for offset in _STR_TEXT for step in name.plus(offset).as_string())
    shared = _EXECUTOR + rb"(9RunOpStub|9RealRunOp)ERKN8pybind114argsE$"
    for function in survey.functions(shared, "the other operators"):
        call = _call("op", "(unnamed operator)", function)
        yield replace(call, copies=[Place(function, reader)], describe=_describe_primitive)
    for function in survey.functions(_EXECUTOR + rb"14RunSliceOpStubE\w+$", "indexing"):
        yield _call("op", "RunSliceOpStub", function)
    for function in survey.functions(_EXECUTOR + rb"7RunGradE\w+$", "grad"):
        yield replace(_call("op", "RunGrad", function, stage="backward"), step_hint=StepHint(0))


def _describe_primitive(reading: Reading) -> Label | None:
    length, *texts = reading.fields
    whole = (
        text.text() for text in texts if text and length and len(text.data) == length.integer()
    )
    name = next((text for text in whole if text.isascii() and text.isidentifier()), None)
    return replace(reading.label, name=name) if name else None


def _workers(survey: Survey, classes: bytes, known: dict[int, Symbol]) -> dict[str, Symbol]:
    """By class, the function that does its work. Most of them have no symbol."""
    found = {}
    for mangled, table in vtable_starts(survey.elf, classes, _WORK + 2).items():
        if address := table[_WORK]:
            name = demangle(f"_ZTS{mangled}").rpartition("::")[2]
            found[name] = known.get(address) or Symbol(name, address, 0)
    return found


def _tasks(survey: Survey) -> Iterator[Probe]:
    """A task is linked to where it was pushed, whichever queue runs it."""
    runs = survey.functions(_TASK_RUNS, "tasks")
    by_address = {function.address: function for function in runs}
    unnamed = _workers(survey, rb"N9mindspore8pynative\d+\w+TaskE", by_address)
    tasks = {demangle(function.name).split("::")[-2]: function for function in runs}
    if any(unnamed.get(name) is function for name, function in tasks.items()):
        tasks |= {name: f for name, f in unnamed.items() if f.address not in by_address}
    this = argument(0)
    info = this.load(_TASK_INFO)
    context = this.load(_TASK_CONTEXT).load(_CONTEXT_INFO)
    names: dict[str, tuple[Value, set[int], str]] = {
        "PyboostTask": (
            info.load(_INFO_PRIMITIVE).plus(_PRIMITIVE_NAME),
            {_TASK_INFO, _INFO_PRIMITIVE},
            "{} (frontend)",
        ),
        "FrontendTask": (info.plus(_INFO_NAME), {_TASK_INFO}, "{} (frontend)"),
        "DeviceOpRunTask": (context.plus(_BACKEND_INFO_NAME), {_TASK_CONTEXT, _CONTEXT_INFO}, "{}"),
    }
    for task, function in tasks.items():
        reader, describe = this.as_key(), None
        if task in names:
            name, offsets, pattern = names[task]
            if survey.uses(b"^%b$" % function.name.encode(), offsets, "names of tasks"):
                reader, describe = reader + read_string(name), _naming(pattern)
        yield Call(Label("kernel", task), [Place(function, reader)], describe, linked=True)


def _older_device_tasks(survey: Survey) -> Iterator[Probe]:
    if survey.elf.symbols.functions(_TASK_RUNS):
        yield from _tasks(survey)


def _queues(survey: Survey) -> Iterator[Probe]:
    pushes = survey.functions(rb"^_ZN9mindspore7runtime11AsyncRQueue4PushE\w+$", "lines of tasks")
    yield Origin([Place(function, argument(1).load().as_key()) for function in pushes])


def _kernels(survey: Survey) -> Iterator[Probe]:
    """A device task is only a closure. It gets the name of the kernel that it launches."""
    launches = survey.functions(
        rb"^_ZN9mindspore6kernel7pyboost12PyBoostUtils12LaunchKernelERKSt10shared_ptrINS_9Prim\w+$",
        "names of kernels",
    )

    def describe(reading: Reading) -> Label | None:
        label, name = reading.label, next_name(iter(reading.fields))
        if name is None or label.kind != "kernel" or label.name != _DEVICE_TASK:
            return None
        return replace(label, name=name)

    name = read_string(argument(0).load().plus(_PRIMITIVE_NAME))
    yield Annotation([Place(function, name) for function in launches], describe)


def _backward_nodes(survey: Survey) -> Iterator[Probe]:
    classes = rb"N9mindspore8pynative\d+\w+NodeE"
    tables = vtable_starts(survey.elf, classes, _WORK + 2).values()
    is_leaf = survey.elf.symbols.find("_ZN9mindspore8pynative8autograd12BackwardNode6IsLeafEv")
    is_as_known = is_leaf is not None and is_leaf.address in (each[_WORK + 1] for each in tables)
    if not survey.require(is_as_known, "backward nodes"):
        return
    reader = argument(1).as_key() + read_string(argument(1).plus(_NODE_NAME))
    functions = {f.address: f for f in _workers(survey, classes, {}).values()}
    places = [Place(function, reader) for function in functions.values()]
    yield Call(Label("backward", "(unnamed node)"), places, _naming(), linked=True)


def _new_nodes(survey: Survey) -> Iterator[Probe]:
    pattern = rb"^_ZN9mindspore8pynative8autograd12BackwardNodeC[12]E\w+$"
    made = survey.functions(pattern, "lines of backward nodes")
    yield Origin([Place(function, argument(0).as_key()) for function in made])


def _graphs(survey: Survey) -> Iterator[Probe]:
    executor = rb"^_ZN9mindspore8pipeline10ExecutorPy"
    for function in survey.functions(executor + rb"7CompileE\w+$", "graph compilation"):
        yield _call("compile", "ExecutorPy::Compile", function)
    for function in survey.functions(executor + rb"3RunE\w+$", "graph runs"):
        call = _call("op", "ExecutorPy::Run", function, stage="graph run")
        yield replace(call, step_hint=StepHint(0))


def _errors(survey: Survey) -> Iterator[Probe]:
    """Every MS_EXCEPTION is `LogWriter({file, line, function}, …) ^ LogStream() << message`."""
    throws = survey.functions(rb"^_ZNK9mindspore9LogWritereoERKNS_9LogStreamE$", "errors")
    writer, stream = argument(0), argument(1).load()
    reader = writer.load().as_string() + writer.load(8).as_integer(4) + writer.load(16).as_string()
    # What has been written to a std::stringstream lies between these two pointers.
    reader += stream.load(64).keep() + stream.load(56).as_bytes_until_kept()
    yield Moment(Label("error", "MS_EXCEPTION"), [Place(f, reader) for f in throws], _error)


def _error(reading: Reading) -> Label:
    file, line, function, message = (*reading.fields, *[None] * 4)[:4]
    attrs: dict[str, object] = {"native_frames": [f.as_attrs() for f in reading.backtrace]}
    if file and line and re.fullmatch(r"[\w./+\-]+\.(cc|cpp|cu|h)", file.text()):
        attrs |= {"file": file.text(), "line": line.integer()}
        attrs |= {"function": function.text()} if function else {}
        attrs |= {"message": message.text().strip()} if message else {}
    return replace(reading.label, attrs=attrs)


_PARTS: dict[str, tuple[Callable[[Survey], Iterator[Probe]], ...]] = {
    "libmindspore_pynative.so": (_operators, _tasks, _backward_nodes),
    "libmindspore_pynative_utils.so": (_tasks,),
    "libmindspore_runtime_pipeline.so": (_queues, _tasks),
    "libmindspore_ms_backend.so": (_older_device_tasks,),
    "libmindspore_pyboost.so": (_kernels,),
    "libmindspore_common.so": (_new_nodes,),
    "libmindspore_frontend.so": (_graphs,),
    "libmindspore_core.so": (_errors,),
}
