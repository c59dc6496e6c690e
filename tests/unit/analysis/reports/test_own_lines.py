"""Reports by function and by class, a line that is opened up, and waiting for work."""

import pytest
from rich.cells import cell_len

from tests.support.recordings import MS, PID, SECOND, hostile, report, run_tracer, start
from tests.support.served import client_for
from tracer.analysis.diff.profile import read_profile
from tracer.cli.commands.report import print_summary
from tracer.store.database import Database
from tracer.store.reader import Reader

STANDARD = "/usr/lib/python3.12"
MAIN = ("/job/train.py", 40, "<module>", "trainer.train()")
THREAD = [(f"{STANDARD}/threading.py", 1, name, None) for name in ("run", "_bootstrap_inner")]
POOL = (f"{STANDARD}/concurrent/futures/thread.py", 81, "_worker", "work_queue.get(block=True)")
TASK = (f"{STANDARD}/concurrent/futures/thread.py", 58, "_WorkItem.run", "self.fn()")
SELECT = (f"{STANDARD}/selectors.py", 468, "EpollSelector.select", "poll()")
LOOP = (f"{STANDARD}/asyncio/base_events.py", 1, "BaseEventLoop._run_once", None)


def library(*functions):
    """Frames of these functions, given callers first."""
    return [("/venv/site-packages/loop/core.py", 1, name, None) for name in reversed(functions)]


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    builder = start(tmp_path_factory.mktemp("trainer"))
    loop = "Trainer.train", "Trainer._loop"
    step = *loop, "Trainer.step"
    layers = "Module._call_impl", "Layer.forward"
    save = [("/job/train.py", 12, "save", "json.dumps(x)"), ("/job/train.py", 20, "on_step", "")]
    for count, frames in (
        (50, library(*step, "backward")),
        (30, library(*step, *layers, *layers)),
        (4, library(*loop, "no_grad.<locals>.wrapper", "Adam.step")),
        (15, [*library("dumps"), *save, *library(*loop, "Handler.on_step")]),
        (1, library(*loop)),
    ):
        builder.samples(count, builder.stack(*frames, MAIN))
    builder.samples(100, builder.stack(POOL, *THREAD), "blocked", tid=PID + 1)
    return builder.finish()


