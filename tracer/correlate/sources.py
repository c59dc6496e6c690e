"""Decides which source text a recording gets: the rows of `sources`, and each frame's line."""

from collections import OrderedDict
from dataclasses import dataclass

from tracer.correlate.outline import Outline
from tracer.correlate.views import ProcessView
from tracer.model.masking.code import mask_line
from tracer.target.cpython.frames import Frame
from tracer.target.source import MAX_LINE_LENGTH

MAX_CHARACTERS = 1 << 20  # of one file
_CACHED_FILES, _CACHED_CHARACTERS = 256, 3 << 20
_MAX_REMEMBERED_LINES = 50_000


@dataclass
class _Allowance:
    files: int
    characters: int


class Sources:
    """Keeps the code that frames name, within fixed allowances.

    `source_files` is the trace option. If true, files are kept whole and as they are. Otherwise
    comments are left out and credentials masked: by default in the functions that ran, and if it
    is false in the frames' own lines alone.
    """

    def __init__(self, source_files: bool | None = None) -> None:
        self._source_files = source_files
        # Apart, so that libraries never crowd out the user's own.
        self._own = _Allowance(1000, 16 << 20)
        self._libraries = _Allowance(300, 8 << 20)
        self._files: set[str] = set()
        self._places: set[tuple[str, Frame]] = set()
        self._outlines: OrderedDict[str, Outline] = OrderedDict()
        self.new_rows: list[dict[str, object]] = []

    def line(self, view: ProcessView, place: Frame, file: str, source: str, is_user: bool) -> str:
        """What to record of a frame's line. `file` is its name in the recording."""
        if self._source_files:
            return source
        # The name of a credential may be on an earlier line. Reading that far for every library
        # that an import passes through would cost too much.
        outline = self._outline(view, place.file, file) if is_user else None
        masked = outline.line(place.line or 0, source.removesuffix("…")) if outline else None
        if masked is None:
            return mask_line(source)
        return masked if len(masked) <= MAX_LINE_LENGTH else masked[: MAX_LINE_LENGTH - 1] + "…"

    def keep(self, view: ProcessView, place: Frame, file: str, is_user: bool) -> None:
        """Add the code around a frame, unless the recording has it already."""
        if self._source_files is False or (file, place) in self._places:
            return
        if len(self._places) >= _MAX_REMEMBERED_LINES:
            self._places.clear()
        self._places.add((file, place))
        allowance = self._own if is_user else self._libraries
        if is_new := file not in self._files:
            if not allowance.files:
                return
            self._files.add(file)
            allowance.files -= 1
        if self._source_files:
            if is_new and (text := _text(view, place.file)):
                self._add(allowance, {"file": file}, text)
        elif allowance.characters:
            outline = self._outline(view, place.file, file)
            for first, text in outline.take(place.line or 0, place.function):
                row = {"file": file, "first_line": first, "file_lines": outline.line_count}
                self._add(allowance, row, text)

    def _add(self, allowance: _Allowance, row: dict[str, object], text: str) -> None:
        if len(text) <= allowance.characters:
            allowance.characters -= len(text)
            self.new_rows.append({**row, "text": text})

    def _outline(self, view: ProcessView, named: str, file: str) -> Outline:
        if file not in self._outlines:
            self._outlines[file] = Outline(_text(view, named))
            size = sum(outline.size for outline in self._outlines.values())
            while size > _CACHED_CHARACTERS or len(self._outlines) > _CACHED_FILES:
                size -= self._outlines.popitem(last=False)[1].size
        self._outlines.move_to_end(file)
        return self._outlines[file]


def _text(view: ProcessView, named: str) -> str:
    """Empty if the file is unreadable or too large."""
    text = view.source_text(named) or ""
    return text if len(text) <= MAX_CHARACTERS else ""
