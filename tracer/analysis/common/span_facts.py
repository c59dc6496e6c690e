"""What a tree says of a span beside its name. Importing it loads no engine."""

from tracer.analysis.common.attributes import Attrs, text_of
from tracer.model import kinds

_WORDS = ("direction", "operation", "dtype", "backend", "api", "operator")
_GRAPHS = {"captured": "captured into a graph, not run", "replay": "a graph's replay"}


def detail_of(kind: str, attrs: Attrs) -> str | None:
    """What tells apart spans of one name, or stands for a name that is too long."""
    key = kinds.of(kind).detail
    detail = text_of(attrs, key) if key else None
    if key == "direction":
        return (detail or "").replace("_", " ") or None
    if key == "short_name" and not detail and (library := text_of(attrs, "library")):
        return f"unnamed, from {library}"
    return detail


def facts_of(kind: str, attrs: Attrs) -> str:
    facts = [text_of(attrs, key) for key in _WORDS if key != kinds.of(kind).detail]
    for key in ("grid", "block"):
        if isinstance(sizes := attrs.get(key), list) and all(type(n) is int for n in sizes):
            facts.append(f"{key} {'×'.join(map(str, sizes))}")
    for key, words in (("bytes", "bytes"), ("shared_bytes", "bytes shared")):
        if type(size := attrs.get(key)) is int and size:
            facts.append(f"{size:,} {words}")
    if waits_for := text_of(attrs, "waits_for"):
        facts.append(f"waits for the {waits_for}")
    if type(stream := attrs.get("stream")) is int:
        facts.append(f"stream {stream:#x}" if stream else "default stream")
    if attrs.get("blocking") is True:
        facts.append("blocking")
    facts.append(_GRAPHS.get(str(attrs.get("graph"))))
    return ", ".join(filter(None, facts))
