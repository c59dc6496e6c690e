"""Removes the comments from Python code, and masks the credentials among its literals.

The code may be of any version of Python, cut short or not Python at all, so no parser is used.
"""

from dataclasses import dataclass

import regex  # `re` has no possessive repeats before Python 3.11

from tracer.model.masking.names import Secrecy, is_credential, mask_for, secrecy_of
from tracer.model.masking.text import mask_text, secrecy_after_flag

# One that is not closed runs to the end of its line, or of the text if it has three quotes.
STRING = "|".join(
    [
        *(rf"{q * 3}(?:[^{q}\\]++|\\[\s\S]?|{q}(?!{q * 2}))*+(?:{q * 3})?" for q in "\"'"),
        *(rf"{q}(?:[^{q}\\\n]++|\\[\s\S]?)*+{q}?" for q in "\"'"),
    ]
)
_TOKEN = regex.compile(
    r"(?P<magic>^[ \t]*+[%!]{1,2}[a-z].*+)|(?P<comment>(?<![ \t])[ \t]*+#.*+)"
    rf"|[bfrutBFRUT]{{0,2}}(?P<string>{STRING})|(?P<number>\d\w*+)|(?P<name>\w++)"
    r"|(?P<sign>[=!:]=|\\\n|[=:,;()\[\]{}\n])",
    regex.MULTILINE,
)
_NAME = regex.compile(r"[\w.-]{1,100}")
_IS_KEY = regex.compile(r"[ \t]{0,9}:")
_KEYWORDS = frozenset({"in", "or", "and", "not", "if", "else", "return", "yield", "await"})
_SIGNS_IN = regex.compile(r"(?i)(login|authenticate|auth|credentials?)$")
_TAKES_NAME_AND_VALUE = regex.compile(r"(?i)^(get|set|put|pop|add_header)|env$|^DEFINE_")
# Their first argument says where a value is, or how to treat it.
_LOOKS_UP = regex.compile(
    r"(?i)^(get|pop|open|read|load|input|path|join|[lr]?strip|split|encode|decode|startswith)"
)
_MAX_NESTING = 200


@dataclass
class _Bracket:
    """What is known inside one pair of brackets, or outside all."""

    inherited: Secrecy = Secrecy.NONE
    current: Secrecy = Secrecy.NONE  # of a literal at this point
    suspended: Secrecy = Secrecy.NONE  # during the condition of `a if b else c`
    callee: str | None = None
    named: str = ""  # the latest string that was a whole item, such as "--token"
    first_named: Secrecy = Secrecy.NONE  # the most that any such string said


