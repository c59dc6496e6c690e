"""Text from a target is untrusted. It enters through `decode` and leaves through `printable`."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")
# Controls, line separators and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def decode(raw: bytes) -> str:
    r"""Valid Unicode for any bytes: one that is not UTF-8 becomes `\xNN`."""
    return raw.decode("utf-8", "backslashreplace")


def valid(text: str) -> str:
    """`text` without lone surrogates; those that stand for bytes read as `decode` shows them."""
    return _SURROGATE.sub(_escape_surrogate, text)


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], valid(text))


def kebab_case(class_name: str) -> str:
    """`no-such-symbol` for `NoSuchSymbol`."""
    return re.sub(r"(?<=.)([A-Z])", r"-\1", class_name).lower()


def _escape_surrogate(match: re.Match[str]) -> str:
    point = ord(match[0])
    return f"\\x{point - 0xDC00:02x}" if 0xDC80 <= point <= 0xDCFF else f"\\u{point:04x}"
