"""What several formats say in the same way."""

import json
import re
from typing import Any

from tracer.analysis.common.summary import summarize
from tracer.store.frames import Stack, place
from tracer.store.reader import Reader

_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def to_json(value: object) -> str:
    """With nothing that a terminal would obey or a reader take for a line break."""
    # Escaping all of Unicode would be simpler, but Perfetto rejects escaped surrogate pairs.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def about(reader: Reader) -> dict[str, Any]:
    """How far the export can be trusted."""
    summary = summarize(reader)
    return {
        "coverage": summary.coverage,
        "lost_events": summary.lost_events,
        "notes": summary.notes + summary.warnings,
    }


def site_fields(stack: Stack, link_stack: Stack) -> dict[str, str]:
    site, cause = stack.site, link_stack.site
    fields = {
        "line": site and place(site.file, site.line),
        "source": site and site.source and site.source.strip(),
        "stack_doubt": stack.doubt,
        "link_line": cause and place(cause.file, cause.line),
    }
    return {key: value for key, value in fields.items() if value}


def stack_text(stack: Stack) -> str:
    """Innermost first."""
    return "\n".join(f"{f.function} ({place(f.file, f.line)})" for f in stack.frames)


def scalar(value: object) -> bool | int | float | str:
    """For formats with typed attributes. Lists and wider integers become JSON."""
    if isinstance(value, str | float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    return to_json(value)
