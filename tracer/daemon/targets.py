"""All of a daemon's targets: they begin by rule or on request, and end for whatever reason."""

import dataclasses
import logging
import math
import os
import time
import traceback
from collections.abc import Callable, Sequence

from tracer.api.routes.targets_model import TargetEntry
from tracer.daemon import reasons
from tracer.daemon.admission import Guarded, TargetAccessPolicy
from tracer.daemon.archive import Archive, Item
from tracer.daemon.config import Config, Rule
from tracer.daemon.matching import Birth, first_match, lineage
from tracer.daemon.reasons import Reason
from tracer.daemon.rights import Peer, yama_scope
from tracer.daemon.target import Target
from tracer.model.errors import TracerError
from tracer.model.options import TraceOptions
from tracer.session.event_loop import EventLoop

_log = logging.getLogger(__name__)

_TENDING_S = 1.0
_RETRY_S = 60.0


class Targets:
    """Starts, tends and ends the live targets."""

    def __init__(
        self, loop: EventLoop, archive: Archive, config: Config, log: Callable[[str], None]
    ) -> None:
        self.loop = loop
        self.archive = archive
        self.config = config
        self.live: dict[int, Target] = {}
        self._log = log
        self._policies: dict[int, TargetAccessPolicy] = {}  # of the targets of this run, by id
        self._shunned: dict[Birth, float] = {}  # until when rules leave these and their children
        self._tending_due_s = 0.0

    @property
    def yama(self) -> int:
        return yama_scope() if self.config.users.yama else 0

    def may_read(self, peer: Peer, item: Item) -> bool:
        """Its owner may, and whoever could have traced every process in it."""
        if item.owner == peer.identity:
            return True
        policy = self._policies.get(item.entry.kept_from or item.entry.id)
        return policy is not None and policy.met_only_what_is_open_to(peer, self.yama)

    def holding(self, pid: int) -> Target | None:
        return next((each for each in self.live.values() if each.session.tracees.has(pid)), None)

    def create(
        self,
        processes: Sequence[Guarded],
        options: TraceOptions,
        policy: TargetAccessPolicy,
        user: Peer | None,
    ) -> Target:
        rule = options.name if isinstance(options, Rule) else None
        name = rule or processes[0].name() or str(processes[0].pid)
        name += f"@{user.uid}" if user else ""  # so that it cannot pass for a rule in the metrics
        pids = [process.pid for process in processes]
        entry = TargetEntry(0, name, "attaching", pids, "0", None, rule, user.uid if user else None)
        item = self.archive.new_item(entry, user.identity if user else None)
        return Target(self.loop, self.archive, item, options, policy, self._log)

    def start(self, target: Target, processes: Sequence[Guarded]) -> None:
        limits = self.config.recorder
        target.start(processes, limits, self.archive.prune(limits))
        self.live[target.item.entry.id] = target
        self._policies[target.item.entry.id] = target.policy

    def consider(self, pid: int) -> None:
        """Attach, if a rule names this process and nothing speaks against it."""
        if self.holding(pid) or not (line := list(lineage(pid))) or self._is_spoken_for(line):
            return
        policy = TargetAccessPolicy(None, 0)
        try:
            process = policy.open(pid)
        except TracerError:
            _log.debug("process %d matched a rule, but cannot be opened", pid, exc_info=True)
            return
        if (rule := first_match(self.config.rules, process.read_entry)) is None:
            process.close()
            return
        try:
            self.start(self.create([process], rule, policy, None), [process])
        except Exception as error:
            _log.debug("rule %s failed", rule.name, exc_info=True)
            self._shunned[line[0]] = time.monotonic() + _RETRY_S
            self._log(
                f"rule {rule.name}: cannot trace process {pid}. {reasons.failure(error).text}"
            )

    def detach(self, target: Target, reason: Reason) -> None:
        """For good: no rule takes its processes up again before the next reload."""
        self._shun(target, math.inf)
        self.end(target, reason)

    def end(self, target: Target, reason: Reason) -> None:
        del self.live[target.item.entry.id]
        if failure := target.session.failure:
            self._shun(target, time.monotonic() + _RETRY_S)
            if not isinstance(failure, TracerError):
                traceback.print_exception(failure)
        target.end(reason, self.config.recorder)

    def end_all(self, reason: Reason) -> None:
        for target in list(self.live.values()):
            self.end(target, reason)

    def tend(self) -> None:
        """After each turn of the event loop."""
        if (now_s := time.monotonic()) >= self._tending_due_s:
            self._tending_due_s = now_s + _TENDING_S
            self._tend_each(now_s)
        for target in list(self.live.values()):
            if target.session.failure or target.session.tracees.is_empty:
                self.end(target, reasons.PROCESSES_GONE)
            elif now_s >= (target.until_s or math.inf):
                self.end(target, reasons.DURATION_OVER)

    def reconfigure(self, config: Config) -> None:
        """A new budget takes effect in place. After any other change, the rule attaches anew."""
        self.config, self._shunned = config, {}
        rules = {rule.name: rule for rule in config.rules}
        for target in list(self.live.values()):
            if target.item.owner and not config.users.allow:
                self.end(target, reasons.USERS_FORBIDDEN)
            if (old := target.rule) is None or (new := rules.get(old.name)) == old:
                continue
            if new and dataclasses.replace(old, budget_percent=new.budget_percent) == new:
                target.rule = new
                target.session.set_budget(new.budget_percent)
            else:
                self.end(target, reasons.RULE_CHANGED if new else reasons.RULE_REMOVED)

    def _tend_each(self, now_s: float) -> None:
        disk_bytes = self.archive.prune(self.config.recorder)
        for target in self.live.values():
            with self.loop.blaming(target.session):
                target.tend(self.config.recorder, disk_bytes)
        wanted = {item.entry.kept_from or number for number, item in self.archive.items.items()}
        self._policies = {
            number: policy for number, policy in self._policies.items() if number in wanted
        }
        self._shunned = {
            birth: until_s
            for birth, until_s in self._shunned.items()
            if until_s > now_s and next(lineage(birth[0]), None) == birth
        }

    def _is_spoken_for(self, line: list[Birth]) -> bool:
        for birth in line:
            holder = self.holding(birth[0])
            if birth[0] == os.getpid() or birth in self._shunned:
                return True
            if holder and holder.follows_children and holder.rule:
                return True
        return False

    def _shun(self, target: Target, until_s: float) -> None:
        for pid in target.session.tracees.by_pid if target.rule else ():
            if birth := next(lineage(pid), None):
                self._shunned[birth] = until_s