class _Scanner:
    """Follows which name each literal is a value of."""

    def __init__(self) -> None:
        self._brackets = [_Bracket()]
        self._name = ""  # what an `=` or `:` would now assign to
        self._after_operand = False

    def replace(self, token: regex.Match[str]) -> str:
        kind, text = token.lastgroup, token[0]
        if kind == "comment":
            return ""
        if kind == "magic":  # a notebook's shell command
            return mask_text(regex.split(r"\s#", text, maxsplit=1)[0])
        if kind == "string":
            return text[: token.start("string") - token.start()] + self._string(token)
        if kind == "sign":
            self._sign(text)
        elif kind == "name":
            self._word(text)
        elif len(text) > 3 and is_credential(self._brackets[-1].current, text):
            return mask_for(text)
        return text if mask_text(text) == text else mask_for(text)

    def _string(self, token: regex.Match[str]) -> str:
        literal, bracket = token["string"], self._brackets[-1]
        quote = literal[:3] if literal[:3] in ('"""', "'''") else literal[0]
        content = literal[len(quote) :].removesuffix(quote)
        secrecy = bracket.current
        if bracket.named.startswith("-"):
            secrecy = max(secrecy, secrecy_after_flag(bracket.named, content))
        elif _TAKES_NAME_AND_VALUE.search(bracket.callee or ""):
            secrecy = max(secrecy, secrecy_of(bracket.named))
        if (
            bracket.callee is None
            and len(self._brackets) > 1
            and _IS_KEY.match(token.string, token.end())
        ):
            secrecy = Secrecy.NONE
        self._name = bracket.named = content if _NAME.fullmatch(content) else ""
        self._after_operand = True
        bracket.first_named = max(bracket.first_named, secrecy_of(self._name))
        masked = mask_for(content) if is_credential(secrecy, content) else mask_text(content)
        # Only a string in three quotes can go on in the next line by itself.
        if len(quote) == 1 and masked != content:
            masked = regex.sub(r"(?<!\\)\n", "\\\\\n", masked)
        return quote + masked + literal[len(quote) + len(content) :]

    def _word(self, word: str) -> None:
        bracket = self._brackets[-1]
        if word in ("if", "and", "for"):
            bracket.suspended = max(bracket.suspended, bracket.current)
            bracket.current = Secrecy.NONE
        elif word == "else":
            bracket.current = bracket.suspended
        self._name, self._after_operand = word[:100], word not in _KEYWORDS
        bracket.named = ""

    def _sign(self, sign: str) -> None:
        bracket = self._brackets[-1]
        if sign in "([{":
            if len(self._brackets) < _MAX_NESTING:
                self._brackets.append(self._opened(sign, bracket))
        elif sign in ")]}":
            if len(self._brackets) > 1:
                self._brackets.pop()
        elif sign in ",;" or (sign == "\n" and len(self._brackets) == 1):
            # Outside brackets, `user, password = "a", "b"` goes on after a comma.
            if sign != "," or len(self._brackets) > 1:
                bracket.current = bracket.suspended = bracket.inherited
            if sign != ",":
                bracket.named = ""
        elif sign[-1] in "=:":
            is_default = self._name in ("default", "value")
            named = bracket.first_named if is_default else secrecy_of(self._name)
            bracket.current, bracket.named = max(bracket.current, named), ""
        self._after_operand = sign in ")]"
        if sign != "]":  # os.environ["TOKEN"] = …
            self._name = ""

    def _opened(self, sign: str, outer: _Bracket) -> _Bracket:
        if not self._after_operand or sign == "{":  # a tuple, a list or a dict
            return _Bracket(outer.current, outer.current)
        if sign == "[":
            return _Bracket()
        callee, secrecy = self._name, outer.current
        if _LOOKS_UP.match(callee):
            is_default = secrecy == Secrecy.CERTAIN or _TAKES_NAME_AND_VALUE.search(callee)
            first = min(secrecy, Secrecy.POSSIBLE)
            return _Bracket(secrecy if is_default else first, first, callee=callee)
        if secrecy < Secrecy.CERTAIN:  # token = tokenizer("some words")
            secrecy = min(secrecy, Secrecy.POSSIBLE)
        if _SIGNS_IN.search(callee):
            secrecy = max(secrecy, Secrecy.LIKELY)
        elif callee.startswith(("set", "with")):  # set_api_key("…")
            secrecy = max(secrecy, secrecy_of(callee))
        return _Bracket(secrecy, secrecy, callee=callee)


def mask_code(code: str) -> str:
    """Whole statements without their comments, and with `***` in place of each credential."""
    return _TOKEN.sub(_Scanner().replace, code)


def mask_line(line: str, keeps_comment: bool = False) -> str:
    """As `mask_code`, for a line whose neighbours are unknown. It may begin inside a string."""
    if line.count('"""') % 2 or line.count("'''") % 2:
        return mask_text(mask_code(line).partition("#")[0].rstrip())
    if keeps_comment:
        last = [*_TOKEN.finditer(line)][-1:]
        cut = last[0].start() if last and last[0]["comment"] else len(line)
        return mask_code(line[:cut]) + mask_text(line[cut:])
    return mask_code(line) if regex.search("[\"'#%!]|= ?\\d{4}", line) else line
