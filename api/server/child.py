"""The process behind `BackgroundServer`. Arguments: the listener's descriptor, the recording."""

import os
import select
import socket
import sys
import threading
from pathlib import Path

from tracer.api.server.access import Access
from tracer.api.server.confine import User, confine
from tracer.model.errors import TracerError
from tracer.model.log import inherit_debug
from tracer.model.text import printable


def main() -> None:
    inherit_debug()
    listener, recording = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    try:
        access = Access.from_environment()
        access.require_fit_for(listener.getsockname()[0])
        confine(_sudo_caller(), [recording])
    except TracerError as error:
        sys.exit(f"warning: there is no timeline. {printable(str(error))}")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Many attaches are never looked at. Until the first client, cost them no memory or CPU.
    clients = select.poll()
    clients.register(listener, select.POLLIN)
    clients.poll()

    from tracer.api.server.runner import create_server

    create_server([recording], listener, access).run()


def _sudo_caller() -> User | None:
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    return (int(uid), int(gid)) if uid.isdecimal() and gid.isdecimal() else None


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
