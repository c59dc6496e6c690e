"""A server's security settings. The capture process imports this, so it loads no web framework."""

import functools
import ipaddress
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tracer.model.errors import TracerError

if TYPE_CHECKING:
    import ssl

TOKEN_VARIABLE = "TRACER_TOKEN"
TOKEN_FILE_VARIABLE = "TRACER_TOKEN_FILE"
METRICS_TOKEN_FILE_VARIABLE = "TRACER_METRICS_TOKEN_FILE"

_LONGEST_TOKEN = 4096
_HOST_PATTERN = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*", re.IGNORECASE | re.ASCII)
_TLS_HELP = "Give a PEM certificate chain and its private key, without a passphrase."


@dataclass(frozen=True)
class Limits:
    """How much one client may ask of a server."""

    head_bytes: int = 16 << 10  # the request line and the headers
    body_bytes: int = 64 << 10
    connections: int = 256  # on each listener
    connections_per_client: int = 128  # from one address
    request_seconds: float = 10  # to send a whole request
    stall_seconds: float = 30  # without reading any of an answer


@dataclass(frozen=True)
class Access:
    """Who may use a server, under which names, and whether over TLS."""

    token: str = field(repr=False)
    token_is_generated: bool = False
    allowed_hosts: tuple[str, ...] = ()  # names, `*.example.com` or `*`
    private_metrics: bool = False
    tls_certificate: Path | None = None
    tls_key: Path | None = None  # None if it is in the certificate's file
    limits: Limits = Limits()
    metrics_token: str | None = field(default=None, repr=False)  # opens /metrics and nothing else

    def __post_init__(self) -> None:
        for token in (self.token, self.metrics_token or self.token):
            if not (0 < len(token) <= _LONGEST_TOKEN and token.isascii() and token.isprintable()):
                raise TracerError(
                    "The token is empty, or is text that an HTTP header cannot carry.",
                    f"Use one line of up to {_LONGEST_TOKEN} printable ASCII characters.",
                )
        for name in self.allowed_hosts:
            if not (_HOST_PATTERN.fullmatch(name) or _address(name)):
                raise TracerError(
                    f"The allowed host {name!r} is not a host name.",
                    "Give it without a scheme or a port, as in node7.example.com or *.example.com.",
                )
        if self.tls_key and not self.tls_certificate:
            raise TracerError("There is a TLS key but no certificate.", _TLS_HELP)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Access":
        def path(name: str) -> Path | None:
            return Path(environment[name]) if environment.get(name) else None

        token_file, metrics_file = path(TOKEN_FILE_VARIABLE), path(METRICS_TOKEN_FILE_VARIABLE)
        token = environment.get(TOKEN_VARIABLE, "").strip()
        token = token or (read_token(token_file) if token_file else "")
        private = environment.get("TRACER_PRIVATE_METRICS", "").lower()
        return cls(
            token=token or secrets.token_urlsafe(24),
            token_is_generated=not token,
            allowed_hosts=tuple(
                environment.get("TRACER_ALLOWED_HOSTS", "").replace(",", " ").split()
            ),
            private_metrics=private not in ("", "0", "false", "no", "off"),
            tls_certificate=path("TRACER_TLS_CERT"),
            tls_key=path("TRACER_TLS_KEY"),
            metrics_token=read_token(metrics_file) if metrics_file else None,
        )

    @functools.cached_property
    def tls(self) -> "ssl.SSLContext | None":
        """Loaded once, so it can be done before privilege is given up."""
        if self.tls_certificate is None:
            return None
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # An empty password, or OpenSSL would ask for one on the terminal.
            context.load_cert_chain(self.tls_certificate, self.tls_key, password="")
        except OSError as error:
            files = " and ".join(str(p) for p in (self.tls_certificate, self.tls_key) if p)
            is_content = isinstance(error, ssl.SSLError)
            reason = "not a certificate with its key" if is_content else error.strerror
            raise TracerError(f"Cannot use {files} for TLS: {reason}.", _TLS_HELP) from error
        return context

    def require_fit_for(self, address: str) -> None:
        """Raises unless a server with these settings can listen there."""
        if self.token_is_generated and not is_loopback(address):
            raise TracerError(
                f"Other machines can reach {address}, so listening there needs a configured token.",
                f"Set {TOKEN_VARIABLE} or {TOKEN_FILE_VARIABLE}, or listen on 127.0.0.1 and "
                "forward the port with `ssh -L`.",
            )
        _ = self.tls

    def answers_to(self, host: str, loopback: bool) -> bool:
        """A web page can point its own name at our address, but its requests bear that name."""
        host = host.lower().removesuffix(".")
        if is_loopback(host):
            return True
        if not loopback and (_address(host) or host == os.uname().nodename.lower()):
            return True
        return any(
            host.endswith(name[1:]) if name.startswith("*") else host == name
            for name in map(str.lower, self.allowed_hosts)
        )


def read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            token = file.read(2 * _LONGEST_TOKEN).decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise TracerError(
            f"Cannot read the token file {path}: {error.strerror}.", "Check its name and owner."
        ) from error
    if not token:
        raise TracerError(
            f"The token file {path} is empty.", "Fill it, as with `openssl rand -hex 24`."
        )
    return token


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
