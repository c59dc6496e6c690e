"""What the names and arguments of a trace's events mean in a recording's terms."""

import json
import math
import re
import sys
from typing import Any, NamedTuple

import msgspec

from tracer.binary.elf.names import without_signature
from tracer.model.code import is_user_code
from tracer.model.kinds import ALLOCATION_FAILED
from tracer.model.masking.text import mask_text
from tracer.probes.cuda.names import display_names, short_kernel_name

API_CATEGORIES = ("cuda_runtime", "cuda_driver", "runtime")
DEVICE_KINDS = {
    **{kind: kind for kind in ("kernel", "memcpy", "memset")},
    **{f"gpu_{kind}": kind for kind in ("memcpy", "memset")},
}
STEP = "ProfilerStep"
OUT_OF_MEMORY = "[OutOfMemory]"
_MAX_NAME = 4096

_API_KINDS = {
    kind: re.compile(f"(?:cuda|cu|hip)(?:{pattern})")
    for kind, pattern in {
        "launch": r"(?:Ext)?(?:Module)?Launch(?:Cooperative)?Kernel|GraphLaunch",
        "memcpy": r"Memcpy",
        "sync": r"(Stream|Event|Device|Ctx)Synchronize",
        "alloc": r"Malloc|Free|Host(?:Alloc|Malloc)|Mem(?:Alloc|Free|Create|Release)",
    }.items()
}
_NODE = re.compile(
    r"autograd::engine::evaluate_function: (.+)|(\w+Backward\d*|torch::autograd::\w+)"
)
_COLLECTIVE = re.compile(r"(nccl|gloo|mpi|ucc|xccl):_?([a-z_]+?)(?:_base)?(?: .*)?")
_OPERATOR = re.compile(r"\w+::[\w.]+|triton_\w+")
_COMPILES = {"compile_inner": "torch.compile", "bw_compiler": "torch.compile backward"}
_FUNCTION = re.compile(r"(.+)\((\d{1,9})\): (.+)")
_PLACES = {"H": "host", "D": "device", "P": "device", "A": "device"}
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "cuda", 12: "xpu", 13: "mps"}
# Scalars are the user's data. They are kept only where the amount of work depends on them.
_HAS_SETTINGS = re.compile(r"aten::_?(?:conv|scaled_dot_product)")
_SETTING = re.compile(r"True|False|[-\d.e]{1,24}|\[(?:[-\d, ]|True|False){0,60}\]")
_NO_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")
_DTYPES = {
    "float": ("float32", 4),
    "double": ("float64", 8),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    **dict.fromkeys(("long", "long int"), ("int64", 8)),
    "int": ("int32", 4),
    **dict.fromkeys(("short", "short int"), ("int16", 2)),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
    "c10::complex<float>": ("complex64", 8),
    "c10::complex<double>": ("complex128", 16),
}
# torch cuts `sys.path` off each path, so only its name tells that a package is installed.
_PACKAGES = """PIL accelerate apex bitsandbytes click composer datasets debugpy deepspeed
    diffusers einops fairscale fbgemm_gpu flash_attn functorch huggingface_hub hydra IPython
    ipykernel lightning lightning_fabric lightning_utilities megatron networkx numpy omegaconf
    pandas peft pytorch_lightning ray safetensors scipy sglang sklearn sympy tensorboard timm
    tokenizers torch torchao torchaudio torchdata torchmetrics torchrec torchvision tornado tqdm
    traitlets transformer_engine transformers triton trl typing_extensions vllm wandb xformers
    zmq"""
_INSTALLED = frozenset(_PACKAGES.split())


class Function(NamedTuple):
    """A Python function, or with no file the call of a module."""

    file: str | None
    line: int | None
    name: str
    is_user: bool = False


GC = Function(None, None, "Python GC")


class Call(NamedTuple):
    """What the spans with one label have in common."""

    kind: str  # or `api` for a call of CUDA that gets no span, but may queue work
    name: str
    attrs: str = "{}"
    stack: tuple[Function, ...] = ()  # innermost first; releases before 1.12 put it here


