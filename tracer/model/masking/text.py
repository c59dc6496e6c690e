"""Masks credentials in free text: a message, a name, a URL, a shell line or JSON."""

import regex  # `re` has no possessive repeats before Python 3.11

from tracer.model.masking.names import (
    MASK,
    Secrecy,
    is_credential,
    is_spoken,
    mask_for,
    secrecy_of,
)

_LOOK_AHEAD = 256  # characters of a value that decide whether it is masked

# What is a credential wherever it stands. A run of characters is read only from its start.
_ISSUED = regex.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:hf|api_org|gh[pousr]|gsk|r8|npm|[sr]k_live|[sr]k_test|whsec)_[A-Za-z0-9]{20,}+
      | (?:github_pat_|wandb_v1_|glpat-|nvapi-|pypi-AgE|tskey-|xox[abeprs]-|xapp-|AIza|dckr_pat_)
        [\w-]{16,}+
      | (?:sk|xai|pplx)-(?=[\w-]{0,40}[A-Z0-9])[\w-]{20,}+
      | (?:ya29|hvs|SG)\.[\w.-]{24,}+
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | dapi[0-9a-f]{32}
      | eyJ[\w-]{8,}+(?:\.[\w-]++){0,4}
    )
    | (?<=hooks\.slack\.com/services/)[\w/]++
    | (?<=/api/webhooks/)\d++/[\w-]++
    """,
    regex.VERBOSE | regex.ASCII,
)
_PRIVATE_KEY = regex.compile(
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,9}-----)((?:[^-]++|-(?!----END))*+)"
)
# A password may hold any character, but a port followed by a path is none.
_URL_PASSWORD = regex.compile(
    r"(://[^\s/:\"']{0,128}+:)(?!\d{1,5}[/?])((?:(?!://)[^\s\"']){1,512})(?=@[\w\[{$])"
)
_URL_TOKEN = regex.compile(r"(://)([\w-]{16,512}+)(?=@)")
_SCHEME = regex.compile(r"\b((?:Bearer|bearer|Basic) )((?=[\w.~+/-]{0,40}[\d=_])[\w.~+/=-]{8,}+)")
_USER_FLAG = regex.compile(r"((?<!\S)(?:-u|--user)[ =][\"']?[^\s:\d]{1,64}+:)([^\s\"']++)")
_LOOSE_RUN = regex.compile(r"(?<![\w./+-])[A-Za-z0-9+]{24,}+(?![\w./-])=*+", regex.ASCII)

_HINT = regex.compile(
    r"pa(?:ss|t)|pw|secret|token|key|auth|cred|cookie|bearer|jwt|sig|dsn|hook|salt|login"
)
_NAMED = regex.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{2,100}+)(?:\\{0,3}["'])?+\]?+
        (?P<sign>[ \t]{0,40}+(?:[:=]=|=>|=|:(?!:))[ \t]{0,40}+ | (?<=["']),\ ?(?=\\{0,3}["'])
                 | [ ](?:is[ ])? )
    """,
    regex.VERBOSE,
)
# A bare value also ends where the next pair of a list or a query begins.
NEXT_PAIR = r"[,;&][\w.-]{1,40}+="
_VALUE = regex.compile(
    rf"""[bfr]?+(?:
            (?P<escaped>\\{{1,3}}["'])(?P<a>(?:(?!(?P=escaped)).)*+)
          | (?P<quote>\"\"\"|'''|["'])(?P<b>(?:\\.|(?!(?P=quote)).)*+))
        | \[(?P<c>\\{{0,3}}["'][^\]\n]*+)
        | (?:(?:Bearer|Basic|Token|bearer)[ ])?+(?P<bare>(?![{{(])(?:(?!{NEXT_PAIR})[^\s"'])++)
    """,
    regex.VERBOSE,
)
_SWITCH = regex.compile(r"-+(?:use|no|with|without|skip|enable|disable|ask|prompt|require)[-_]")
_FLAG = regex.compile(r"--[a-z][\w=-]*|-\w")


def mask_text(text: str) -> str:
    """`text` with `***` in place of each credential."""
    if len(text) < 6:
        return text
    text = _PRIVATE_KEY.sub(_mask_second_group, text)
    if "://" in text:
        text = _URL_TOKEN.sub(_mask_second_group, _URL_PASSWORD.sub(_mask_second_group, text))
    text = _USER_FLAG.sub(_mask_second_group, _SCHEME.sub(_mask_second_group, text))
    text = _LOOSE_RUN.sub(_mask_if_random, _ISSUED.sub(MASK, text))
    return _mask_named_values(text) if _HINT.search(text.lower()) else text


def secrecy_after_flag(flag: str, value: str) -> Secrecy:
    """For the word that follows a flag, which need not be its value."""
    if _FLAG.fullmatch(value[:_LOOK_AHEAD].partition("=")[0]):
        return Secrecy.NONE
    return min(secrecy_of(flag), Secrecy.POSSIBLE) if _SWITCH.match(flag) else secrecy_of(flag)


def _mask_second_group(match: regex.Match[str]) -> str:
    return match[1] + mask_for(match[2]) if is_credential(Secrecy.CERTAIN, match[2]) else match[0]


def _mask_if_random(match: regex.Match[str]) -> str:
    """A hash has letters of one case, and a name is made of words."""
    run = match[0]
    is_mixed = run != run.lower() and run != run.upper() and any(map(str.isdigit, run))
    return MASK if is_mixed and not is_spoken(run) else run


def _mask_named_values(text: str) -> str:
    parts, done, at = [], 0, 0
    while named := _NAMED.search(text, at):
        at = named.end("name")
        if not secrecy_of(named["name"]):
            continue
        glimpse = _VALUE.match(text, named.end(), named.end() + _LOOK_AHEAD)
        if not glimpse or not _is_secret(named, glimpse):
            continue
        start, end = _span_of(_VALUE.match(text, named.end()) or glimpse)
        parts += [text[done:start], mask_for(text[start:end])]
        done = at = end
    return "".join([*parts, text[done:]])


def _span_of(value: regex.Match[str]) -> tuple[int, int]:
    start, end = value.span(value.lastgroup or 0)
    return start, (start + len(value["bare"].rstrip(",;)}]`\\")) if value["bare"] else end)


def _is_secret(named: regex.Match[str], value: regex.Match[str]) -> bool:
    name, sign, content = (
        named["name"],
        named["sign"].strip(),
        value.string[slice(*_span_of(value))],
    )
    secrecy, is_word = secrecy_of(name), value["bare"] == value[0]
    if name.startswith("-") and sign in ("", ","):
        secrecy = secrecy_after_flag(name, content)
    elif sign == ",":  # the next of a list of names, as likely as a default
        secrecy = min(secrecy, Secrecy.POSSIBLE) if content.isidentifier() else secrecy
    elif is_word and (sign in ("", "is") or (sign == ":" and secrecy < Secrecy.CERTAIN)):
        # Prose, as in "invalid token: expected a number".
        is_mixed = (
            len(content) > 6 and regex.search(r"\d", content) and regex.search("[A-Za-z]", content)
        )
        secrecy = secrecy if is_mixed else min(secrecy, Secrecy.POSSIBLE)
    return is_credential(secrecy, content)
