"""The user who called sudo: recordings belong to them, and `run` runs as them."""

import logging
import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tracer.linux.parent import signal_at_parents_death
from tracer.model.errors import TracerError

_log = logging.getLogger(__name__)

_CHECK_COMMAND = "Check the name, or give its full path after `--`."


def caller_ids() -> tuple[int, int] | None:
    """User and group, or None without sudo."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    return (
        (int(uid), int(gid)) if uid.isdecimal() and gid.isdecimal() and not os.geteuid() else None
    )


def _sudo_process() -> Path | None:
    """The nearest sudo above us."""
    pid = os.getppid()
    while pid > 1:
        folder = Path(f"/proc/{pid}")
        if (folder / "comm").read_bytes() in (b"sudo\n", b"sudo-rs\n"):
            return folder
        pid = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def caller_environment() -> dict[str, str]:
    """sudo gives us a scrubbed environment, but its own is still that of its caller."""
    if (ids := caller_ids()) is None:
        return dict(os.environ)
    try:
        if sudo := _sudo_process():
            entries = (
                os.fsdecode(e).partition("=") for e in (sudo / "environ").read_bytes().split(b"\0")
            )
            return {name: value for name, equals, value in entries if name and equals}
    except OSError:
        _log.debug("the environment of sudo cannot be read", exc_info=True)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("SUDO_")
    }
    if account := _account(ids[0]):
        environment.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    return environment


def _account(uid: int) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        _log.debug("user %d has no account", uid, exc_info=True)
        return None


def require_runnable(program: str) -> None:
    if not shutil.which(program, path=caller_environment().get("PATH")):
        raise TracerError(f"Cannot run {program}: there is no such program.", _CHECK_COMMAND)


def start_as_caller(command: Sequence[str], added: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """`added` goes into the caller's environment."""
    uid, gid = caller_ids() or (None, None)
    groups = None
    if uid is not None and gid is not None:
        account = _account(uid)
        groups = os.getgrouplist(account.pw_name, gid) if account else []
    try:
        return subprocess.Popen(
            command,
            env={**caller_environment(), **added},
            user=uid,
            group=gid,
            extra_groups=groups,
            close_fds=False,  # ours are all close-on-exec; the rest are the caller's to hand down
            # Should tracer and supervisor die at once while it is held, it goes on.
            preexec_fn=lambda: signal_at_parents_death(signal.SIGCONT),
        )
    except OSError as error:
        raise TracerError(f"Cannot run {command[0]}: {error.strerror}.", _CHECK_COMMAND) from None