class Activity(NamedTuple):
    """What some rows of `device_activity` have in common."""

    kind: str
    name: str
    device: int | None
    stream: int | None
    bytes: int | None
    attrs: str


def call(
    category: str,
    name: str,
    pid: int | str,
    dims: bytes,
    old_dims: bytes,
    types: bytes,
    values: bytes,
    stack: bytes,
) -> Call | None:
    if category.lower() in API_CATEGORIES:
        return _api_call(name[:_MAX_NAME])
    if not category and pid != "CPU functions":  # of another tool
        return None
    tensors = _tensors(_value(dims, list) or _value(old_dims, list), _value(types, list))
    kind, name, attrs = _meaning(name[:_MAX_NAME], category == "user_annotation")
    if kind == "op" and tensors:
        attrs["shapes"] = [shape for shape, _ in tensors]
        attrs["dtypes"] = [_dtype(each)[0] for _, each in tensors]
        if _HAS_SETTINGS.match(name) and any(settings := _settings(values)):
            attrs["arguments"] = settings
    elif kind == "collective" and tensors:
        attrs["dtype"], size = _dtype(tensors[0][1])
        attrs["bytes"] = size and size * math.prod(tensors[0][0])
    frames = map(python_function, (_value(stack, str) or "").split(";"))
    return Call(kind, name, to_json(attrs), tuple(each for each in frames if each and each.file))


def _meaning(name: str, is_annotation: bool) -> tuple[str, str, dict[str, Any]]:
    if step := re.fullmatch(rf"{STEP}#(\d{{1,15}})", name):
        return "range", STEP, {"step": int(step[1])}
    if collective := _COLLECTIVE.fullmatch(name):
        return "collective", name, {"backend": collective[1], "operation": collective[2]}
    if (timed := name.removesuffix(" (dynamo_timed)")) != name:
        title = _COMPILES.get(timed.rpartition(".")[2])
        return ("compile", title, {}) if title else ("phase", timed, {})
    if not is_annotation and (node := _NODE.fullmatch(name)):
        return "backward", re.sub(r"torch::autograd::(?:generated::)?", "", node[1] or node[2]), {}
    if not is_annotation and _OPERATOR.fullmatch(name):
        return "op", name, {}
    return "range", mask_text(name), {}


def _api_call(name: str) -> Call:
    for kind, pattern in _API_KINDS.items():
        if not (match := pattern.match(name)):
            continue
        if kind == "launch":
            attrs = {"api": name, "graph": "replay" if "Graph" in name else None}
            return Call(kind, "graph replay" if "Graph" in name else "unnamed", to_json(attrs))
        if kind == "sync":
            return Call(
                kind, name, to_json({"waits_for": match[1].lower().replace("ctx", "device")})
            )
        if kind == "memcpy":
            return Call(kind, name, to_json({"blocking": "Async" not in name}))
        return Call(kind, name, to_json({"frees": bool(re.search("Free|Release", name)) or None}))
    return Call("api", name)


def launching(launch: Call, launched: Activity) -> Call:
    """The label of a CUDA call, with what only the device's record of its work tells."""
    own, its = json.loads(launch.attrs), json.loads(launched.attrs)
    if own.get("graph") or launch.kind not in ("launch", "memcpy"):
        return launch
    attrs = to_json(own | its | {"bytes": launched.bytes})
    return Call(launch.kind, launched.name if launch.kind == "launch" else launch.name, attrs)


