"""What may be asked of the daemon, and by whom."""

import contextlib
import dataclasses
import logging
import math
import os
import re
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from tracer.api.routes.targets_model import Declined
from tracer.daemon import reasons
from tracer.daemon.admission import Guarded, TargetAccessPolicy
from tracer.daemon.archive import Item
from tracer.daemon.control import Request
from tracer.daemon.matching import lineage
from tracer.daemon.protocol import MAX_DESCRIPTORS
from tracer.daemon.rights import Peer, credentials_of, pid_of
from tracer.daemon.target import Target
from tracer.daemon.targets import Targets
from tracer.daemon.validation import BadValue, Table, validate
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.options import TraceOptions
from tracer.model.syntax import Budget, Count, Duration, Pids, Size, Text
from tracer.store.manifest_file import MANIFEST_NAME
from tracer.store.segments import WRITE_ORDER

_log = logging.getLogger(__name__)

_FILE = re.compile(rf"(?:{'|'.join(WRITE_ORDER)})/[0-9-]+\.parquet|{re.escape(MANIFEST_NAME)}")


@dataclass(frozen=True)
class _Nothing(Table):
    pass


@dataclass(frozen=True, kw_only=True)
class _Attach(TraceOptions):
    pids: Pids = ()  # or pidfds
    duration: Duration | None = None
    max_disk: Size | None = None
    # It ends with the connection. And if the process is traced already, that target will do.
    attended: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.pids) > MAX_DESCRIPTORS:
            raise BadValue(("pids",), f"a target begins with at most {MAX_DESCRIPTORS} processes.")


@dataclass(frozen=True)
class _One(Table):
    id: Count


@dataclass(frozen=True)
class _Budget(_One):
    budget: Budget


@dataclass(frozen=True)
class _Keep(_One):
    reason: Text = "It was asked for."


@dataclass(frozen=True)
class _Open(_One):
    names: Annotated[tuple[Text, ...], Field(max_length=MAX_DESCRIPTORS)]


