"""Rows of `sources`: each file that a frame names, once, within fixed allowances."""

from dataclasses import dataclass

from tracer.correlate.views import ProcessView

MAX_CHARACTERS = 1 << 20  # of one file


@dataclass
class _Allowance:
    files: int
    characters: int


class Sources:
    def __init__(self) -> None:
        # Apart, so that libraries never crowd out the user's own.
        self._own = _Allowance(1000, 16 << 20)
        self._libraries = _Allowance(300, 8 << 20)
        self._seen: set[str] = set()
        self.new_rows: list[dict[str, str]] = []

    def keep(self, view: ProcessView, named: str, file: str, is_user: bool) -> None:
        """`named` is the file as the code object has it, and `file` as the recording does."""
        allowance = self._own if is_user else self._libraries
        if file in self._seen or not allowance.files:
            return
        self._seen.add(file)
        allowance.files -= 1
        text = view.source_text(named)
        if text is not None and len(text) <= min(MAX_CHARACTERS, allowance.characters):
            allowance.characters -= len(text)
            self.new_rows.append({"file": file, "text": text})
