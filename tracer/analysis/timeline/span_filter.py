"""Which spans a search or a filter means. Importing it loads no engine."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracer.analysis.timeline.types import LABEL_LENGTH

if TYPE_CHECKING:
    from tracer.store.reader import Reader

_PLACE = re.compile(r"(.*[^:]):([0-9]{1,9})", re.DOTALL)
_MODULE = "module:"


@dataclass(frozen=True)
class SpanFilter:
    """The spans that a search matches and the filters let through."""

    text: str = ""  # a part of a name, `"a whole name"`, `FILE:LINE` or `module:PATH`
    hidden_kinds: frozenset[str] = frozenset()
    shortest_ns: int = 0
    outermost: bool = False  # of the spans on a stack that `text` names

    @property
    def is_by_stack(self) -> bool:
        return self.text.startswith(_MODULE) or _PLACE.fullmatch(self.text) is not None

    def admits(self, kind: str, name: str) -> bool:
        if kind in self.hidden_kinds:
            return False
        if len(self.text) > 2 and self.text[0] == self.text[-1] == '"':
            whole = self.text[1:-1]  # unless it comes from a label, which may have been cut
            return name.startswith(whole) if len(whole) >= LABEL_LENGTH else name == whole
        return self.is_by_stack or self.text.lower() in name.lower()

    def stack_ids(self, reader: "Reader", recording: int) -> list[int]:
        """The stacks that pass through the line or the module."""
        if self.text.startswith(_MODULE):
            rows = reader.rows(
                """SELECT stack_id FROM stacks
                   WHERE recording = $r AND (
                       list_contains(module_classes, $name)
                       OR contains('.' || array_to_string(module_paths, '..') || '.',
                                   '.' || $name || '.'))""",
                r=recording,
                name=self.text.removeprefix(_MODULE).strip(),
            )
        else:
            file, _, line = self.text.rpartition(":")
            rows = reader.rows(
                """SELECT stack_id
                   FROM (SELECT stack_id, unnest(frame_ids) AS frame_id FROM stacks
                         WHERE recording = $r)
                   SEMI JOIN (SELECT frame_id FROM frames WHERE recording = $r AND line = $line
                              AND (file = $file OR suffix(file, '/' || $file))) USING (frame_id)""",
                r=recording,
                file=file,
                line=int(line),
            )
        return [stack_id for (stack_id,) in rows if stack_id]


EVERYTHING = SpanFilter()
