"""OneFlow: eager operators with their kernels, autograd, nn.Graph and errors."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tracer.binary.elf.symbols import Symbol, demangle, short_name
from tracer.probes._checked import Fields, Survey, next_name, next_text, read_string
from tracer.spec import (
    Annotation,
    Call,
    Context,
    Field,
    Label,
    Method,
    Moment,
    Origin,
    Place,
    Probe,
    Reader,
    Reading,
    Scope,
    StepHint,
    Value,
    argument,
)

_LIBRARY = re.compile(r"liboneflow(-[0-9a-f]+)?\.so")
_POLICY = rb"^_ZNK?7oneflow2vm23OpCallInstructionPolicy"
# Offsets in 0.9.0. Each is used only if the build's own code uses it too.
_EXPR_TYPE = 0x1B0  # UserOpExpr → its type's name
_POLICY_KERNEL = 0x160  # OpCallInstructionPolicy → StatefulOpKernel, which begins with its conf
_KERNEL_ATTRIBUTE, _ATTRIBUTE_CONF = 0x40, 0x60  # Kernel → OpAttribute → OperatorConf
_CONF_NAME, _CONF_LOCATION, _CONF_USER, _CONF_CASE = 0x30, 0x50, 0x68, 0x70
_USER_CASE, _USER_TYPE = 199, 0x180  # OperatorConf.user_conf, and its op_type_name
_NODE_NAME = 8
_ERROR_PROTO, _PROTO_MESSAGE = 0x90, 0x18

_MODULE_CALLS = (
    Method("oneflow/nn/modules/module.py", "__call__", children="_modules"),
    # While a graph is built, proxies stand in for its modules.
    Method("oneflow/nn/graph/graph.py", "_compile", children="_blocks"),
    Method("nn/graph/proxy.py", "__block_forward", "_modules", "_oneflow_internal_origin__"),
)
_LOCATION = re.compile(r"Python Stack\[-\d+\]: '([^']*)' at '(.*?)': line (\d{1,9}); ", re.DOTALL)
_MAX_LOCATION_SIZE = 1 << 16
_DEEPEST_MODULE = 64


def probes(context: Context) -> Iterator[Probe]:
    if not _LIBRARY.fullmatch(context.name):
        return
    survey = Survey(context, "OneFlow 0.9.0")
    yield Scope(_MODULE_CALLS, witness=9)
    for part in (_operators, _eager_kernels, _backward, _graph_stages, _graph_kernels, _errors):
        yield from part(survey)
    survey.report()


def _with(label: Label, name: str | None = None, **attrs: object) -> Label:
    return replace(label, name=name or label.name, attrs={**label.attrs, **attrs})


def _named(kind: str, name: str, function: Symbol, **attrs: object) -> Label:
    return Label(kind, name, {"symbol": function.name, **attrs})


def _operators(survey: Survey) -> Iterator[Probe]:
    """Local, global and lazy operators all pass this one function."""
    applies = survey.functions(rb"^_ZNK7oneflow3one19AutogradInterpreter5ApplyE\w+$", "operators")
    expression = argument(2)
    reader = expression.load().load(-8).load(8).as_string()  # vtable → type_info → name
    accessor = rb"^_ZNK7oneflow3one17BuiltinOpExprImplINS_10UserOpConfEE12op_type_nameEv$"
    if applies and survey.uses(accessor, {_EXPR_TYPE}, "names of operators"):
        reader += read_string(expression.load(_EXPR_TYPE))
    for apply in applies:
        label = _named("op", "(unnamed operator)", apply)
        yield (call := Call(label, [Place(apply, reader)], _describe_operator))
        lazy = survey.functions(rb"^_ZNK7oneflow3one15LazyInterpreter5ApplyE\w+$", "graph building")
        # Only a reading is described, so it reads something that never varies.
        places = [Place(function, argument(1).load().as_integer(), call) for function in lazy]
        yield Annotation(places, lambda reading: _with(reading.label, stage="graph build"))


def _describe_operator(reading: Reading) -> Label | None:
    fields = iter(reading.fields)
    if not (mangled := next(fields)):
        return None
    class_name = demangle(f"_ZTS{mangled.text()}").partition(" for oneflow::one::")[2]
    if class_name == "UserOpExpr":
        return _with(reading.label, next_name(fields))
    built_in = re.fullmatch(r"(\w+)OpExpr|BuiltinOpExprImpl<oneflow::(\w+)OpConf>", class_name)
    return built_in and _with(reading.label, built_in[1] or built_in[2])


def _knows_types(survey: Survey) -> bool:
    offsets = {_POLICY_KERNEL, _CONF_CASE, _CONF_USER, _USER_TYPE}
    return survey.uses(_POLICY + rb"9DebugNameE\w+$", offsets, "names and places of kernels")


def _read_type(conf: Value) -> Reader:
    return conf.load(_CONF_CASE).as_integer(4) + read_string(conf.load(_CONF_USER).load(_USER_TYPE))


def _next_type(fields: Fields) -> str | None:
    case, name = next(fields, None), next_name(fields)
    return name if case and case.integer() == _USER_CASE else None


def _eager_kernels(survey: Survey) -> Iterator[Probe]:
    """The virtual machine's instruction is made on the Python thread and run on a worker."""
    what = "eager kernels"
    reader = argument(0).as_key()
    if _knows_types(survey):
        reader += _read_type(argument(0).load(_POLICY_KERNEL).load())

    def describe(reading: Reading) -> Label:
        return _with(reading.label, _next_type(iter(reading.fields)))

    for compute in survey.functions(_POLICY + rb"7ComputeE\w+$", what):
        label = Label("kernel", "(unnamed kernel)")
        yield Call(label, [Place(compute, reader)], describe, linked=True)
    made = survey.functions(_POLICY + rb"4InitEv$", what)
    yield Origin([Place(function, argument(1).as_key()) for function in made])


