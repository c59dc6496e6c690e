"""The process behind `BackgroundServer`. Arguments: the listener's descriptor, the recording."""

import dataclasses
import os
import select
import socket
import sys
import threading
from pathlib import Path

from tracer.api.server.access import Access
from tracer.api.server.confine import User, confine
from tracer.api.server.ending import Ending
from tracer.api.server.spill import empty_spill_folder, make_spill_folder
from tracer.model.errors import TracerError
from tracer.model.log import inherit_debug
from tracer.model.text import printable


def main() -> None:
    inherit_debug()
    listener, recording = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    try:
        access = Access.from_environment()
        access.require_fit_for(listener.getsockname()[0])
        user = _sudo_caller()
        confine(user, [recording], make_spill_folder(user))
    except TracerError as error:
        sys.exit(f"warning: there is no timeline. {printable(str(error))}")
    ending = Ending()
    threading.Thread(target=_obey_parent, args=[ending], daemon=True).start()
    # Many attaches are never looked at. Until the first client, cost them no memory or CPU.
    clients = select.poll()
    clients.register(listener, select.POLLIN)
    clients.poll()

    from tracer.api.app import Service
    from tracer.api.server.runner import create_server

    service = dataclasses.replace(Service.of([recording]), ending=ending)
    create_server(service, listener, access).run()


def _sudo_caller() -> User | None:
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    return (int(uid), int(gid)) if uid.isdecimal() and gid.isdecimal() else None


def _obey_parent(ending: Ending) -> None:
    """A byte from the parent says that the recording is closed, and no more that it is gone."""
    while os.read(sys.stdin.fileno(), 1):
        threading.Thread(target=_exit_after_pages, args=[ending], daemon=True).start()
    empty_spill_folder()
    os._exit(0)


def _exit_after_pages(ending: Ending) -> None:
    ending.announce_and_wait()
    os._exit(0)


if __name__ == "__main__":
    main()
