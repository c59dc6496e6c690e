"""The questions that analysis asks about frameworks. Importing it loads no engine."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tracer.analysis.frameworks import mindspore, oneflow, torch, training_loops, tvm
from tracer.analysis.frameworks.interface import Code, FrameCompiler, Loader, Role
from tracer.model.kinds import Stage
from tracer.store.frames import Frame, Stack

_Value = TypeVar("_Value")

FRAMEWORKS = (
    torch.TORCH,
    training_loops.HUGGING_FACE,
    training_loops.LIGHTNING,
    training_loops.DEEPSPEED,
    mindspore.MINDSPORE,
    oneflow.ONEFLOW,
    tvm.TVM,
)
COMPILERS = tuple(each.compiler for each in FRAMEWORKS if each.compiler)
COMPUTE_LIBRARIES = tuple(name for each in FRAMEWORKS for name in each.compute_libraries)
MODULE_CALLS = tuple(dict.fromkeys(name for each in FRAMEWORKS for name in each.module_calls))
STEP_SPANS = tuple(name for each in FRAMEWORKS for name in each.step_spans)
SPAN_STAGES = {name: stage for each in FRAMEWORKS for name, stage in each.span_stages.items()}
# A regular expression for the kernels of NCCL, RCCL and other libraries that communicate.
COMMUNICATION_KERNELS = r"\b(nccl|rccl|msccl|nvshmem)\w*[kK]ernel|deep_ep::|cross_device_reduce"
PROFILERS = " or ".join(each.profiler for each in FRAMEWORKS if each.profiler)
# The frameworks that have a loader all name it and its options alike.
LOADER: Loader = next(each.loader for each in FRAMEWORKS if each.loader)

# `other` comes last, since it covers whole packages in which the rest name single functions.
_STAGE_CODE = sorted(
    (
        (stage, code)
        for each in FRAMEWORKS
        for stage, codes in each.stages.items()
        for code in codes
    ),
    key=lambda pair: pair[0] == "other",
)


def plays(frame: Frame, role: Role) -> bool:
    return role in _roles_of(frame.file or "", frame.function or "")


def passes_through(stack: Stack, role: Role) -> bool:
    return any(plays(frame, role) for frame in stack.frames)


def outermost(stack: Stack, role: Role) -> int | None:
    """The position in `stack.frames` of the outermost frame with this role."""
    return max((at for at, frame in enumerate(stack.frames) if plays(frame, role)), default=None)


def stage_of_function(file: str, function: str) -> Stage | None:
    """The stage that this function of a framework belongs to. See `common/stages.py` for stacks."""
    return next((stage for stage, code in _code_in(file) if code.holds(file, function)), None)


def stage_of_name(name: str) -> Stage | None:
    """The stage that a range or an operator of this name belongs to."""
    return _by_start(SPAN_STAGES.items(), name)


def wait_title(name: str) -> str | None:
    """What to call the collective that a span of this name waits for."""
    return _by_start((pair for each in FRAMEWORKS for pair in each.wait_titles.items()), name)


def operator_symbol(name: str, overload: str | None) -> str | None:
    found = (each.operator_symbol(name, overload) for each in FRAMEWORKS if each.operator_symbol)
    return next(filter(None, found), None)


def is_shared_function(function: str) -> bool:
    """Whether so many operators pass through this C++ function that it tells nothing of one."""
    return any(part in function for each in FRAMEWORKS for part in each.shared_functions)


def fuser_of(operator: str) -> str | None:
    """What would make one call out of many of this operator."""
    pairs = ((each.operator_prefix, each.fuse_with) for each in FRAMEWORKS if each.operator_prefix)
    return _by_start(pairs, operator)


def flops_of(operator: str, attrs: Mapping[str, Any]) -> float | None:
    """The floating-point operations of one call, where its attributes tell."""
    return next(filter(None, (f.flops(operator, attrs) for f in FRAMEWORKS if f.flops)), None)


def compiler_of(span_name: str) -> FrameCompiler | None:
    return next((each for each in COMPILERS if span_name.startswith(each.name)), None)


def compiler_entered(stack: Stack) -> FrameCompiler | None:
    """The compiler of the compiled function that this stack is inside of."""
    for each in FRAMEWORKS:
        for code in each.roles.get(Role.ENTERS_COMPILED, ()):
            if any(code.holds(frame.file or "", frame.function or "") for frame in stack.frames):
                return each.compiler
    return None


def is_compile_helper(command: Sequence[str]) -> bool:
    """Whether a compiler starts a Python process with this command line."""
    return any(re.search(each.helper_commands, " ".join(command)) for each in COMPILERS)


def functions_with(role: Role) -> list[str]:
    """The names of the functions that are listed for this role."""
    codes = (code for each in FRAMEWORKS for code in each.roles.get(role, ()))
    return [name for code in codes for name in code.functions]


@functools.lru_cache(maxsize=16_384)
def _code_in(file: str) -> list[tuple[Stage, Code]]:
    return [pair for pair in _STAGE_CODE if pair[1].path in file]


def _by_start(pairs: Iterable[tuple[str, _Value]], name: str) -> _Value | None:
    return next((value for start, value in pairs if name.startswith(start)), None)


@functools.lru_cache(maxsize=16_384)
def _roles_of(file: str, function: str) -> frozenset[Role]:
    return frozenset(
        role
        for each in FRAMEWORKS
        for role, codes in each.roles.items()
        if any(code.holds(file, function) for code in codes)
    )
