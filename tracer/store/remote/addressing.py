"""Decides whether a request names its bucket in the host name or in the path."""

import configparser
import os
import re

from tracer.model.errors import TracerError

VARIABLE = "AWS_S3_ADDRESSING_STYLE"
# These refuse a bucket in the path: CoreWeave's two, Alibaba OSS and Tencent COS.
_VIRTUAL_ONLY = (".cwobject.com", ".cwlota.com", ".aliyuncs.com", ".myqcloud.com")


def is_virtual(host: str) -> bool:
    """Whether to ask `BUCKET.host`. By default we do not, since few private stores resolve it."""
    style, source = os.environ.get(VARIABLE, "").strip(), VARIABLE
    if not style:
        path = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config")
        style, source = _configured_style(path), f"addressing_style in {path}"
    if style.lower() not in ("auto", "virtual", "path"):
        raise TracerError(f"{source} is {style!r}.", "Set it to auto, virtual or path.")
    if style.lower() == "auto":
        return f".{host.rstrip('.')}".endswith(_VIRTUAL_ONLY)
    return style.lower() == "virtual"


def _configured_style(path: str) -> str:
    """Read the setting of the AWS command line, which Arrow's client ignores."""
    config = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        config.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        # Without the parser's own words, which quote a line that may hold a key.
        raise TracerError(
            f"{path} is not a valid AWS config file.", f"Correct it, or set {VARIABLE}."
        ) from None
    profile = os.environ.get("AWS_PROFILE") or "default"
    sections = (f"profile {profile}", profile)
    settings = "\n".join(config.get(section, "s3", fallback="") for section in sections)
    found = re.search(r"^addressing_style *= *(\S+)", settings, re.MULTILINE)
    return found[1] if found else "auto"
