"""What the capture process keeps of root, and who runs the HTTP server."""

import os
import pwd
import re
from pathlib import Path

from tracer.linux import capabilities
from tracer.model.errors import TracerError

# docs/reference/daemon.md says what each is for.
CAPABILITIES = {
    "DAC_READ_SEARCH": 2,
    "SETGID": 6,
    "SETUID": 7,
    "NET_ADMIN": 12,
    "SYS_PTRACE": 19,
    "SYS_ADMIN": 21,
    "SYS_NICE": 23,
}
_OPTIONAL = ("NET_ADMIN", "SYS_NICE")
_NOBODY = (65534, 65534)


def server_user(name: str | None) -> tuple[int, int]:
    if name and (numbers := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", name)):
        ids = int(numbers[1]), int(numbers[2])
    else:
        try:
            account = pwd.getpwnam(name or "tracer")
        except KeyError:
            if name is None:
                return _NOBODY
            raise TracerError(
                f"There is no user {name}, whom http.user names.",
                f"Make one: sudo useradd --system {name}",
            ) from None
        ids = account.pw_uid, account.pw_gid
    if 0 in ids:
        raise TracerError("http.user is root, or in root's group.", "Name an unprivileged user.")
    return ids


def keep_only_what_is_needed(reading_group: int) -> None:
    """Call it before any thread starts. Children can never have more, whatever they run."""
    held = int(re.findall(r"CapPrm:\s*(\w+)", Path("/proc/self/status").read_text())[0], 16)
    missing = [n for n, bit in CAPABILITIES.items() if not held >> bit & 1 and n not in _OPTIONAL]
    if missing:
        raise TracerError(
            f"The daemon lacks {', '.join(f'CAP_{name}' for name in missing)}.",
            "Run it as root, with the capabilities that docs/reference/daemon.md lists.",
        )
    os.setgroups([reading_group])  # with which files can be given to it without CAP_CHOWN
    capabilities.shrink_bounding_set(CAPABILITIES.values())
    try:
        capabilities.set_capabilities(held & sum(1 << bit for bit in CAPABILITIES.values()))
        capabilities.forbid_new_privileges()
    except OSError as error:
        raise TracerError(f"Cannot give up privilege: {error.strerror}.") from error
