"""`tracer reach`"""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.harness import PROGRAMS, changed_code_bytes, line_named, wait_until
from tests.support.reach_and_break import Inquiry

CALL = f"{PROGRAMS}/native_job.py:{line_named('native_job.py', 'call')}"
TORCH_JOB = PROGRAMS / "break_job.py"


@pytest.fixture
def reach(request):
    def start(target, glob, *options):
        arguments = ("reach", glob, "--pid", target.pid, *options)
        return Inquiry(request, *arguments).wait_for_line("tracing ")

    return start


def output_of(tracer):
    tracer.process.send_signal(signal.SIGINT)
    return tracer.finish()


def by_name(tracer):
    answer = json.loads(output_of(tracer))
    for part in ("called", "never_called", "not_probed"):
        answer[part] = {each["function"]: each for each in answer[part]}
    return answer


def test_counts_by_line_and_keeps_the_uncalled_apart(job, reach):
    tracer = reach(job, "demo::*", "--json")
    job.call("branch", 1, 7)
    job.call("on_native_thread")
    answer = by_name(tracer)
    called = answer["called"]
    assert {name: each["calls"] for name, each in called.items()} == {
        "demo::leaf": 15,
        "demo::branch": 7,
    }
    lines = [(line["place"], line["calls"]) for line in called["demo::leaf"]["lines"]]
    assert lines == [(CALL, 14), ("(no Python frames)", 1)]
    assert not called["demo::leaf"]["at_least"]
    assert {"demo::fail", "demo::descend"} <= answer["never_called"].keys()
    assert (answer["no_such_symbol"], answer["caveats"]) == (None, [])
    assert changed_code_bytes(job.pid, "libdemo") == 0


def test_a_hot_function_is_dropped_and_the_others_are_still_counted(job, reach):
    tracer = reach(job, "demo::*")
    with_all = changed_code_bytes(job.pid, "libdemo")
    job.start_calling("many", 10_000)
    wait_until(lambda: changed_code_bytes(job.pid, "libdemo") == with_all - 1, "it is dropped")
    job.stop_calling()
    job.call("descend", 4)
    rows = [line.split() for line in output_of(tracer).splitlines()]
    assert any(row[:2] == ["at", "least"] and row[3] == "demo::leaf" for row in rows)
    assert ["5", "demo::descend", "libdemo.so"] in rows


def test_no_such_symbol_comes_with_near_matches(job, reach):
    answer = by_name(reach(job, "demo::descent", "--json"))
    assert not answer["called"] and not answer["never_called"]
    near = answer["no_such_symbol"]["near_matches"]
    assert near[0] == {"function": "demo::descend", "library": "libdemo.so"}


def test_a_source_directory_in_a_library_that_is_loaded_later(start_target, reach, tmp_path):
    (source := tmp_path / "ops" / "cpu" / "add.c").parent.mkdir(parents=True)
    source.write_text("long leaf(long x) { return x + 1; }\nlong idle(long x) { return x; }\n")
    (other := tmp_path / "other.c").write_text("long outside(long x) { return x; }\n")
    library = tmp_path / "libops.so"
    subprocess.run(["cc", "-g", "-shared", "-fPIC", source, other, "-o", library], check=True)
    job = start_target(sys.executable, PROGRAMS / "native_job.py")
    tracer = reach(job, "ops/cpu", "--lib", "libops", "--json")
    job.load(library)
    wait_until(lambda: changed_code_bytes(job.pid, "libops") == 2, "it is probed")
    job.call("leaf", 1, 100)
    answer = by_name(tracer)
    assert [*answer["called"], *answer["never_called"]] == ["leaf", "idle"]
    assert answer["called"]["leaf"]["defined_at"] == f"{source}:1"
    assert any("library had been loaded" in caveat for caveat in answer["caveats"])


def test_a_function_without_a_probe_is_not_said_to_be_uncalled(start_target, reach, tmp_path):
    (source := tmp_path / "odd.s").write_text(
        ".globl odd_bytes\n.type odd_bytes, @function\nodd_bytes: .byte 6, 6, 6, 6\n"
        '.size odd_bytes, 4\n.section .note.GNU-stack, "", @progbits\n'
    )
    subprocess.run(["cc", "-shared", source, "-o", tmp_path / "libodd.so"], check=True)
    job = start_target(sys.executable, PROGRAMS / "native_job.py", tmp_path / "libodd.so")
    answer = by_name(reach(job, "odd_bytes", "--json"))
    assert not answer["never_called"]
    assert "decoded" in answer["not_probed"]["odd_bytes"]["reason"]


def test_an_indirect_function_is_not_said_to_be_uncalled(job, reach):
    answer = by_name(reach(job, "memcpy", "--lib", "libc", "--json"))
    assert not answer["never_called"]
    assert "IFUNC" in answer["not_probed"]["memcpy"]["reason"]


def test_counting_goes_on_after_the_tracer_was_stopped(job, reach):
    tracer = reach(job, "demo::*", "--json")
    with_all = changed_code_bytes(job.pid, "libdemo")
    tracer.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not changed_code_bytes(job.pid, "libdemo"), "the watchdog acts")
    tracer.process.send_signal(signal.SIGCONT)
    wait_until(lambda: changed_code_bytes(job.pid, "libdemo") == with_all, "they are back")
    job.call("leaf", 1, 100)
    answer = by_name(tracer)
    assert "demo::leaf" in answer["called"]
    assert any("stopped or starved" in caveat for caveat in answer["caveats"])


@pytest.mark.heavy
def test_a_command_is_counted_from_its_first_call(request):
    arguments = ("at::native::*addmm*", "--json", "--", sys.executable, TORCH_JOB, "once")
    tracer = Inquiry(request, "reach", *arguments)
    answer = json.loads(tracer.finish(status=3))
    (kernel,) = (f for f in answer["called"] if f["function"] == "at::native::addmm_impl_cpu_")
    lines = (line_named(TORCH_JOB.name, name) for name in ("before", "chosen", "after"))
    assert {line["place"]: line["calls"] for line in kernel["lines"]} == {
        f"{TORCH_JOB}:{line}": 1 for line in lines
    }
    assert answer["never_called"]
    assert "result 946" in tracer.log


def test_too_wide_a_glob_is_refused_with_its_count(start_target, request):
    job = start_target(sys.executable, TORCH_JOB)
    tracer = Inquiry(request, "reach", "_ZN2at*", "--pid", job.pid)
    tracer.finish(status=1)
    assert "matches" in tracer.log and "limit is 16" in tracer.log
    assert "tracing " not in tracer.log
