"""Time goes to the user's own line, whatever runs it and whatever waits beside it."""

import json
import os
import shutil
import sys

import pytest

from tests.support.harness import PROGRAMS, Tracer, line_named

APP, TORCH = "own_lines_app.py", "own_lines_torch.py"


def report(recording, *options):
    return json.loads(recording.command("report", "--json", *options))


def rows_in(result, ending):
    return {row["line"]: row for row in result["rows"] if (row["file"] or "").endswith(ending)}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The recording of a console script, and the job's own times."""
    top = tmp_path_factory.mktemp("installed")
    for folder in ("site-packages", "bin"):
        (top / folder).mkdir()
    shutil.copy(PROGRAMS / APP, top / "site-packages/app.py")
    for name in ("library", "companion"):
        (top / f"site-packages/{name}.py").write_text("import time\ndef wait(s):\n  time.sleep(s)")
    (top / "bin/app").write_text("import sys\nfrom app import main\nsys.exit(main())\n")
    command = "--own", "companion", "--", sys.executable, top / "bin/app"
    environment = {**os.environ, "PYTHONPATH": str(top / "site-packages")}
    tracer = Tracer(top / "recording", "run", *command, env=environment)
    try:
        return tracer.finish(), json.loads(tracer.summary.splitlines()[0])
    finally:
        tracer.close()


def test_an_installed_program_has_its_own_lines(installed):
    recording, seconds = installed
    result = report(recording)
    for name, took in seconds.items():
        row = rows_in(result, "/app.py")[line_named(APP, name)]
        assert row["sampled_ns"] / 1e9 == pytest.approx(took, rel=0.2)
        assert row["source"].startswith(("library.wait(1.5)", "time.sleep(0.5)"))
    assert 3 in rows_in(result, "/companion.py") and not rows_in(result, "/library.py")


def test_own_applies_to_a_recording_that_exists(installed):
    recording, seconds = installed
    result = report(recording, "--own", "library")
    assert rows_in(result, "/library.py")[3]["sampled_ns"] / 1e9 == pytest.approx(
        seconds["long"], rel=0.2
    )


def test_idle_threads_are_apart_and_the_wait_for_a_lock_is_not(installed):
    recording, seconds = installed
    result, held_s = report(recording), sum(seconds.values())
    waiting = rows_in(result, "/app.py")[line_named(APP, "lock")]
    assert waiting["states_ns"]["blocked"] / 1e9 > 0.8 * held_s
    # Three threads of the pool, an event loop and a gevent hub.
    assert result["idle_ns"] / 1e9 > 0.8 * 5 * held_s
    for row in result["rows"]:
        if (row["file"] or "").endswith(("futures/thread.py", "/hub.py", "/selectors.py")):
            assert row["states_ns"].get("blocked", 0) / 1e9 < 0.2 * held_s
    blocked = {
        line["place"].rpartition("/")[2]: line["states_ns"].get("blocked", 0) / 1e9
        for line in recording.manifest["activity"]["lines"]
    }
    assert blocked[f"app.py:{line_named(APP, 'lock')}"] > 0
    assert not any(s > 0.2 * held_s for name, s in blocked.items() if name.startswith("thread.py"))


def test_a_notebooks_cell_has_its_number_and_text(start_tracer, tmp_path):
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_DATA_DIR"), str(tmp_path))
    command = sys.executable, PROGRAMS / "own_lines_kernel.py", tmp_path
    recording = start_tracer("run", "--", *command, env={**os.environ, **homes}).finish()
    row = rows_in(report(recording), "/In[2]")[2]
    assert (row["source"], row["function"]) == ("time.sleep(1)", "pause")
    assert row["sampled_ns"] > 0.8e9
    assert json.loads(recording.command("explain", "In[3]:3", "--json"))["source"] == "pause()"


@pytest.mark.heavy
def test_compiled_code_is_at_the_line_that_it_was_compiled_from(start_target, attach, tmp_path):
    # A shared cache may hold the same graph with the lines of another program.
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    environment["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # saves a test compile for each instruction set
    job = start_target(sys.executable, PROGRAMS / TORCH, env=environment)
    job.run_compiled()
    tracer = attach(job, probe=())
    for _ in range(5):
        job.run_compiled()
    recording = tracer.stop()
    rows = [row for row in report(recording)["rows"] if row["calls"]]
    assert {(r["file"], r["line"], r["calls"], r["operators"][0]["name"]) for r in rows} == {
        (str(PROGRAMS / TORCH), line_named(TORCH, name), 5, operator)
        for name, operator in (
            ("product", "aten::mm"),
            ("fused", "cpp_fused_cos_sin_0"),
            ("graph", "aten::tanh"),  # an FX graph names no lines, so it is at the call
        )
    }
    assert "aten::mm" in recording.command("explain", f"{TORCH}:{line_named(TORCH, 'product')}")


@pytest.mark.heavy
def test_the_line_that_runs_a_trainer_is_opened_up(start_target, start_tracer):
    job = start_target(sys.executable, PROGRAMS / TORCH)
    job.prepare_trainer()
    tracer = start_tracer("attach", "--pid", job.pid)
    tracer.wait_for_line("tracing ")
    job.run_trainer()
    recording = tracer.stop()
    result = report(recording)
    assert result["opened"]["place"].endswith(f"{TORCH}:{line_named(TORCH, 'train')}")
    below = {callee["function"] for callee in result["opened"]["callees"]}
    assert {"Trainer.training_step", "Trainer.compute_loss", "Accelerator.backward"} <= below
    (callback,) = result["opened"]["callbacks"]
    assert callback["place"].endswith(f":{line_named(TORCH, 'callback')}")
    functions = {row["function"]: row for row in report(recording, "--by", "function")["rows"]}
    # The loader's worker is far ahead, and so nearly always idle.
    assert result["idle_ns"] > 0.5 * functions["Trainer.train"]["sampled_ns"]
    assert report(recording, "--by", "class")["rows"][0]["module_class"].startswith("Bert")
