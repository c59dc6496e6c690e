"""Symbol names as people write them."""

import re
from functools import lru_cache

_MAX_MANGLED = 1 << 14
_MAX_REMEMBERED = 512

_MANGLED = re.compile(r"_[ZR][!-~]+")
_CLONE_SUFFIX = re.compile(
    r"(?:\.(?:isra|constprop|part|cold|lto_priv|localalias|llvm|__uniq)(?:\.\d+)*)+$"
)
_ABI_TAG = re.compile(r"\[abi:\w+\]")
_QUALIFIERS = ("const", "volatile", "restrict", "&", "&&")
_PARENTHESIS = re.compile(r"[()]")
_STRUCTURE = re.compile(r"\boperator\b|->|[<>(){}\[\]]| (?!const\b|volatile\b|&)")
# Thunks, tables and guard variables read "thunk to f()": that is no return type.
_SPECIAL = ("_ZT", "_ZG")


def demangle(name: str) -> str:
    """`name` itself if it is not mangled, or if its demangled form would be absurdly large."""
    return _remembered(name) if len(name) <= _MAX_REMEMBERED else _demangle(name)


def short_name(name: str) -> str:
    """Demangled, with no parameters, return type, ABI tag or clone suffix."""
    return spellings(name)[-1]


def spellings(name: str) -> tuple[str, ...]:
    """The demangled name with and without its return type and parameters, the shortest last."""
    if len(name) > _MAX_MANGLED:
        return (name,)
    original = _CLONE_SUFFIX.sub("", name.partition("@")[0]) or name
    full = demangle(original)
    if full == original:
        return (original,)
    plain = _ABI_TAG.sub("", full)
    end = _parameters_start(plain)
    start = 0 if name.startswith(_SPECIAL) else _name_start(plain[:end])
    return full, plain[start:], plain[:end], plain[start:end]


def without_signature(demangled: str) -> str:
    """A name that is demangled already, with no parameters or return type."""
    end = _parameters_start(demangled)
    return demangled[_name_start(demangled[:end]) : end]


def _demangle(name: str) -> str:
    if len(name) > _MAX_MANGLED or not _MANGLED.fullmatch(name):
        return name
    from tracer.binary.elf.demangler import demangle_safely

    return demangle_safely(name) or name


_remembered = lru_cache(maxsize=2048)(_demangle)


def _parameters_start(text: str) -> int:
    close = text.rfind(")")
    if close < 0 or any(word not in _QUALIFIERS for word in text[close + 1 :].split()):
        return len(text)
    depth = 0
    for match in _PARENTHESIS.finditer(text[close::-1]):
        depth += 1 if match[0] == ")" else -1
        if depth == 0:
            return close - match.start() or len(text)
    return len(text)


def _name_start(text: str) -> int:
    """Just past the last space that is outside of all brackets and of an operator's name."""
    start = angles = brackets = 0
    for match in _STRUCTURE.finditer(text):
        token = match[0]
        if token in "({[":
            brackets += 1
        elif token in ")}]":
            brackets -= 1
        elif brackets:
            continue  # In an expression, < and > need not pair up.
        elif token in "<>":
            angles += 1 if token == "<" else -1
        elif not angles and token == "operator":
            break
        elif not angles and token == " ":
            start = match.end()
    return start
