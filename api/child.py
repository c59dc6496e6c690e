"""The process behind `BackgroundServer`. Arguments: the listener's descriptor, the recording."""

import os
import select
import socket
import sys
import threading
from pathlib import Path

from tracer.api.launch import TOKEN_VARIABLE


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Many attaches are never looked at. Until the first client, cost them no memory or CPU.
    clients = select.poll()
    clients.register(listener, select.POLLIN)
    clients.poll()

    from tracer.api.server import serve

    serve([Path(sys.argv[2])], listener, os.environ[TOKEN_VARIABLE])


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
