"""Whose code the frames of real interpreters are, and its text where no plain file has it."""

import contextlib
import os
import subprocess
import sys
import zipfile

import pytest

from tests.programs.stacks_harness import started, wait_until
from tests.support.pythons import PYTHONS
from tracer.target.cpython.frames import read_stack
from tracer.target.cpython.interpreter import find_interpreter
from tracer.target.libraries import Libraries
from tracer.target.program import Program

WAIT = "print('ready', flush=True); __import__('time').sleep(600)"
LIBRARY = f"def wait():\n    {WAIT}\n"
APPLICATION = "import library\ndef main():\n    library.wait()\n"
STUB = "import sys\nfrom app.cli import main\nif __name__ == '__main__':\n    sys.exit(main())\n"


def located(*command, own=(), **options):
    """The frames of the waiting program, innermost first: (file's name, line, text, is user's)."""
    with started(*map(str, command), **options) as job:
        process = job.process
        wait_until(lambda: (state := process.thread_state(process.pid)) and state.syscall)
        libraries = Libraries(process)
        libraries.refresh()
        interpreter = find_interpreter(process, libraries)
        frames = read_stack(process, interpreter, process.pid).frames
        with contextlib.closing(Program(process, own)) as program:
            program.use(interpreter)
            found = [(program.locate(f, f is frames[-1]), f.line) for f in frames]
    return [(os.path.basename(f.file), line, f.source, f.is_user) for f, line in found]


def own_files(frames):
    return [file for file, _, _, is_user in frames if is_user]


@pytest.fixture
def installed(tmp_path):
    """The environment of a program that has `app` and `library` in its site-packages."""
    folder = tmp_path / "site-packages"
    (folder / "app").mkdir(parents=True)
    (folder / "library.py").write_text(LIBRARY)
    (folder / "app/__init__.py").write_text("")
    (folder / "app/cli.py").write_text(APPLICATION)
    (folder / "app/__main__.py").write_text("from app.cli import main\nmain()\n")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/app").write_text(STUB)
    return {**os.environ, "PYTHONPATH": str(folder)}


def test_the_package_of_a_console_script_is_the_users_and_the_script_is_not(tmp_path, installed):
    assert own_files(located(sys.executable, tmp_path / "bin/app", env=installed)) == ["cli.py"]


def test_the_package_of_dash_m_is_the_users_and_own_adds_others(installed):
    command = sys.executable, "-m", "app"
    assert own_files(located(*command, env=installed)) == ["cli.py", "__main__.py"]
    assert own_files(located(*command, env=installed, own=["library"]))[0] == "library.py"


def test_a_package_that_a_script_merely_uses_is_not_the_users(tmp_path, installed):
    (tmp_path / "train.py").write_text("from app.cli import main\nepochs = 3\nmain()\n")
    assert own_files(located(sys.executable, tmp_path / "train.py", env=installed)) == ["train.py"]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_spawned_worker_has_the_package_that_its_main_module_names(python, installed):
    worker = "from multiprocessing.spawn import prepare\n"
    worker += "prepare({'init_main_from_name': 'app.cli'})\n__import__('__main__').main()"
    assert own_files(located(python, "-c", worker, env=installed)) == ["cli.py"]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_command_has_its_text_and_the_code_that_it_generates_has_none(python):
    command = f"""import dataclasses
@dataclasses.dataclass
class Config:
    def __post_init__(self):
        exec("x = 1\\nx = 2\\n" + {WAIT!r})
Config()"""
    frames = located(python, "-c", command)
    assert [(source, is_user) for _, _, source, is_user in frames] == [
        (None, False),
        (command.splitlines()[4].strip(), True),
        (None, False),
        ("Config()", True),
    ]


@pytest.mark.parametrize("python", PYTHONS)
def test_code_has_the_text_that_was_registered_in_linecache(python, tmp_path):
    (tmp_path / "host.py").write_text(
        f"""import linecache
text = "имя = '🔥'\\n" + {WAIT!r} + "  # é"
linecache.cache["<plugin>"] = (len(text), None, text.splitlines(), "<plugin>")
exec(compile(text, "<plugin>", "exec"))"""
    )
    assert located(python, tmp_path / "host.py")[0] == ("<plugin>", 2, f"{WAIT}  # é", True)


def test_what_linecache_read_from_an_edited_file_is_not_shown(tmp_path):
    (tmp_path / "job.py").write_text(
        "import linecache, time; time.sleep(0.05)\n"
        f"open(__file__, 'w').write('edited\\n' * 3); linecache.getline(__file__, 1)\n{WAIT}"
    )
    assert located(sys.executable, tmp_path / "job.py") == [("job.py", 3, None, True)]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_cell_has_the_number_that_the_shell_gave_it(python, tmp_path):
    """The shell is a stand-in, for every interpreter; tests/live has the real one."""
    (tmp_path / "kernel.py").write_text(
        f"""import linecache
class Shell:
    def get_ipython(self): pass
shell, name = Shell(), "/tmp/ipykernel_0/123.py"
shell.compile, get_ipython = Shell(), shell.get_ipython
shell.compile._filename_map = {{name: 1234}}
linecache.cache[name] = (1, None, [{WAIT!r}], name)
exec(compile({WAIT!r}, name, "exec"))"""
    )
    assert located(python, tmp_path / "kernel.py")[0] == ("In[1234]", 1, WAIT, True)


def test_the_name_of_an_fx_graph_is_no_path(tmp_path):
    (tmp_path / "job.py").write_text(f"exec(compile({WAIT!r}, '<eval_with_key>.3', 'exec'))")
    assert own_files(located(sys.executable, "job.py", cwd=tmp_path)) == ["job.py"]


def test_a_zip_import_has_its_text(tmp_path):
    with zipfile.ZipFile(tmp_path / "app.pyz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", "import library\nlibrary.wait()")
        archive.writestr("library.py", LIBRARY)
    assert located(sys.executable, tmp_path / "app.pyz")[:2] == [
        ("library.py", 2, WAIT, True),
        ("__main__.py", 2, "library.wait()", True),
    ]


def test_a_program_on_stdin_has_its_text_if_that_is_a_file(tmp_path):
    (tmp_path / "job.py").write_text(f"x = 1\n{WAIT}\n")
    redirected = f"exec {subprocess.list2cmdline([sys.executable])} < job.py"
    assert located("sh", "-c", redirected, cwd=tmp_path) == [("<stdin>", 2, WAIT, True)]
