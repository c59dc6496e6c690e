"""The metrics for a client without a token: the same figures, and nothing that names a user's code.

Labels are hidden unless they are known to be harmless, so a new one starts out hidden.
"""

import hashlib
import re
import secrets
from collections.abc import Container, Iterable, Iterator, Sequence

from tracer.api.metrics.text import Family, Labels, Sample
from tracer.store.activity import OTHER

HIDDEN = "(hidden)"

# Their values come from the tracer's own vocabulary.
_HARMLESS_LABELS = frozenset(
    {"kind", "state", "rank", "reason", "version", "stage", "gpu", "device"}
    | {"type", "direction", "action", "waits_for", "operation", "backend"}
)
# By kind of span, the names that only a framework or the tracer gives.
_STOCK_NAMES = {
    kind: re.compile(pattern, re.ASCII)
    for kind, pattern in {
        "op": r"(aten|c10d|_c10d_functional)::\w+",
        "backward": r"[A-Za-z0-9]+Backward\d|AccumulateGrad",
        "compile": r"torch\.compile",
        "error": r"c10::Error",
        "oom": r"allocation failed|killed for lack of memory",
        "gc": r"gc",
        **dict.fromkeys(("memcpy", "alloc", "sync"), r"cu(da)?[A-Z]\w+"),
        "collective": r"nccl[A-Z]\w+",
    }.items()
}


def is_stock_name(kind: str, name: str) -> bool:
    return name == OTHER or bool(kind in _STOCK_NAMES and _STOCK_NAMES[kind].fullmatch(name))


class PublicView:
    """Hides labels, and sums the series that then look alike."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(16)  # or a guess at a name could be checked

    def samples(self, samples: Iterable[Sample], rules: Container[str]) -> Iterator[Sample]:
        """Targets named after `rules` keep their names, which an administrator chose."""
        merged: dict[tuple[Family, Labels], float | Sequence[int]] = {}
        for family, values, value in samples:
            labels = dict(zip(family.labels, values, strict=True))
            key = family, tuple(self._shown(name, labels, rules) for name in labels)
            before = merged.get(key)
            if isinstance(before, int | float) and isinstance(value, int | float):
                value += before
            elif isinstance(before, Sequence) and isinstance(value, Sequence):
                value = [old + new for old, new in zip(before, value, strict=True)]
            merged[key] = value
        return ((family, values, value) for (family, values), value in merged.items())

    def _shown(self, label: str, labels: dict[str, str], rules: Container[str]) -> str:
        value = labels[label]
        if label == "target" and value != OTHER and value not in rules:
            digest = hashlib.blake2s(value.encode(), key=self._key, digest_size=6)
            return f"target-{digest.hexdigest()}"
        if label == "name":
            return value if is_stock_name(labels.get("kind", ""), value) else HIDDEN
        return value if label == "target" or label in _HARMLESS_LABELS else HIDDEN
