"""The process behind `Web`. It gives up its privilege before it reads a request."""

import json
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from tracer.api.server.access import Access
from tracer.api.server.confine import confine
from tracer.api.server.spill import empty_spill_folder, make_spill_folder
from tracer.daemon.layout import KEPT, RECORDINGS, folders_by_id
from tracer.daemon.protocol import Client
from tracer.linux.heap import release_heap
from tracer.model.errors import TracerError
from tracer.model.log import inherit_debug
from tracer.model.text import printable
from tracer.store import memory_limits
from tracer.store.manifest_file import MANIFEST_NAME

_TIDYING_S = 1


def _readable(state: Path, *shelves: str) -> dict[int, Path]:
    folders = sorted(folders_by_id(state, shelves).items())
    return {number: path for number, path in folders if os.path.exists(path / MANIFEST_NAME)}


class _OfThisRun:
    """The recordings that the metrics count: no snapshot, and none of an earlier daemon."""

    def __init__(self, state: Path, first_id: int) -> None:
        self._state = state
        self._first_id = first_id

    def __iter__(self) -> Iterator[Path]:
        folders = _readable(self._state, RECORDINGS)
        return (path for number, path in folders.items() if number >= self._first_id)


def main() -> None:
    inherit_debug()
    orders = json.loads(sys.argv[1])
    listener, link = (socket.socket(fileno=fd) for fd in orders["fds"])
    state = Path(orders["state"]).resolve()
    try:
        access = Access.from_environment()
        access.require_fit_for(listener.getsockname()[0])
        user = tuple(orders["user"])
        confine(user, [state / RECORDINGS, state / KEPT], make_spill_folder(user))
    except TracerError as error:
        sys.exit(f"error: {printable(str(error))}")
    threading.Thread(target=_tidy_until_parent_ends, daemon=True).start()
    memory_limits.skip_optional_imports()
    # A page on a daemon mostly follows the last few seconds.
    memory_limits.cache_share, memory_limits.query_mb, memory_limits.query_threads = 1 / 8, 48, 1

    from fastapi import Request

    from tracer.api.app import Service
    from tracer.api.metrics.exporter import Metrics
    from tracer.api.routes.targets import create_targets_router
    from tracer.api.server.runner import create_server

    def visible(_: Request) -> dict[int, Path]:
        return _readable(state, RECORDINGS, KEPT)

    metrics = Metrics(_OfThisRun(state, orders["first_id"]))
    if orders["is_restart"]:
        metrics.skip_the_past()
    service = Service(
        visible=visible,
        metrics=metrics.render,
        routers=[create_targets_router(Client(link).exchange)],
    )
    create_server(service, listener, access).run()


def _tidy_until_parent_ends() -> None:
    while not select.select([sys.stdin], [], [], _TIDYING_S)[0]:
        release_heap()
    empty_spill_folder()
    os._exit(0)


if __name__ == "__main__":
    main()
