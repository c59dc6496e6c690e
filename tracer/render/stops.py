"""A stop of `tracer break`, for a terminal."""

import math

from tracer.analysis.common.attributes import Attrs, native_function_of, text_of
from tracer.breakpoints.selection import name_of
from tracer.model.text import printable
from tracer.render.layout import bold
from tracer.render.thread_stacks import render
from tracer.session.counts_and_stops import Stop
from tracer.spec import Argument
from tracer.store.frames import Stack, place
from tracer.target.stacks import snapshot


def render_stop(stop: Stop, stack: Stack) -> list[str]:
    process, view = stop.tracee.process, stop.tracee.view
    is_error = stop.label.kind == "error"
    title = f"Process {process.pid} stopped {'at' if is_error else 'in'} {name_of(stop.label)}"
    if stack.site:
        title += f", from {place(stack.site.file, stack.site.line)}"
    threads = snapshot(process, view.libraries, view.interpreter)
    lines = [bold(printable(title)), "", render([t for t in threads if t.tid == stop.tid]), ""]
    if is_error:
        return lines + _error(dict(stop.label.attrs))
    if arguments := stop.arguments():
        width = max(len(argument.name) for argument in arguments)
        rows = (f"  {argument.name:{width}}  {_tensor(argument)}" for argument in arguments)
        return [*lines, bold("Tensor arguments"), *map(printable, rows), ""]
    return [*lines, "No tensor arguments are known for this call.", ""]


def _error(attrs: Attrs) -> list[str]:
    thrower = native_function_of(attrs)
    texts = (text_of(attrs, "message") or "").splitlines()
    if thrower.place:
        texts.append(
            f"thrown at {thrower.place}" + (f" in {thrower.function}" if thrower.function else "")
        )
    return [bold("Error"), *(printable(f"  {text}") for text in texts), ""] if texts else []


def _tensor(argument: Argument) -> str:
    text, values = (
        f"{argument.dtype}{list(argument.shape)} {argument.device}",
        argument.first_values,
    )
    if not (size := math.prod(argument.shape)):
        return f"{text}  (empty)"
    if values is None:
        return f"{text}  (values not read)"
    shown = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
    if size > len(values):
        shown.append("…")
    return f"{text}  {', '.join(shown)}"
