"""A `Selection` from the parameters of a request."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query

from tracer.model.selection import Frames, Part, Selection

LONGEST_RANGE_NS = 2**53  # so that offsets within it are exact in a browser
UNIX_TIME = Query(ge=0, lt=2**62, description="Unix time in nanoseconds")


def checked_range(start_ns: int, end_ns: int) -> tuple[int, int]:
    if not 0 < end_ns - start_ns <= LONGEST_RANGE_NS:
        raise HTTPException(422, "end_ns must come after start_ns, by at most 104 days.")
    return start_ns, end_ns


def _text(description: str) -> Any:
    return Query(max_length=4096, description=description)


async def _selection(
    range_: Annotated[
        str | None, Query(alias="range", max_length=64, description="`START-END`, in Unix ns")
    ] = None,
    steps: Annotated[str | None, _text("`A` or `A-B`, by index")] = None,
    rank: Annotated[int | None, Query(ge=0, lt=10**9)] = None,
    process: Annotated[str | None, _text("`PID`, or `RECORDING/PID`")] = None,
    kind: Annotated[str | None, _text("Of a span")] = None,
    name: Annotated[str | None, _text("A span's whole name")] = None,
    captured: Annotated[bool | None, Query(description="Whether into a graph")] = None,
    library: Annotated[str | None, _text("Of a kernel without a name")] = None,
    line: Annotated[str | None, _text("`FILE:LINE`, anywhere on the stack")] = None,
    site: Annotated[str | None, _text("`FILE:LINE`, the innermost of the user's")] = None,
    module: Annotated[str | None, _text("Its path; empty for the outermost")] = None,
    module_class: Annotated[str | None, _text("Such as `Linear`")] = None,
    model: Annotated[str | None, _text("The class of the outermost module")] = None,
    path: Annotated[str | None, _text("From the `selections` of `flame`")] = None,
    leaf: Annotated[bool, Query(description="Nothing lies below `path`")] = False,
    stack_frames: Frames = "own",
    part: Part = "own",
    match: Annotated[str, _text('Part of a label, `"NAME"`, `FILE:LINE`, `module:PATH`')] = "",
) -> Selection:
    given = dict(locals())
    given["range"] = given.pop("range_")
    try:
        return Selection.parse((key, str(text)) for key, text in given.items() if text is not None)
    except ValueError as error:
        raise HTTPException(422, str(error)) from error


Selected = Annotated[Selection, Depends(_selection)]


async def _with_range(
    selection: Selected,
    start_ns: Annotated[int | None, UNIX_TIME] = None,
    end_ns: Annotated[int | None, UNIX_TIME] = None,
) -> Selection:
    if start_ns is None and end_ns is None:
        return selection
    if start_ns is None or end_ns is None:
        raise HTTPException(422, "Give both start_ns and end_ns, or neither.")
    if selection.range:
        raise HTTPException(422, "Give either range, or start_ns and end_ns.")
    return replace(selection, range=checked_range(start_ns, end_ns))


# For the routes in which `start_ns` and `end_ns` are not those of a picture.
SelectedInRange = Annotated[Selection, Depends(_with_range)]