def activity(category: str, name: str, pid: int | str, tid: int | str, *raw: bytes) -> Activity:
    kind, name = DEVICE_KINDS[category.lower()], name[:_MAX_NAME]
    device, stream, grid, block, size = (_value(each, object) for each in raw)
    attrs: dict[str, object] = {"grid": _shape(grid), "block": _shape(block)}
    if kind == "kernel" and name.startswith("_Z"):
        name, attrs["short_name"] = display_names(name)
    elif kind == "kernel":
        attrs["short_name"] = short_kernel_name(without_signature(name))
    elif ends := re.search(r"\b([HDPA])to([HDPA])\b", name):
        attrs["direction"] = f"{_PLACES[ends[1]]}_to_{_PLACES[ends[2]]}"
        attrs["pageable"] = "Pageable" in name or None
    device, stream = (pid if device is None else device), (tid if stream is None else stream)
    return Activity(kind, name, natural(device, 31), natural(stream), natural(size), to_json(attrs))


def python_function(name: str) -> Function | None:
    name = name[:_MAX_NAME]
    if name == GC.name:
        return GC
    if name.startswith("nn.Module: "):
        return Function(None, None, name.removeprefix("nn.Module: "))
    if not (match := _FUNCTION.fullmatch(name)):
        return None
    file, package = match[1], match[1].partition("/")[0].removesuffix(".py")
    if package in _INSTALLED:
        file = f"site-packages/{file}"
    is_user = is_user_code(file) and package not in sys.stdlib_module_names
    return Function(file, int(match[2]), match[3], is_user)


def memory_device(name: str, device_type: int, index: int) -> str | None:
    return _device(device_type, index) if name == "[memory]" else None


def failed_allocation(device_type: int, index: int, size: int, *totals: int) -> Call:
    device = _device(device_type, index)
    attrs = {"device": device, "bytes": natural(size) or None}
    if device != "cpu":  # whose total is only of what was allocated while the profiler ran
        attrs["allocated_bytes"], attrs["reserved_bytes"] = map(natural, totals)
    return Call("oom", ALLOCATION_FAILED, to_json(attrs))


def _device(device_type: int, index: int) -> str:
    kind = _DEVICE_TYPES.get(device_type, f"device type {device_type}")
    return kind if kind == "cpu" or index < 0 else f"{kind}:{index}"


def thread_name(raw: bytes) -> str | None:
    name = (_value(raw, str) or "")[:200]
    inner = re.fullmatch(r"thread \S+ \((.*)\)", name)
    return mask_text(inner[1] if inner else name) or None


def natural(value: object, bits: int = 63) -> int | None:
    """A whole number that fits a column, also from text such as `stream 7`."""
    if isinstance(value, str) and (digits := re.fullmatch(r"(?:stream )?([0-9]{1,19})", value)):
        value = int(digits[1])
    return value if type(value) is int and 0 <= value < 1 << bits else None


def to_json(attrs: dict[str, Any]) -> str:
    return json.dumps({k: v for k, v in attrs.items() if v is not None}, ensure_ascii=False)


def _value(raw: bytes, kind: type) -> Any:
    try:
        value = msgspec.json.decode(raw)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, kind) else None


def _shape(sizes: object) -> list[int] | None:
    if not isinstance(sizes, list) or len(sizes) > 64:
        return None
    return sizes if all(type(n) is int and 0 <= n < 1 << 63 for n in sizes) else None


def _tensors(dims: list[Any] | None, types: list[Any] | None) -> list[tuple[list[int], str]]:
    """The shape and type of each argument that is one tensor."""
    if dims and not types:  # before 1.9. A scalar looks like a tensor of no dimensions there
        types = ["unknown" if sizes else "" for sizes in dims]
    return [
        (shape, name)
        for sizes, name in zip(dims or (), types or (), strict=False)
        if isinstance(name, str)
        and name not in _NO_TENSORS
        and (shape := _shape(sizes)) is not None
    ]


def _dtype(name: str) -> tuple[str, int | None]:
    return _DTYPES.get(name) or (name.removeprefix("c10::").lower()[:40], None)


def _settings(raw: bytes) -> list[str]:
    values = (_value(raw, list) or [])[:32]
    return [each if isinstance(each, str) and _SETTING.fullmatch(each) else "" for each in values]
