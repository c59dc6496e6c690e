"""Brings what format 1 stored up to the present format."""

import re

from tracer.model import notes

# As that release wrote them, whatever the notes say now.
_SENTENCES = {
    "The oldest spans and samples were removed to stay within --max-disk.": notes.DroppedForSpace(),
    "The oldest spans and samples were removed for their age.": notes.DroppedForAge(),
}
_MARKERS_MISSING = re.compile(
    r"No ([\w ]{1,99}) spans: (.+) lacks the USDT markers for them\. Call sites are not affected\."
)
# Format 1 has no `tier`. This SQL gives it, from the probes which that release kept in between
# windows: of the passes OneFlow's, which have a symbol, and of the collectives all but NCCL's.
TIER = """
    CASE WHEN kind IN ('gc', 'import', 'error', 'compile')
              OR kind = 'pass' AND contains(attrs, '"symbol"')
              OR kind = 'collective' AND NOT starts_with(name, 'nccl')
              OR kind = 'range' AND name = 'graph capture'
              OR kind = 'native' AND name = 'pybind11::handle::operator()'
         THEN 'always' ELSE 'windowed' END"""


def note_from_sentence(sentence: str) -> notes.Note:
    """Give a type to those notes by which anything is decided."""
    if match := _MARKERS_MISSING.fullmatch(sentence):
        return notes.MarkersMissing(library=match[2], spans=match[1])
    return _SENTENCES.get(sentence) or notes.Sentence(sentence)
