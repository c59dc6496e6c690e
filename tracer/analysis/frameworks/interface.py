"""What a module of this package tells analysis about one framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from tracer.model.kinds import Stage


class Code:
    """The Python functions in files whose path contains `path`: those named, or else all."""

    def __init__(self, path: str, functions: str = "") -> None:
        self.path = path
        self.functions = frozenset(functions.split())

    def holds(self, file: str, function: str) -> bool:
        """`function` may be qualified, as it is from Python 3.11."""
        names = (function, function.rpartition(".")[2])
        return self.path in file and (not self.functions or not self.functions.isdisjoint(names))


class Role(Enum):
    """What a frame does, as far as a finding depends on it."""

    LOADER_WORKER = auto()  # the main function of a process that loads batches
    WAITS_FOR_BATCH = auto()
    FETCHES_BATCH = auto()
    COLLECTIVE_API = auto()  # the functions through which a program communicates
    SPAWNED_RANK = auto()  # the main function of a rank that a launcher started
    AWAITS_BACKWARD = auto()  # hands the backward pass to the native engine
    IMPORTS_FRAMEWORK = auto()  # no collective can come before this has ended
    ENTERS_COMPILED = auto()  # the way into a function that is compiled on demand
    COMPILE_JOB = auto()  # what a compiler hands to its pool of threads or processes
    SAVES_CHECKPOINT = auto()
    EVALUATES = auto()
    RESTARTS_LOADER = auto()  # ends or begins an epoch


@dataclass(frozen=True)
class Loader:
    """The words for a framework's data loader."""

    name: str
    add_workers: str
    speed_up: str


@dataclass(frozen=True)
class FrameCompiler:
    """A compiler that makes one span for each Python frame that it compiles, and its advice."""

    name: str  # of those spans; the names of its other spans begin with this
    backward_name: str  # of the spans in which it compiles a backward graph on first use
    first_compile: str
    if_it_recurs: str
    unknown_cause: str
    unknown_guard: str
    graph_breaks: str
    for_guard: Callable[[str], str]
    helper_commands: str  # a regular expression for the Python processes that it starts


@dataclass(frozen=True)
class Framework:
    """One framework's paths and names. Leave out whatever does not apply."""

    stages: Mapping[Stage, Sequence[Code]] = field(default_factory=dict)
    roles: Mapping[Role, Sequence[Code]] = field(default_factory=dict)
    span_stages: Mapping[str, Stage] = field(default_factory=dict)  # by the start of the name
    module_calls: tuple[str, ...] = ()  # names of functions that have one frame for each module
    step_spans: tuple[str, ...] = ()  # starts of the names of spans that come once a step
    wait_titles: Mapping[str, str] = field(default_factory=dict)  # by the start of the name
    operator_prefix: str | None = None
    # From an operator's name and overload to a C++ function that a debugger can stop in.
    operator_symbol: Callable[[str, str | None], str | None] | None = None
    shared_functions: tuple[str, ...] = ()  # parts of C++ names that many operators pass through
    compute_libraries: tuple[str, ...] = ()  # starts of the names of those that run without the GIL
    fuse_with: str | None = None  # what makes one call out of many small ones
    profiler: str | None = None  # its own, whose traces `tracer import` reads
    # From an operator's name and attributes to its floating-point operations.
    flops: Callable[[str, Mapping[str, Any]], float | None] | None = None
    loader: Loader | None = None
    compiler: FrameCompiler | None = None
