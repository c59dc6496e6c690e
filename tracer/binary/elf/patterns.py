"""Matching names, and the text that every match contains: finding that first is far faster."""

import fnmatch
import re

from tracer.binary.elf.names import spellings

_REGEX_TOKEN = re.compile(rb"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{[\d,]*\}|.", re.DOTALL)
_FLAGS_COMMENT_OR_CODE = re.compile(rb"\(\?[a-zA-Z#-]|\\[0-9x]")
# The first choice between plain texts in an anchored pattern, such as `K?` or `(a|b)`.
_FIRST_CHOICE = re.compile(
    rb"(?P<before>\^\w*)(?:(?P<letter>\w)\?|\((?P<options>[\w|]+)\)\??)(?![*+?{])"
)
_WILDCARD = re.compile(r"[*?]|\[!?\]?[^\]]*\]")
_ONLY_DEMANGLED = re.compile(r"::|[(<~]")
# What a demangler prints although the mangled name does not spell it.
_GENERATED = """
    std allocator basic_string basic_istream basic_ostream basic_iostream char_traits string
    istream ostream iostream void bool char wchar_t char8_t char16_t char32_t short int long
    signed unsigned __int128 float double __float128 _Float _BitInt bfloat16_t decimal half auto
    decltype nullptr nullptr_t complex imaginary vector pixel const volatile restrict noexcept
    throw operator new delete co_await sizeof alignof typeid static_cast dynamic_cast const_cast
    reinterpret_cast true false this fp ull anonymous namespace lambda unnamed block literal abi
    typename template requires friend struct union enum enable_if non virtual covariant return
    thunk to for thread local wrapper initialization routine transaction clone invocation
    function in initializer module closure shim as
"""
_GENERATED_WORDS = frozenset(_GENERATED.split())
_GENERATED_TEXT = re.sub(r"[\s\d]+", " ", _GENERATED)


def required_text(pattern: bytes) -> bytes:
    """The longest plain text that every match of the regular expression has; maybe empty."""
    return max(_plain_runs(pattern), key=len)


def required_starts(pattern: bytes) -> set[bytes]:
    """Plain texts, maybe empty, with one of which a name must begin to match."""
    if choice := _FIRST_CHOICE.match(pattern):
        before, options, rest = choice["before"], choice["options"], pattern[choice.end() :]
        ways = [choice["letter"]] if options is None else options.split(b"|")
        ways += [b""] if choice[0].endswith(b"?") else []
        return {start for way in ways for start in required_starts(before + way + rest)}
    return {_plain_runs(pattern[1:])[0] if re.match(rb"\^\w", pattern) else b""}


def _plain_runs(pattern: bytes) -> list[bytes]:
    if _FLAGS_COMMENT_OR_CODE.search(pattern):
        return [b""]
    runs = [b""]
    depth = 0
    for token in _REGEX_TOKEN.findall(pattern):
        depth += (token == b"(") - (token == b")")
        if depth == 0 and token == b"|":
            return [b""]
        if depth == 0 and (token.isalnum() or token == b"_"):
            runs[-1] += token
            continue
        if token in b"*?" or token.startswith(b"{"):
            runs[-1] = runs[-1][:-1]
        runs.append(b"")
    return runs


class Glob:
    """A shell pattern for a plain, mangled or demangled name."""

    def __init__(self, glob: str) -> None:
        self._glob = glob
        self._match = re.compile(fnmatch.translate(glob)).match
        self.required_texts = sorted(_required_texts(glob), key=len, reverse=True)

    def matches_raw(self, name: str) -> bool:
        return self._match(name) is not None

    def matches_demangled(self, name: str) -> bool:
        forms = spellings(name)
        if ".part." in name:
            # The split-off rest of a function. Under the function's name it would count twice.
            return self._match(f"{forms[-1]}.part") is not None
        forms += (_without_template_arguments(forms[-1]),)
        return self._glob in forms or any(map(self._match, forms))


def _without_template_arguments(name: str) -> str:
    depth = 0
    if name.endswith(">"):
        for match in re.finditer("[<>]", name[::-1]):
            depth += 1 if match[0] == ">" else -1
            if depth == 0:
                return name[: -match.end()]
    return name


def _required_texts(glob: str) -> set[bytes]:
    outline = _WILDCARD.sub("*", glob)
    texts = set()
    if _ONLY_DEMANGLED.search(outline):
        # A whole identifier is mangled with its length in front.
        for word in re.findall(r"(?:^|(?<=[:<( ]))[A-Za-z_]\w*(?=$|[:<>(),])", outline, re.ASCII):
            if word not in _GENERATED_WORDS and not word.startswith(("_Float", "decimal", "fp")):
                texts.add(f"{len(word)}{word}")
    spaced = re.sub(r"[^\w*]", " ", f" {outline} ", flags=re.ASCII)
    for before, run, after in re.findall("( ?)([A-Za-z_]+)(?=( ?))", spaced):
        if before + run + after not in _GENERATED_TEXT:
            texts.add(run)
    return {text.encode() for text in texts}
