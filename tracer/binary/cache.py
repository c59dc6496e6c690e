"""A private disk cache for facts about files. It is never needed: any fault is a miss."""

import hashlib
import logging
import os
import stat
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from tracer import __version__
from tracer.linux.atomic import PARTIAL_SUFFIX, atomic_write
from tracer.model.log import ignoring

_log = logging.getLogger(__name__)

MAX_BYTES = 256 << 20
MAX_ENTRIES = 2048
_SUFFIX = ".entry"
_CHECKSUM_SIZE = 4


def cached(key: str, compute: Callable[[], bytes]) -> bytes:
    """What `compute` returned for `key` in this or an earlier run of the same code."""
    name = hashlib.sha256(_salt() + key.encode("utf-8", "surrogatepass")).hexdigest() + _SUFFIX
    folder = _open_folder()
    if folder is None:
        return compute()
    try:
        value = _load(folder, name)
        if value is None:
            value = compute()
            with ignoring(_log, OSError):
                _store(folder, name, value)
        return value
    finally:
        os.close(folder)


@cache
def _salt() -> bytes:
    digest = hashlib.sha256(__version__.encode())
    package = Path(__file__).parents[1]
    for name in ("arch", "binary", "probes"):  # whose code computes the entries
        for source in sorted((package / name).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def _open_folder() -> int | None:
    """Entries say where breakpoints go, so nobody else may be able to write them."""
    path = os.environ.get("TRACER_CACHE_DIR") or (
        "/var/cache/tracer" if os.geteuid() == 0 else os.path.expanduser("~/.cache/tracer")
    )
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        _log.debug("no cache in %s", path, exc_info=True)
        return None
    if _only_we_can_write(os.fstat(folder)):
        return folder
    _log.debug("no cache in %s, since others may write there", path)
    os.close(folder)
    return None


def _only_we_can_write(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_SIZE, "little")


def _load(folder: int, name: str) -> bytes | None:
    try:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return None
    try:
        status = os.fstat(fd)
        if not _only_we_can_write(status) or not _CHECKSUM_SIZE <= status.st_size <= MAX_BYTES:
            return None
        value = os.pread(fd, status.st_size - _CHECKSUM_SIZE, _CHECKSUM_SIZE)
        if os.pread(fd, _CHECKSUM_SIZE, 0) != _checksum(name, value):
            return None
        with suppress(OSError):
            os.utime(fd)  # Eviction goes by last use.
        return value
    except OSError:
        _log.debug("cannot read the cache entry %s", name, exc_info=True)
        return None
    finally:
        os.close(fd)


def _store(folder: int, name: str, value: bytes) -> None:
    if len(value) > MAX_BYTES // 4:
        return
    # Looking at every entry costs more than most take to compute. So of the small ones, only one
    # in 16 does it: those whose hash begins with 0.
    if len(value) > MAX_BYTES // 256 or name.startswith("0"):
        _evict(folder, needed=_CHECKSUM_SIZE + len(value))
    with atomic_write(name, dir_fd=folder) as file:
        file.write(_checksum(name, value))
        file.write(value)


def _evict(folder: int, needed: int) -> None:
    entries = []
    for name in os.listdir(folder):
        if name.endswith((_SUFFIX, PARTIAL_SUFFIX)):  # a killed process may have left one
            with suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                entries.append((status.st_mtime_ns, status.st_size, name))
    total = needed
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True), start=2):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
