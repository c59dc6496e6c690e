"""Where and how to send OTLP, from options and OpenTelemetry's usual variables."""

import os
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from tracer.model.errors import TracerError
from tracer.model.text import valid

_PREFIX = "OTEL_EXPORTER_OTLP_"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True)
class Endpoint:
    """A collector's address, and how to talk to it."""

    url: SplitResult
    headers: dict[str, str]
    timeout_s: float
    gzip: bool
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        """Without the query, which may hold a key."""
        return f"{self.url.scheme}://{self.url.netloc}{self.url.path}"


def find_endpoint(given: str | None, headers: Sequence[str]) -> Endpoint | None:
    """None if neither `given` nor the environment names one."""
    if given:
        url = _parse_url(given)
        url = url._replace(path="/v1/traces") if url.path in ("", "/") else url
    elif exact := os.environ.get(f"{_PREFIX}TRACES_ENDPOINT"):
        url = _parse_url(exact)
    elif base := os.environ.get(f"{_PREFIX}ENDPOINT"):
        url = _parse_url(base)
        url = url._replace(path=url.path.removesuffix("/") + "/v1/traces")
    else:
        return None
    if not given:
        _choice("PROTOCOL", "http/protobuf")
    return Endpoint(
        url,
        _headers(headers),
        _timeout_s(),
        gzip=_choice("COMPRESSION", "gzip", "none") == "gzip",
        tls=_tls() if url.scheme == "https" else None,
    )


def resource_attributes() -> dict[str, str]:
    attributes = dict(_pairs(os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""), "resource attribute"))
    if service := os.environ.get("OTEL_SERVICE_NAME"):
        attributes["service.name"] = valid(service)
    return attributes


def _setting(name: str) -> str:
    return os.environ.get(f"{_PREFIX}TRACES_{name}") or os.environ.get(_PREFIX + name, "")


def _choice(name: str, *allowed: str) -> str:
    value = _setting(name).strip().lower() or allowed[0]
    if value not in allowed:
        raise TracerError(
            f"The OTLP {name.lower()} {value} is not supported.",
            f"Set {_PREFIX}TRACES_{name} to {' or '.join(allowed)}.",
        )
    return value


def _parse_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna")
        if url.scheme in ("http", "https") and host and url.port != 0:
            if url.username is not None:
                raise TracerError(
                    "The endpoint has a user name in it.", "Give an Authorization header instead."
                )
            if re.fullmatch("[!-~]+", text):
                return url
    except ValueError:
        pass
    raise TracerError("The endpoint is not an HTTP URL.", "Give one such as http://localhost:4318.")


def _pairs(text: str, noun: str) -> list[tuple[str, str]]:
    items = [valid(item).partition("=") for item in text.split(",") if item.strip()]
    if not all(name.strip() and equals for name, equals, _ in items):
        raise TracerError(
            f"An OpenTelemetry {noun} in the environment is not NAME=VALUE.",
            "Separate them with commas, and write a comma in a value as %2C.",
        )
    return [(name.strip(), unquote(value.strip())) for name, _, value in items]


def _headers(given: Sequence[str]) -> dict[str, str]:
    items = [item.partition("=") for item in given]
    pairs = [*_pairs(_setting("HEADERS"), "header"), *((n, v.strip()) for n, _, v in items)]
    is_valid = all(_HEADER_NAME.fullmatch(n) and _HEADER_VALUE.fullmatch(v) for n, v in pairs)
    if not is_valid or not all(equals for _, equals, _ in items):
        # Which one is not said, since it may be a secret.
        raise TracerError("A header is malformed.", "Give NAME=VALUE, in ASCII and on one line.")
    return {name.lower(): value for name, value in pairs}


def _timeout_s() -> float:
    text = _setting("TIMEOUT").strip() or "10000"
    if not re.fullmatch("[0-9]{1,10}", text):
        raise TracerError(
            f"The OTLP timeout {text} is not a whole number.",
            f"Give {_PREFIX}TIMEOUT in milliseconds.",
        )
    return int(text) / 1000 or 86_400  # zero means no limit


def _tls() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=_setting("CERTIFICATE") or None)
        if certificate := _setting("CLIENT_CERTIFICATE"):
            context.load_cert_chain(certificate, _setting("CLIENT_KEY") or None)
    except OSError as error:
        raise TracerError(
            f"Cannot load the certificates for OTLP: {error.strerror}.",
            f"{_PREFIX}CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY must name PEM files.",
        ) from error
    return context
