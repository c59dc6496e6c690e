"""Knows the Python functions that only pass a call on, or that stand for compiled code."""

_WRAPPERS = frozenset(
    {"_wrapped_call_impl", "_call_impl", "_engine_run_backward", "call_event", "_run_construct"}
)


def is_wrapper(function: str) -> bool:
    """Whether a library's function says nothing about what runs inside it, like a decorator's."""
    name = function.rpartition(".")[2]
    is_decorator = "<locals>" in function or name.strip("_") in ("wrapper", "wrapped", "inner")
    return is_decorator or name in _WRAPPERS or name.startswith("decorate_")


def is_compiler_boundary(file: str) -> bool:
    """Whether code in this file enters a compiled function, or leaves it for a compiled graph."""
    return file.endswith("/torch/_dynamo/eval_frame.py")


def runs_compiled_graph(file: str, function: str) -> bool:
    """Whether the caller of this function is bytecode that a compiler wrote.

    Such a frame has the file of the user's function, but its line says nothing about the graph.
    """
    return is_compiler_boundary(file) and function.rpartition(".")[2] == "_fn"
