"""Checks the tracer on this machine's GPU, and writes a verdict and the recordings to a folder."""

import argparse
import ast
import contextlib
import json
import os
import platform
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

CHECKS = {path.stem: path for path in sorted(Path(__file__).parent.glob("checks/[a-z]*.py"))}
_ALL_CHECKS_S = 450
_MAX_ARCHIVE_BYTES = 15 << 20
_MAX_ARCHIVES = 4


def settings_of(name):
    """Read without importing, so that a check that cannot be imported fails alone."""
    statements = ast.parse(CHECKS[name].read_bytes()).body
    named = {ast.unparse(s.targets[0]): s.value for s in statements if isinstance(s, ast.Assign)}
    return ast.literal_eval(named["TIMEOUT_S"]), ast.literal_eval(named["NEEDS_BPF"])


def why_no_bpf():
    command = [sys.executable, "-m", "tracer", "doctor", "--json"]
    try:
        doctor = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd="/")
        checks = json.loads(doctor.stdout)["checks"]
    except subprocess.TimeoutExpired:
        return "`tracer doctor` did not end."
    except ValueError:
        return f"`tracer doctor` failed: {doctor.stderr[-500:]}"
    return " ".join(check["detail"] for check in checks if check["status"] == "failed")


def run_check(name, folder, timeout_s, arguments):
    """Its results, and one more if it did not reach its end."""
    folder.mkdir()
    command = [sys.executable, "-m", "tests.gpu_kit.child", name, folder]
    command += [arguments.job_python, arguments.double_log]
    with open(folder / "log.txt", "w") as log:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            start_new_session=True,
        )
    try:
        status = child.wait(timeout_s)
    except subprocess.TimeoutExpired:
        status = None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # with the jobs that it has left
        child.wait()
    results = []
    if (folder / "results.jsonl").exists():
        results += map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    if status is None:
        results.append([name, "FAILED", f"did not end within {timeout_s:.0f} s"])
    elif status or not results:
        last = (folder / "log.txt").read_text(errors="replace").strip().rpartition("\n")[2]
        results.append([name, "FAILED", f"ended with status {status}: {last:.200}"])
    return results


def pack(scratch, out):
    """Into files small enough to fetch from a remote machine. Returns what found no room."""
    parts = sorted(scratch.glob("*/*"), key=lambda path: path.name != "log.txt")
    left_out = []
    with contextlib.ExitStack() as stack:
        sizes, archives = [0] * _MAX_ARCHIVES, {}
        for part in parts:
            size = sum(path.stat().st_size for path in (part, *part.rglob("*")))
            at = next((at for at, s in enumerate(sizes) if s + size <= _MAX_ARCHIVE_BYTES), None)
            if at is None:
                left_out.append(str(part.relative_to(scratch)))
                continue
            if at not in archives:
                path = out / f"recordings-{at + 1}.tar.gz"
                archives[at] = stack.enter_context(tarfile.open(path, "w:gz", compresslevel=1))
            archives[at].add(part, part.relative_to(scratch))
            sizes[at] += size
    return left_out


def main():
    parser = argparse.ArgumentParser("gpu-kit/run", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write to")
    parser.add_argument("--only", action="append", choices=CHECKS, help="repeatable")
    parser.add_argument("--job-python", default=shlex.quote(sys.executable), help="one with torch")
    parser.add_argument("--double-log", default="", help="if the jobs run on the CUDA test double")
    arguments = parser.parse_args()
    began = time.monotonic()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (
        open(arguments.out / "verdict.txt", "w", buffering=1) as verdict,
        tempfile.TemporaryDirectory(prefix="gpu-kit-", ignore_cleanup_errors=True) as scratch,
    ):

        def say(line):
            print(line, flush=True)
            print(line, file=verdict)

        say(f"Linux {platform.release()}, Python {platform.python_version()}")
        if arguments.double_log:
            say("The jobs run on a test double of CUDA, not on a GPU.")
        if no_bpf := why_no_bpf():
            say(f"BPF cannot be used here, so only the checks that need none run. {no_bpf}")
        statuses = []
        for name in arguments.only or CHECKS:
            timeout_s, needs_bpf = settings_of(name)
            left_s = began + _ALL_CHECKS_S - time.monotonic()
            if needs_bpf and no_bpf:
                results = [[name, "not run", "needs BPF"]]
            elif left_s < 10:
                results = [[name, "not run", f"no time is left; run it with --only {name}"]]
            else:
                results = run_check(name, Path(scratch, name), min(timeout_s, left_s), arguments)
            for subject, status, detail in results:
                statuses.append(status)
                say(f"{status:8}{name if subject == name else f'{name}: {subject}':34} {detail}")
        if left_out := pack(Path(scratch), arguments.out):
            say(f"Too large to keep: {', '.join(left_out)}")
        counts = (f"{statuses.count(status)} {status}" for status in ("ok", "FAILED", "not run"))
        say(f"{', '.join(counts).lower()}, in {time.monotonic() - began:.0f} s.")
    return 1 if "FAILED" in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