def test_a_function_has_the_time_of_what_it_calls_once(trainer):
    result = report(trainer, "--by", "function")
    rows = {r["function"]: (r["sampled_ns"] // MS, r["self_ns"] // MS) for r in result["rows"]}
    assert rows["Trainer._loop"] == (1000, 10)
    assert rows["Trainer.step"] == (800, 0)
    assert rows["Layer.forward"] == (300, 300)
    assert "_worker" not in rows and result["idle_ns"] == SECOND
    assert [row["share"] for row in result["rows"]] == sorted(
        (ms / 1000 for ms, _ in rows.values()), reverse=True
    )


def test_functions_that_only_pass_a_call_on_are_left_out_first(trainer):
    rows = report(trainer, "--by", "function", "--limit", "5")["rows"]
    names = ["Trainer._loop", "<module>", "Trainer.step", "backward", "Layer.forward"]
    assert [row["function"] for row in rows] == names


def test_a_function_that_calls_several_modules_does_not_only_pass_a_call_on(tmp_path):
    builder = start(tmp_path)
    call = "Module._call_impl"
    for count, layer in ((60, "Attention.forward"), (40, "Mlp.forward")):
        frames = library("generate", call, "Block.forward", call, layer)
        builder.samples(count, builder.stack(*frames, MAIN))
    rows = report(builder.finish(), "--by", "function", "--limit", "4")["rows"]
    names = {"<module>", "Block.forward", "Attention.forward", "Mlp.forward"}
    assert {row["function"] for row in rows} == names


def test_the_line_with_most_of_the_time_is_opened_up(trainer, capsys):
    opened = report(trainer)["opened"]
    assert [(c["depth"], c["function"], c["share"]) for c in opened["callees"]] == [
        (0, "Trainer.train", 1.0),
        (1, "Trainer.step", 0.8),
        (2, "backward", 0.5),
        (2, "Layer.forward", 0.3),
        (1, "Handler.on_step", 0.15),
        (2, "on_step", 0.15),
        (3, "save", 0.15),
        (1, "Adam.step", 0.04),
    ]
    (callback,) = opened["callbacks"]
    assert (callback["function"], callback["place"]) == ("on_step", "/job/train.py:12")
    print_summary(trainer)
    for text in (capsys.readouterr().out, run_tracer("report", trainer).stdout):
        assert "Below /job/train.py:40" in text and "Your code that it calls back" in text


def test_no_line_is_opened_up_if_none_dominates_or_nothing_runs_below(tmp_path):
    for name, below, count in (("even", library("fit"), 50), ("leaf", [], 10)):
        builder = start(tmp_path / name)
        builder.samples(50, builder.stack(*below, MAIN))
        builder.samples(count, builder.line(2, "other()"))
        assert report(builder.finish())["opened"] is None


def test_a_class_sums_its_modules_and_counts_nested_ones_once(tmp_path):
    builder = start(tmp_path)
    net, block = ("", "Net"), ("a", "Block")
    for count, modules in (
        (60, [net, block, ("a.inner", "Block"), ("a.inner.fc", "Linear")]),
        (30, [net, ("head", "Linear")]),
        (10, [net, block]),
    ):
        stack = builder.stack(MAIN, modules=modules)
        builder.samples(count, stack)
        builder.span("aten::mm", 0, count * MS, stack)
    result = report(builder.finish(), "--by", "class")
    fields = "module_class", "modules", "share", "calls", "forward_ns", "self_ns"
    assert result["by"] == "class"
    assert [tuple(map(row.get, fields)) for row in result["rows"]] == [
        ("Net", 1, 1.0, 3, 100 * MS, None),
        ("Linear", 2, 0.9, 2, 90 * MS, 90 * MS),
        ("Block", 2, 0.7, 2, 70 * MS, 10 * MS),
    ]


@pytest.mark.parametrize("by", ["function", "class", "line"])
def test_http_gives_what_the_command_prints(trainer, by):
    served = client_for(trainer).get("/api/v1/report", params={"by": by}).json()
    assert served == report(trainer, "--by", by)


@pytest.mark.parametrize("by", ["function", "class", "line"])
def test_the_text_fits_a_narrow_terminal_whatever_the_names(trainer, tmp_path, by):
    for path in (trainer, hostile(tmp_path / "hostile")):
        text = run_tracer("report", path, "--by", by, columns=60).stdout
        assert "\x1b" not in text and max(map(cell_len, text.splitlines())) <= 60


def server(path):
    """Threads that are blocked nearly always, of which some hold the job up."""
    builder = start(path, duration=4 * SECOND)
    handle = ("/job/serve.py", 20, "handle", "with lock:")
    refresh = ("/job/serve.py", 9, "refresh", "time.sleep(1.5)")
    serve = ("/job/serve.py", 30, "<module>", "asyncio.run(main())")
    builder.samples(300, builder.stack(SELECT, LOOP, serve), "blocked")
    builder.samples(300, builder.stack(POOL, *THREAD), "blocked", tid=PID + 1)
    builder.samples(20, builder.stack(("/job/serve.py", 22, "handle", "model(x)")), tid=PID + 1)
    builder.samples(50, builder.stack(handle, *THREAD), "blocked", tid=PID + 2)
    builder.samples(30, builder.stack(refresh, TASK, POOL, *THREAD), "blocked", tid=PID + 3)
    return builder.finish()


def test_waiting_for_work_is_set_apart_and_other_waits_are_cost(tmp_path):
    result = report(server(tmp_path))
    assert [(row["line"], row["share"]) for row in result["rows"]] == [
        (20, 0.5),
        (9, 0.3),
        (22, 0.2),
    ]
    assert {line["source"] for line in result["idle"]} == {SELECT[3], POOL[3]}
    assert result["idle_ns"] == 6 * SECOND
    threads = {row["tid"]: row["idle_ns"] for row in report(tmp_path, "--by", "thread")["rows"]}
    assert threads == {PID: 3 * SECOND, PID + 1: 3 * SECOND, PID + 2: 0, PID + 3: 0}


def test_a_diff_does_not_compare_waiting_for_work(tmp_path):
    with Database() as database, Reader([server(tmp_path)], database) as reader:
        compared = {sampled.line.source for sampled in read_profile(reader, None).samples}
    assert compared == {"with lock:", "time.sleep(1.5)", "model(x)"}


def test_a_python_program_that_a_shell_started_is_no_idle_helper(tmp_path):
    builder = start(tmp_path, name="bash")
    builder.process(PID + 1, parent=PID, python="3.12")
    builder.samples(100, builder.line(5, "time.sleep(1)"), "blocked", pid=PID + 1)
    assert [row["line"] for row in report(builder.finish())["rows"]] == [5]


def test_a_compilers_threads_and_processes_leave_their_time_to_the_line_that_waits(tmp_path):
    builder = start(tmp_path)
    inductor = "/venv/site-packages/torch/_inductor"
    wait = ("/venv/site-packages/subprocess.py", 9, "Popen._communicate", None)
    job = wait, (f"{inductor}/codecache.py", 1, "_worker_compile_cpp", None)
    pool = [(f"/venv/site-packages{file}", *rest) for file, *rest in (TASK, POOL, *THREAD)]
    builder.samples(60, builder.stack(*job, MAIN), "blocked")
    builder.samples(100, builder.stack(*job, *pool), "blocked", tid=PID + 1)
    builder.samples(30, builder.stack(doubt="unreadable"), "blocked", SECOND, tid=PID + 1)
    builder.samples(40, builder.stack(("/job/data.py", 3, "f", "g()"), *pool), tid=PID + 2)
    for pid, *command in (
        (1, f"{inductor}/compile_worker/__main__.py", "--workers=32"),
        (2, "-c", f'from ctypes import cdll\ncdll.LoadLibrary("/cache/ab/c{"a" * 51}.so")'),
    ):
        builder.process(pid, command=["python", *command], parent=PID, python="3.12.1")
        builder.samples(100, builder.stack(*library("main")), pid=pid)
    rows = report(builder.finish())["rows"]
    assert [(row["place"], row["share"]) for row in rows] == [
        ("/job/train.py:40", 0.6),
        ("/job/data.py:3", 0.4),
    ]


def test_a_launchers_wait_for_a_cpu_as_it_wakes_is_in_no_share(tmp_path):
    builder = start(tmp_path)
    builder.process(1, parent=PID, rank=0, python="3.12.1")
    builder.samples(60, builder.stack(MAIN), pid=1)
    monitor = builder.stack(("/venv/site-packages/server/api.py", 1, "_invoke_run", "sleep(1)"))
    builder.samples(70, monitor, "blocked")
    builder.samples(30, monitor, "runnable", start=700 * MS)
    assert [row["share"] for row in report(builder.finish())["rows"]] == [1.0]
