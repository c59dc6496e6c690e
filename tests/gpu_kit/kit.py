"""What a check is given, and what it yields."""

import contextlib
import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from tests.cuda import comparison
from tests.support import harness, processes


class Result(NamedTuple):
    """One line of the verdict."""

    name: str
    status: Literal["ok", "FAILED", "not run"]
    detail: str


def verify(name, holds, detail):
    return Result(name, "ok" if holds else "FAILED", detail)


def compare(name, ours, theirs, oracle="torch.profiler"):
    """Two numbers or lists, which must be equal and not empty. The check's log gets both."""
    print(f"{name}\n  ours: {ours}\n  {oracle}: {theirs}", flush=True)
    if not isinstance(theirs, list):
        return verify(name, theirs and ours == theirs, f"{ours}, and {theirs} in {oracle}")
    detail = f"{len(ours)}, and {len(theirs)} in {oracle}"
    if wrong := [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]:
        detail += f"; {len(wrong)} differ, first {wrong[0][0]!s:.80} and {wrong[0][1]!s:.80}"
    return verify(name, theirs and ours == theirs, detail)


@dataclass(frozen=True)
class Kit:
    """Starts jobs and the tracer. What a check leaves in `folder` is handed back."""

    folder: Path
    job_python: str  # a command line
    double_log: Path | None  # where the CUDA test double logs, if the jobs run on that

    @property
    def oracle(self):
        return "the test double's log" if self.double_log else "torch.profiler"

    def python(self, *arguments):
        """The command line of a job, which sees none of the kit's packages."""
        path = os.environ.get("JOB_PYTHONPATH", "")
        return ["env", f"PYTHONPATH={path}", *shlex.split(self.job_python), *map(str, arguments)]

    def job(self, *arguments):
        """A program that uses puppet.py, for a `with`."""
        return contextlib.closing(harness.Target(self.python(*arguments)))

    def attached(self, job, name, *options):
        """A `with` in which every call is traced, unless `options` give a budget."""
        return harness.attached(self.folder / name, job, *options)

    def tracer(self, *arguments):
        """Runs a command to its end. The check's log gets its output."""
        done = processes.run([*processes.TRACER, *arguments], cwd=self.folder)
        print("$ tracer", *arguments, f"\n{done.stdout}{done.stderr}", flush=True)
        return done

    def profile(self, job, workload):
        """torch.profiler's events for one run of a function in cuda_job.py."""
        if not self.double_log:
            events = job.profile(workload)
            (self.folder / f"{workload}.json").write_text(json.dumps({"traceEvents": events}))
            return events
        self.double_log.write_text("")
        getattr(job, workload)()
        log = [json.loads(line) for line in self.double_log.read_text().splitlines()]
        return list(comparison.as_torch_profiler_would(log))