class RequestHandler:
    """Meets one request. Root and the HTTP server have no `user`, and may see everything."""

    def __init__(self, targets: Targets, request: Request, login_url: str | None) -> None:
        peer = request.connection.peer
        self._user: Peer | None = peer if peer and not peer.is_admin else None
        self._is_http = peer is None
        self._targets = targets
        self._config = targets.config
        self._request = request
        self._login_url = login_url

    def answer(self) -> None:
        try:
            self._request.answer.set_result(self._result())
        except TracerError as error:
            self._request.answer.set_exception(error)
        except Exception as error:
            traceback.print_exc()
            self._request.answer.set_exception(TracerError(reasons.failure(error).text))

    def _result(self) -> Any:
        reading: dict[str, tuple[Any, Callable[[Any], Any]]] = {
            "list": (_Nothing, self._list),
            "show": (_One, lambda asked: self._entry(self._item(asked))),
        }
        changing: dict[str, tuple[Any, Callable[[Any], Any]]] = {
            "attach": (_Attach, self._attach),
            "budget": (_Budget, self._change_budget),
            "detach": (_One, self._detach),
            "keep": (_Keep, self._keep),
            "remove": (_One, self._remove),
        }
        local: dict[str, tuple[Any, Callable[[Any], Any]]] = {
            "progress": (_One, self._progress),
            "settle": (_One, self._settle),
            "files": (_One, lambda asked: self._item(asked).files()),
            "open": (_Open, self._open),
            "url": (_Nothing, self._url),
        }
        offered = reading | changing | ({} if self._is_http else local)
        message = self._request.message
        operation = message.pop("op", None) if isinstance(message, dict) else None
        if not isinstance(operation, str) or operation not in offered:
            raise Declined("invalid", f"A request needs an `op` out of: {', '.join(offered)}.")
        if self._user and not self._config.users.allow:
            raise Declined("denied", "This daemon takes requests from root only.", "Use sudo.")
        if self._is_http and operation in changing and not self._config.http.control:
            raise Declined("denied", "The daemon's config has `control = false`.")
        kind, meet = offered[operation]
        try:
            asked = validate(kind, message)
        except BadValue as error:
            raise Declined("invalid", str(error)) from None
        return meet(asked)

    def _list(self, _: _Nothing) -> list[Any]:
        items = self._targets.archive.items.values()
        return [self._entry(item) for item in items if self._may_read(item)]

    def _progress(self, asked: _One) -> dict[str, Any]:
        """What `tracer attach` shows of a target."""
        entry, target = self._entry(self._item(asked)), self._targets.live.get(asked.id)
        is_tracing = target and target.session.tracees.by_pid
        return {
            "entry": entry,
            "description": target.session.description if target and is_tracing else None,
            "is_ours": bool(target and target.connection is self._request.connection),
            "notes": [note.as_json() for note in target.told] if target else [],
        }

    def _attach(self, asked: _Attach) -> Any:
        policy = TargetAccessPolicy(self._user, self._targets.yama)
        with contextlib.ExitStack() as unless_started:
            processes = [unless_started.enter_context(p) for p in self._processes(asked, policy)]
            if holder := next(
                filter(None, (self._targets.holding(p.pid) for p in processes)), None
            ):
                return self._join(holder, processes, asked)
            self._check_budget(asked.budget_percent)
            self._check_number_of_targets()
            target = self._targets.create(processes, asked, policy, self._user)
            target.max_disk = asked.max_disk
            target.connection = self._request.connection if asked.attended else None
            self._targets.start(target, processes)
            unless_started.pop_all()
        self._request.connection.attends |= asked.attended
        target.until_s = asked.duration and time.monotonic() + asked.duration
        return self._entry(target.item)

    def _processes(self, asked: _Attach, policy: TargetAccessPolicy) -> Iterator[Guarded]:
        pidfds = {pid_of(fd): fd for fd in self._request.fds}
        if asked.pids and self._user and not self._user.shares_our_pids:
            raise Declined("invalid", "From another pid namespace, send pidfds, not numbers.")
        if not pidfds and not asked.pids:
            raise Declined("invalid", "Name a process.")
        for pid in dict.fromkeys([*pidfds, *asked.pids]):
            if pid is None:
                raise TracerError("The process has exited, or the daemon cannot see it.")
            yield (process := policy.open(pid))
            if pid in pidfds and pid_of(pidfds[pid]) != pid:
                raise TracerError(f"Process {pid} has exited.")
            self._check_descent(process)

    def _check_descent(self, process: Guarded) -> None:
        line = [pid for pid, _ in lineage(process.pid)]
        if os.getpid() in line:
            raise TracerError("The daemon cannot trace itself.", "Give the pid of another process.")
        if self._user and (found := credentials_of(process)):
            obstacle = self._user.obstacle(found, self._targets.yama, self._user.pid in line)
            if obstacle:
                cause = f"You may not trace process {process.pid}: {obstacle}."
                raise Declined("denied", cause, "Use sudo.")

    def _join(self, holder: Target, processes: list[Guarded], asked: _Attach) -> Any:
        """A process has one set of probes in a daemon, so it is in one target at most."""
        number = holder.item.entry.id
        if not self._may_read(holder.item):
            raise Declined(
                "denied",
                "It is traced already, in a target that has processes which you may not see.",
                "Use sudo, or ask root to detach that target.",
            )
        if not asked.attended or not all(holder.session.tracees.has(p.pid) for p in processes):
            raise TracerError(
                f"It is traced already, as part of target {number}.",
                f"Change that one's budget, or detach it: tracer daemon detach {number}",
            )
        return self._entry(holder.item)

    def _change_budget(self, asked: _Budget) -> Any:
        target = self._live(asked)
        self._check_budget(asked.budget)
        if asked.budget is not None and target.session.follows_memory:
            raise TracerError(
                f"{asked.id} was attached with --memory, which needs every call.",
                "Detach it, and attach again without --memory.",
            )
        target.session.set_budget(asked.budget)
        return self._entry(target.item)

    def _detach(self, asked: _One) -> Any:
        item = self._own(asked)
        if target := self._targets.live.get(asked.id):
            self._targets.detach(target, reasons.DETACHED)
        return self._entry(item)

    def _remove(self, asked: _One) -> None:
        self._detach(asked)
        self._targets.archive.remove(self._own(asked))

    def _keep(self, asked: _Keep) -> Any:
        item, limits = self._own(asked), self._config.recorder
        reason = reasons.requested(asked.reason)
        if item.entry.state == "kept":
            raise TracerError(f"{asked.id} is a snapshot already.")
        if target := self._targets.live.get(asked.id):
            return self._entry(target.keep_on_request(reason, limits))
        since_ns = int(item.entry.ended_ns or 0) - int(limits.keep_before_s * 1e9)
        return self._entry(self._targets.archive.new_window(item, since_ns, reason))

    def _settle(self, asked: _One) -> bool:
        """Whether it is live. If so, its files are brought up to this moment."""
        if target := self._targets.live.get(self._item(asked).entry.id):
            with self._targets.loop.blaming(target.session):
                target.session.settle()
        return target is not None

    def _open(self, asked: _Open) -> list[str]:
        """Descriptors for those of the files that are still there."""
        item, opened = self._item(asked), []
        for name in filter(_FILE.fullmatch, asked.names):
            with ignoring(_log, FileNotFoundError):
                self._request.answer_fds.append(os.open(item.path / name, os.O_RDONLY))
                opened.append(name)
        return opened

    def _url(self, _: _Nothing) -> str:
        if self._user:
            raise Declined("denied", "The daemon's page shows every user's processes.", "Use sudo.")
        if self._login_url is None:
            raise TracerError('This daemon serves no page: its config has `listen = "off"`.')
        return self._login_url

    def _entry(self, item: Item) -> dict[str, Any]:
        if target := self._targets.live.get(item.entry.id):
            target.refresh_entry()
        return dataclasses.asdict(item.entry)

    def _may_read(self, item: Item) -> bool:
        return self._user is None or self._targets.may_read(self._user, item)

    def _item(self, asked: _One) -> Item:
        item = self._targets.archive.items.get(asked.id)
        if item is None or not self._may_read(item):
            raise Declined("missing", f"There is no target {asked.id}.", "See: tracer daemon list")
        return item

    def _own(self, asked: _One) -> Item:
        item = self._item(asked)
        if self._user and item.owner != self._user.identity:
            raise Declined("denied", f"Target {asked.id} is not yours to change.", "Use sudo.")
        return item

    def _live(self, asked: _One) -> Target:
        if not self._own(asked).is_live:
            raise TracerError(f"Target {asked.id} is not being traced.")
        return self._targets.live[asked.id]

    def _check_budget(self, percent: float | None) -> None:
        most = self._config.users.max_budget
        if self._user and most and (percent or math.inf) > most:
            raise Declined("denied", f"This daemon allows users a budget of at most {most:g}%.")

    def _check_number_of_targets(self) -> None:
        most, live = self._config.users.max_targets, self._targets.live.values()
        if self._user and sum(each.item.entry.uid == self._user.uid for each in live) >= most:
            raise Declined(
                "denied", f"You have {most} target(s), which is the most allowed.", "Detach one."
            )