def _backward(survey: Survey) -> Iterator[Probe]:
    reader = argument(1).as_key() + read_string(argument(1).plus(_NODE_NAME))

    def describe(reading: Reading) -> Label:
        label = _with(reading.label, next_name(iter(reading.fields)))
        is_lazy = label.name.startswith(("feed_", "fetch_"))
        return _with(label, stage="graph build") if is_lazy else label

    for apply in survey.functions(rb"^_ZN7oneflow3one12FunctionNode5ApplyEb$", "backward nodes"):
        label = Label("backward", "(unnamed node)")
        yield Call(label, [Place(apply, reader)], describe, linked=True)
    made = survey.functions(rb"^_ZN7oneflow3one17GraphFunctionNodeC[12]E\w+$", "lines of nodes")
    yield Origin([Place(function, argument(0).as_key()) for function in made])


def _graph_stages(survey: Survey) -> Iterator[Probe]:
    for pattern, kind, stage in (
        (rb"^_ZN7oneflow23LazyJobBuildAndInferCtx8CompleteEv$", "compile", "graph passes"),
        (rb"^_ZN7oneflow7NNGraph21CompileAndInitRuntimeEv$", "compile", "graph plan"),
        (rb"^_ZN7oneflow14RunLazyNNGraphE\w+$", "op", "graph run"),
    ):
        for function in survey.functions(pattern, f"the stage `{stage}`"):
            label = _named(kind, _own_name(function), function, stage=stage)
            hint = StepHint(0) if kind == "op" else None
            yield Call(label, [Place(function)], rare=kind == "compile", step_hint=hint)
    passes = rb"^_ZNK7oneflow\w+5ApplyEPNS_3JobEPNS_10JobPassCtxE$"
    for function in survey.functions(passes, "passes"):
        name = _own_name(function).removesuffix("::Apply")
        yield Call(_named("pass", name, function), [Place(function)], rare=True)


