"""The `attrs` column as values that are safe to write out again as strict JSON."""

import json
import math
from typing import Any

from tracer.model.text import valid


def parse_attrs(text: str | None) -> dict[str, Any]:
    try:
        attrs = _strict(json.loads(text or "{}"))
    except (ValueError, RecursionError):
        attrs = None
    return attrs if isinstance(attrs, dict) else {"unreadable": text}


def _strict(value: Any) -> Any:
    if isinstance(value, str):
        return valid(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, dict):
        return {valid(key): _strict(item) for key, item in value.items()}
    return value


def attribute(name: str) -> str:
    """SQL for the text of one of a span's attributes; null if it is absent or unreadable."""
    return f"(CASE WHEN json_valid(attrs) THEN attrs ->> '{name}' END)"
