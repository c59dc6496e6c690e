"""Ranges and custom autograd functions, in all the ways that PyTorch allows.

Each scene calls operators of its own, so one recording can hold them all.
"""

import asyncio
import contextlib
import threading

import torch
from puppet import serve
from torch.overrides import TorchFunctionMode
from torch.profiler import record_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
x = torch.ones(2, 2)
weight = torch.ones(2, 2, requires_grad=True)
profiler = torch.ops.profiler


class Dispatching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


class Overriding(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def dispatch_modes():
    with Dispatching(), Dispatching(), record_function("moded"):  # @moded
        torch.sin(x)
    torch.cos(x)


def function_mode():
    with Overriding(), record_function("overridden"):
        torch.sin(x)
    torch.cos(x)


def through_torch_ops():
    new = profiler._record_function_enter_new("new", None)
    legacy = profiler._record_function_enter("legacy", None)
    torch.sin(x)
    profiler._record_function_exit(legacy)
    torch.cos(x)
    profiler._record_function_exit._RecordFunction(new)
    torch.tan(x)


@torch.jit.script
def scripted(tensor: torch.Tensor):
    with torch.autograd.profiler.record_function("scripted"):
        tensor = torch.sin(tensor)
    return torch.cos(tensor)


def script():
    with torch.jit.optimized_execution(False):
        scripted(x)


def generator():
    def batches():
        with record_function("producing"):
            yield
            torch.cos(x)

    for _ in batches():
        torch.sin(x)
    torch.tan(x)


def other_thread():
    handed = record_function("handed").__enter__()
    torch.sin(x)
    in_thread(handed.__exit__, None, None, None)
    torch.cos(x)


def dead_thread():
    inherited = record_function("inherited")
    in_thread(inherited.__enter__)
    torch.sin(x)
    inherited.__exit__(None, None, None)
    torch.cos(x)


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def exception():
    with record_function("failing"):
        with contextlib.suppress(RuntimeError):
            torch.dot(x, x)
        torch.sin(x)
    torch.cos(x)


def dropped():
    never_left = record_function("dropped").__enter__()
    torch.sin(x)
    del never_left
    torch.cos(x)


def hooks():
    """The range begins inside one backward node and ends inside another."""
    between = record_function("between")
    first = weight.neg()
    last = first.exp().neg()
    last.register_hook(lambda _: between.__enter__() and None)
    first.register_hook(lambda _: between.__exit__(None, None, None))
    torch.autograd.grad(last, weight, x)


def inside_a_call():
    def hook(_):
        with record_function("within"):
            torch.sin(x)

    result = weight.neg()
    result.register_hook(hook)
    torch.autograd.grad(result, weight, x)


def requests(count=300):
    """Each begins before the one before it has ended."""

    async def request(number, turns):
        await turns[number].wait()
        with record_function(f"request {number}"):
            turns[number + 1].set()
            await turns[min(number + 2, count)].wait()

    async def serve_all():
        turns = [asyncio.Event() for _ in range(count + 1)]
        served = asyncio.gather(*(request(number, turns) for number in range(count)))
        await asyncio.sleep(0)  # until all wait for their turn
        turns[0].set()
        await served

    asyncio.run(serve_all())
    torch.sin(x)


def never_ended():
    global kept
    kept = record_function("unfinished").__enter__()
    torch.sin(x)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        ctx.save_for_backward(tensor)
        return tensor**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3 * ctx.saved_tensors[0] ** 2


class DoubleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(tensor):
        return tensor.mul_(2)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_dirty(output)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def functions():
    for _ in range(3):
        cubed = Cube.apply(weight)  # @cube
        checkpoint(Cube.apply, DoubleInPlace.apply(cubed), use_reentrant=True).sum().backward()


def prepare_compiled():
    global compiled
    compiled = torch.compile(torch.sin, backend="aot_eager")
    run_compiled()


def run_compiled():
    compiled(weight).sum().backward()


def installed_at():
    return torch.__path__[0]


def load_library(path):
    torch.ops.load_library(path)


def native_function():
    torch.ops.custom.halve(weight).sum().backward()


def run(*scenes):
    """Each inside a range of its name."""
    for scene in scenes:
        with record_function(f"scene {scene}"):
            globals()[scene]()


def profiled(scene):
    """The names of torch.profiler's events, in order."""
    with torch.profiler.profile() as profile:
        globals()[scene]()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [event.name() for event in events]


if __name__ == "__main__":
    serve(globals())
