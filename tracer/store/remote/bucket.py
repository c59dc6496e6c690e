"""A prefix in an S3-compatible bucket."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.store.remote import addressing

_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]*(?:/[^/\x00-\x1f]+)*)/?")
_CHUNK_BYTES = 8 << 20
_ENDPOINT_HELP = (
    "Set AWS_ENDPOINT_URL, as in https://s3.eu-west-1.amazonaws.com or http://storage:8333."
)
_NEXT_STEPS = {
    "NETWORK_CONNECTION": "Check that the storage is up, and that AWS_ENDPOINT_URL names it.",
    "NO_SUCH_BUCKET": "Check the bucket's name, or create it.",
}
_OTHER_STEP = (
    "Check the bucket's name, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION. "
    f"If the storage wants the bucket in the host name, set {addressing.VARIABLE}=virtual."
)

_log = logging.getLogger(__name__)


class StorageError(TracerError):
    """A request failed, and may work later."""


class Bucket:
    """Lists, reads and writes the objects under a prefix. A listing is untrusted text."""

    def __init__(self, url: str) -> None:
        match = _URL.fullmatch(url)
        if not (match and url.isprintable()) or {".", ".."} & set(match[1].split("/")):
            raise TracerError(f"{url} is not an S3 URL.", "Write it as s3://BUCKET/PREFIX.")
        self._root = match[1]
        self.url = f"s3://{self._root}"
        self.endpoint, self._files = connect()

    def folders(self, key: str) -> list[str]:
        return [name for name, info in self._list(key, False) if info.type == fs.FileType.Directory]

    def sizes(self, key: str) -> dict[str, int]:
        """Of every object below `key`, by the rest of its name."""
        return {name: info.size for name, info in self._list(key, True) if info.is_file}

    @contextlib.contextmanager
    def open(self, key: str) -> Iterator[pa.NativeFile]:
        with self._explained("read", key), self._files.open_input_file(self._path(key)) as file:
            yield file

    def chunks(self, key: str, max_bytes: int) -> Iterator[bytes]:
        with self.open(key) as file:
            size = min(max_bytes, file.size())
            for offset in range(0, size, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, size - offset))

    def put(self, key: str, content: bytes) -> None:
        with self._explained("write", key):
            with self._files.open_output_stream(self._path(key), compression=None) as file:
                file.write(content)
            if self._files.get_file_info(self._path(key)).size != len(content):
                raise OSError("it did not arrive whole")

    def _list(self, key: str, recursive: bool) -> list[tuple[str, fs.FileInfo]]:
        folder = self._path(key)
        with self._explained("list", key):
            selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
            found = self._files.get_file_info(selector)
        named = []
        for info in found:
            with ignoring(_log, UnicodeDecodeError):
                named.append((info.path.removeprefix(f"{folder}/"), info))
        return named

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}" if key else self._root

    @contextlib.contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            reason = str(error).rpartition("AWS Error ")[2].strip().rstrip(".")[:300]
            step = next((s for code, s in _NEXT_STEPS.items() if code in reason), _OTHER_STEP)
            cause = f"Cannot {verb} s3://{self._path(key)} at {self.endpoint}: {reason}."
            raise StorageError(cause, step) from error


def connect() -> tuple[str, Any]:
    """The endpoint and a client. It contacts only what the environment names."""
    environment = os.environ
    endpoint = environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
    if not endpoint:
        raise TracerError("No S3 endpoint is set.", _ENDPOINT_HELP)
    try:
        parts = urlsplit(endpoint)
        _ = parts.port
    except ValueError:
        parts = urlsplit("")
    is_bare = "@" not in parts.netloc and not parts.path.strip("/")
    if not (parts.scheme in ("http", "https") and parts.hostname and is_bare):
        raise TracerError(
            "The S3 endpoint is not of the form SCHEME://HOST[:PORT].", _ENDPOINT_HELP
        )
    # Left to itself, the SDK asks the cloud's metadata address for a region and credentials.
    environment.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    options: dict[str, Any] = {
        "scheme": parts.scheme,
        "endpoint_override": parts.netloc,
        "force_virtual_addressing": addressing.is_virtual(parts.hostname),
        "region": environment.get("AWS_REGION")
        or environment.get("AWS_DEFAULT_REGION", "us-east-1"),
        "tls_ca_file_path": environment.get("AWS_CA_BUNDLE") or None,
        "connect_timeout": 5,
        "request_timeout": 30,
        "background_writes": False,
        "allow_delayed_open": True,  # one PUT, so a killed uploader leaves no parts behind
    }
    return f"{parts.scheme}://{parts.netloc}", fs.S3FileSystem(**options)
