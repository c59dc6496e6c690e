"""Gives up privilege for good, before the first request is read."""

import contextlib
import errno
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import tracer
from tracer.linux import capabilities, landlock, mounts
from tracer.model.errors import TracerError
from tracer.model.log import ignoring

User = tuple[int, int]

_NOBODY = (65534, 65534)
_CAP_DAC_READ_SEARCH, _CAP_SETUID = 1 << 2, 1 << 7
# What the loader, Python, Arrow and DuckDB look at.
_SYSTEM = (
    *("/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache", "/etc/localtime"),
    *("/proc", "/sys/devices/system", "/sys/fs/cgroup", "/dev/urandom"),
)

_log = logging.getLogger(__name__)


def confine(user: User | None, readable: Sequence[Path], writable: Sequence[Path] = ()) -> None:
    """Afterwards the process has its own code and these paths. Call it before any thread starts.

    Root becomes `user`. Without one it becomes nobody, but still opens files as their owner,
    root, since that is who owns the recordings.
    """
    if len(os.listdir("/proc/self/task")) > 1:
        raise RuntimeError("other threads would keep their privilege")
    sys.dont_write_bytecode = True
    os.chdir("/")
    needed = [*_code_folders(), *readable, *writable]
    try:
        capabilities.shrink_bounding_set()
        kept = 0
        if os.geteuid() == 0 and user and user[0] != 0:
            kept = _become(user, needed)
        elif os.geteuid() == 0:
            _become_nobody_with_roots_files()
        capabilities.set_capabilities(kept)
        capabilities.forbid_new_privileges()
        landlock.restrict([*map(Path, _SYSTEM), *needed], [Path(os.devnull), *writable])
    except OSError as error:
        raise TracerError(
            f"The HTTP server cannot give up its privilege: {error.strerror}.",
            "Use `--listen off`, and `tracer serve` as an ordinary user.",
        ) from error


def _become(user: User, needed: list[Path]) -> int:
    """Returns the capabilities without which `user` could not read what is needed."""
    os.setgroups([])
    with acting_as(user):
        closed = {folder for path in needed if (folder := _closed_ancestor(path))}
    if closed:
        with ignoring(_log, OSError):  # as in a container without CAP_SYS_ADMIN
            _show_only(needed, closed)
    with acting_as(user):
        can_read = all(os.access(path, os.R_OK, effective_ids=True) for path in needed)
    _switch(user)
    return 0 if can_read else _CAP_DAC_READ_SEARCH


def _become_nobody_with_roots_files() -> None:
    try:
        os.setgroups([])
        _switch(_NOBODY)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.EINVAL):  # a container with no other user
            return
        raise
    capabilities.set_capabilities(_CAP_SETUID)
    capabilities.set_file_user(0)


def _switch(user: User) -> None:
    uid, gid = user
    capabilities.keep_capabilities_across_setuid()
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


@contextlib.contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Let root use files as `user` for a while."""
    os.setegid(user[1])
    os.seteuid(user[0])
    try:
        yield
    finally:
        os.seteuid(0)


def _code_folders() -> list[Path]:
    package = os.path.dirname(tracer.__file__)
    folders = [sys.prefix, sys.base_prefix, *filter(None, sys.path), package, f"{package}/api"]
    both = {form(folder) for folder in folders for form in (os.path.abspath, os.path.realpath)}
    return [Path(folder) for folder in both if os.path.isdir(folder)]


def _closed_ancestor(path: Path) -> Path | None:
    closed = (p for p in reversed(path.parents) if not os.access(p, os.X_OK, effective_ids=True))
    return next(closed, None)


def _show_only(needed: list[Path], closed: set[Path]) -> None:
    """In our own view of the mounts, replace folders such as /root with what we need of them."""
    mounts.enter_own_namespace()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.umask, os.umask(0o022))
        held = {p: os.open(p, os.O_PATH) for p in needed if closed.intersection(p.parents)}
        for descriptor in held.values():
            cleanup.callback(os.close, descriptor)
        for folder in closed:
            mounts.mount("tmpfs", folder, b"mode=755")
        for path, descriptor in sorted(held.items()):
            if not path.exists():
                path.mkdir(parents=True)
                mounts.bind(f"/proc/self/fd/{descriptor}", path)
