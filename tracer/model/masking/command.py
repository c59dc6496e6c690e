"""Masks credentials in the arguments of a process."""

from collections.abc import Sequence

import regex  # `re` has no possessive repeats before Python 3.11

from tracer.model.masking.code import mask_code
from tracer.model.masking.names import MASK, Secrecy, is_credential, secrecy_of
from tracer.model.masking.text import NEXT_PAIR, mask_text, secrecy_after_flag

_PAIR = regex.compile(
    rf"([-+~]{{0,2}}[\w./@-]{{1,100}}=)((?:(?!{NEXT_PAIR}).)*+)(.*)", regex.DOTALL
)
_NAME = regex.compile(r"[\w.-]{1,100}")
_INLINE_CODE = regex.compile(r"-[A-Za-z]{0,9}c")
_PYTHON = regex.compile(r"(?:^|/)i?(?:python|pypy)[\w.]{0,9}$")
# Programs whose short flag takes a password.
_SHORT_FLAGS = {"sshpass": "-p", "mysql": "-p", "login": "-p", "redis-cli": "-a"}


def mask_command(words: Sequence[str]) -> list[str]:
    """The same words, with `***` in place of each credential."""
    masked, runs_python, password_flag = [], False, None
    for before, word in zip(["", *words], words, strict=False):
        if _INLINE_CODE.fullmatch(before) and (runs_python or " " in word):
            masked.append(mask_code(word) if runs_python else mask_text(word))
        elif before == password_flag or is_credential(_secrecy_after(before, word), word):
            masked.append(MASK)
        elif password_flag and word.startswith(password_flag) and word != password_flag:
            masked.append(password_flag + MASK)
        elif before in ("-u", "--user"):
            masked.append(mask_text(f"-u {word}")[3:])
        else:
            masked.append(_mask_word(word))
        # After the script's name, `-c` is the script's own.
        is_option = word.startswith("-") or before in ("-X", "-W")
        runs_python = (runs_python and is_option) or bool(_PYTHON.search(word[-20:]))
        password_flag = _SHORT_FLAGS.get(word.rpartition("/")[2], password_flag)
    return masked


def _secrecy_after(before: str, word: str) -> Secrecy:
    if not _NAME.fullmatch(before):
        return Secrecy.NONE
    secrecy = secrecy_after_flag(before, word)
    # Overrides may come as `--opts WANDB.API_KEY value`, but a lone word is rather a subcommand.
    is_name = before.startswith("-") or (
        ("_" in before or "." in before) and not before.endswith(".py")
    )
    return secrecy if is_name else min(secrecy, Secrecy.POSSIBLE)


def _mask_word(word: str) -> str:
    """The value of `name=value` reaches to the end of the word, spaces and quotes included."""
    if (pair := _PAIR.fullmatch(word)) and is_credential(secrecy_of(pair[1]), pair[2]):
        return pair[1] + MASK + mask_text(pair[3])
    return mask_text(word)
