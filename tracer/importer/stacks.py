"""Turns the Python calls of traces into rows of `frames` and `stacks`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tracer.correlate.columns import Array
from tracer.importer.labels import Function
from tracer.importer.nesting import Nesting, at
from tracer.model.code import is_generated

_MAX_FRAMES = 256


class _Stack(NamedTuple):
    frame_ids: tuple[int, ...] = ()  # innermost first
    site_id: int | None = None
    has_own_site: bool = False
    modules: tuple[str, ...] = ()  # such as `Linear_3`, outermost first
    is_cut: bool = False


class Stacks:
    """Gives each distinct frame and stack an id and a row. Stack id 0 means no Python frames."""

    def __init__(self) -> None:
        self._frame_ids: dict[Function, int] = {}
        self._stacks = [_Stack()]
        self._ids: dict[tuple[int, Function], int] = {}
        self._new_frames: list[dict[str, Any]] = []
        self._written = {0}

    def of_calls(self, python: Nesting, functions: list[Function]) -> Array:
        """The id of the stack inside each call."""
        ids = np.zeros(len(python.rows) + 1, np.int64)  # the last is for the parent -1
        for level in python.levels():
            keys = ids[python.parents[level]] << 32 | python.rows["label"][level]
            distinct, picks = np.unique(keys, return_inverse=True)
            found = [self._inside(key >> 32, functions[key % 2**32]) for key in distinct.tolist()]
            ids[level] = at(np.array(found, np.int64), picks)
        return ids[:-1]

    def of_frames(self, innermost_first: tuple[Function, ...]) -> int:
        stack_id = 0
        for function in reversed(innermost_first):
            stack_id = self._inside(stack_id, function)
        return stack_id

    def rows(self, used: Iterable[int]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The frames, and those of these stacks, that have not been handed out yet."""
        new = sorted(set(used) - self._written)
        self._written.update(new)
        frames, self._new_frames = self._new_frames, []
        return frames, [self._row(stack_id) for stack_id in new]

    def _row(self, stack_id: int) -> dict[str, Any]:
        stack = self._stacks[stack_id]
        modules = stack.modules
        return {
            "stack_id": stack_id,
            "frame_ids": stack.frame_ids,
            "site_id": stack.site_id,
            "doubt": "cut" if stack.is_cut else None,
            # A trace numbers the modules of each class, and does not have their attribute names.
            "module_paths": [".".join(modules[1 : depth + 1]) for depth in range(len(modules))],
            "module_classes": [name.rpartition("_")[0] or name for name in modules],
        }

    def _inside(self, outer_id: int, function: Function) -> int:
        if stack_id := self._ids.get((outer_id, function)):
            return stack_id
        outer = self._stacks[outer_id]
        if function.file is None:
            stack = outer._replace(modules=(*outer.modules, function.name)[:_MAX_FRAMES])
        else:
            frame_id = self._frame_id(function)
            is_site = function.is_user or not (
                outer.has_own_site or (outer.site_id and is_generated(function.file))
            )
            stack = _Stack(
                (frame_id, *outer.frame_ids)[:_MAX_FRAMES],
                frame_id if is_site else outer.site_id,
                outer.has_own_site or function.is_user,
                outer.modules,
                len(outer.frame_ids) == _MAX_FRAMES,
            )
        self._stacks.append(stack)
        stack_id = self._ids[outer_id, function] = len(self._stacks) - 1
        return stack_id

    def _frame_id(self, function: Function) -> int:
        if function not in self._frame_ids:
            frame_id = self._frame_ids[function] = len(self._frame_ids) + 1
            row = dict(zip(("file", "line", "function", "user"), function, strict=True))
            self._new_frames.append({"frame_id": frame_id, **row})
        return self._frame_ids[function]
