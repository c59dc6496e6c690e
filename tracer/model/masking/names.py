"""Decides from a name and its value whether the value is a credential.

In this field most `token`s and `key`s are none: `eos_token`, `max_tokens`, `sort_key`.
"""

import enum
import functools

import regex  # `re` has no possessive repeats before Python 3.11

MASK = "***"


class Secrecy(enum.IntEnum):
    """What a name says about its value."""

    NONE = 0
    POSSIBLE = 1  # a credential if it looks random
    LIKELY = 2  # unless it is a small number or a few letters
    CERTAIN = 3


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = regex.compile(r"[A-Z]{2,}+(?![a-z])|[A-Z]+(?=[A-Z][a-z])|[A-Z]?[a-z]+|[A-Z]")
_PASSWORDS = ("password", "passwd", "passphrase", "passcode", "secret", "apikey", "authkey")
_CREDENTIALS = _set("auth authorization credential cred cookie bearer jwt secretkey accesskey")
_AMBIGUOUS = _set("token key pass pwd pw pat sig signature dsn webhook salt login")
# Before `key`, `pass` or `pat`, these make a credential of it.
_OWNERS = _set(
    "api access secret private auth account app client consumer license master admin root signing "
    "encryption subscription service session ssh user db sql mysql pg postgres redis mongo smtp "
    "mail ftp proxy aws azure gcp github gitlab hf openai anthropic wandb comet neptune mlflow"
)
# Before `token`, these make a unit of text of it.
_TEXT_TOKENS = _set(
    "bos eos eot eod eol pad padding unk unknown sep cls mask special stop start end begin next "
    "prev last first new max min num n per top image img video audio vision blank prefix suffix "
    "placeholder initializer instance class word delimiter decoder think lang by drop"
)
# At the end of a name, these say that its value is only about a credential.
_ABOUT = _set(
    "file path dir folder env var name id type kind mode method url uri endpoint header prompt "
    "length len size count limit budget timeout ttl field column stdin provider backend dim model"
)
_PLACEHOLDER = regex.compile(
    r"(?i:true|false|none|null|yes|no|on|off|auto)|\**|(?:\w{1,9} )?(?:\$?\{[^{}\"':]{0,80}\}|%s)|"
    r"\$[A-Z_]{1,80}|\$\{oc\.env:\w{1,80}\}|<[^<>]{1,30}>|\[[A-Z]{1,9}\]|"
    r"(?:~|\.{0,2})/[\w./-]{1,200}\.\w{2,5}"
)
_SMALL = regex.compile(r"-?[\d.]{1,6}|.{1,3}")
_RUN = regex.compile(r"[A-Za-z0-9+]{16,}|[0-9a-f]{8}-[0-9a-f-]{27}|[\w-]{32,}", regex.ASCII)
_SPOKEN = regex.compile(r"[a-z]{4,}")
_DIGIT = regex.compile(r"\d")


@functools.lru_cache(maxsize=4096)
def secrecy_of(name: str) -> Secrecy:
    """For a flag, a variable or a key, in any spelling: `--hf-token`, `db.password`, `apiKey`."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1].removesuffix("s") in _ABOUT:
        return Secrecy.NONE
    *earlier, last = map(_secrecy_of_word, ["", *words], words)
    # What follows may only say which one it is, as in API_KEY_PROD.
    before = max(earlier, default=Secrecy.NONE)
    return max(last, before if before == Secrecy.CERTAIN else min(before, Secrecy.POSSIBLE))


def _secrecy_of_word(before: str, word: str) -> Secrecy:
    single = word if word.endswith("ss") else word.removesuffix("s")
    if single.endswith(_PASSWORDS):
        return Secrecy.CERTAIN
    if single in ("key", "pass", "pat", "token") and before in _OWNERS and word != "tokens":
        return Secrecy.CERTAIN if before in ("api", "secret") or word == "pass" else Secrecy.LIKELY
    if word.endswith("token"):
        return Secrecy.NONE if (word[:-5] or before) in _TEXT_TOKENS else Secrecy.LIKELY
    if single in _CREDENTIALS or word in ("pwd", "pw") or (word == "pass" and not before):
        return Secrecy.LIKELY
    return Secrecy.POSSIBLE if single in _AMBIGUOUS else Secrecy.NONE


def is_credential(secrecy: Secrecy, value: str) -> bool:
    if not secrecy or _PLACEHOLDER.fullmatch(value):
        return False
    if secrecy == Secrecy.POSSIBLE:
        return any(map(_is_random_run, _RUN.findall(value)))
    return secrecy == Secrecy.CERTAIN or not _SMALL.fullmatch(value)


def _is_random_run(run: str) -> bool:
    if "_" in run or "-" in run:  # as likely a long name
        return len(_DIGIT.findall(run)) >= 3 and not is_spoken(run)
    return bool(_DIGIT.search(run)) or not is_spoken(run)


def is_spoken(text: str) -> bool:
    """Whether it is made of words, as `Wav2Vec2ForSequenceClassification` is."""
    return sum(map(len, _SPOKEN.findall(text))) > 0.4 * len(text)


def mask_for(value: str) -> str:
    return MASK + "\n" * value.count("\n")