def _own_name(function: Symbol) -> str:
    return re.sub(r"oneflow::|\(anonymous namespace\)::", "", short_name(function.name))


def _graph_kernels(survey: Survey) -> Iterator[Probe]:
    """An operator keeps its module in its name, and the Python frames that built it."""
    kernel, what = rb"^_ZNK?7oneflow10UserKernel", "graph kernels"
    conf = argument(0).load(_KERNEL_ATTRIBUTE).load(_ATTRIBUTE_CONF)
    reader: Reader = ()
    offsets = {_KERNEL_ATTRIBUTE, _ATTRIBUTE_CONF, _CONF_CASE, _CONF_USER}
    initialiser = kernel + rb"14InitUserKernelE\w+$"
    if _knows_types(survey) and survey.uses(initialiser, offsets, f"names and places of {what}"):
        location = conf.load(_CONF_LOCATION)
        reader = _read_type(conf) + read_string(conf.load(_CONF_NAME))
        reader += read_string(location) + location.load().as_integer()
    for forward in survey.functions(kernel + rb"18ForwardDataContentE\w+$", what):
        label = Label("kernel", "(unnamed kernel)", {"stage": "graph run"})
        yield Call(label, [Place(forward, reader)], _describe_graph_kernel)


def _describe_graph_kernel(reading: Reading) -> Label | None:
    fields = iter(reading.fields)
    kind, name, location = _next_type(fields), next_text(fields), next_text(fields)
    if kind is None or name is None:
        return None
    text = location.text() if location else ""
    if location and location.cut:  # the innermost frames come last
        text = _whole(reading, location.data, next(fields, None))
    frames = [(file, int(line), function) for function, file, line in _LOCATION.findall(text)]
    label = _with(reading.label, kind, operator=name.text())
    inside = re.fullmatch(rf"(.+)-{re.escape(kind)}-\d+", name.text())
    parts = inside[1].split(".")[:_DEEPEST_MODULE] if inside else []
    modules = [(".".join(parts[: depth + 1]), None) for depth in range(len(parts))]
    if inside:
        label = _with(label, module=inside[1])
    return replace(label, origin=frames[::-1], origin_modules=[("", "nn.Graph"), *modules])


def _whole(reading: Reading, start: bytes, address: Field | None) -> str:
    stored = address and reading.code.read(address.integer() - 24, 8)
    size = int.from_bytes(stored or b"", "little")
    data = address and size <= _MAX_LOCATION_SIZE and reading.code.read(address.integer(), size)
    return Field(data, cut=False).text() if data and data.startswith(start) else ""


def _errors(survey: Survey) -> Iterator[Probe]:
    """Errors are returned, gathering frames, and become exceptions only on the way to Python."""
    throws = survey.functions(rb"^_ZN7oneflow10ThrowErrorE\w+12StackedErrorEE$", "errors")
    error = argument(0).load()
    reader: Reader = ()
    if throws and survey.uses(rb"^_ZN7oneflow12StackedErrorC[12]Ev$", {_ERROR_PROTO}, "messages"):
        frame = error.load().load()  # the first that was added: {file, line, function}
        reader = error.load(8).as_integer(4) + read_string(frame) + frame.load(8).as_integer()
        reader += read_string(frame.plus(16))
        reader += read_string(error.load(_ERROR_PROTO).load(_PROTO_MESSAGE))
    yield Moment(Label("error", "oneflow::Error"), [Place(f, reader) for f in throws], _error)


def _error(reading: Reading) -> Label:
    fields = iter(reading.fields)
    count, file, line = next(fields, None), next_text(fields), next(fields, None)
    function, message = next_text(fields), next_text(fields)
    label = _with(reading.label, native_frames=[frame.as_attrs() for frame in reading.backtrace])
    if count and count.integer() > 0 and file and line and function:
        label = _with(label, file=file.text(), line=line.integer(), function=function.text())
    return _with(label, message=message.text().strip()) if message and message.data else label
