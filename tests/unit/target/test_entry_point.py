"""Which installed package a command line makes the user's."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.target.entry_point import module_started_by, parse_invocation, program_package

PIP_STUB = """#!/venv/bin/python
import re
import sys
from app.cli import main
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])
    sys.exit(main())
"""


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python train.py -m x", ("script", "train.py", ["-m", "x"])),
        ("python -u -X dev -Wignore -m app.cli --fast", ("module", "app.cli", ["--fast"])),
        ("python -Imapp", ("module", "app", [])),
        ("python -uc 'print(1)' x", ("command", "print(1)", ["x"])),
        ("python --check-hash-based-pycs never a.py", ("script", "a.py", [])),
        ("python - a.py", ("stdin", "", ())),
        ("VLLM::EngineCore", ("stdin", "", ())),
    ],
)
def test_what_the_interpreter_runs(command, expected):
    assert parse_invocation(shlex.split(command)) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (PIP_STUB, "app.cli"),
        ("import sys\nfrom app import cli as c\nsys.exit(c.main(sys.argv))", "app"),
        ("import app.cli\nif __name__ == '__main__':\n    app.cli.main()\n", "app.cli"),
        ("from app import main; main()", "app"),
        ("# EASY-INSTALL-ENTRY-SCRIPT: 'my-app==1.0','console_scripts','x'", "my_app"),
        ("from matplotlib import pyplot\npyplot.plot([1])\npyplot.show()", None),
        ("import sys\nfrom app import main\ndef f(): pass\nsys.exit(main())", None),
        ("import sys\nfrom qt import App\napp = App()\nsys.exit(app.exec())", None),
        ("", None),
    ],
)
def test_only_a_script_that_hands_over_to_a_package_has_an_entry_point(script, expected):
    assert module_started_by(script) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("app.cli --epochs 3", "app"),
        ("torch.distributed.run --nproc-per-node 2 train.py", None),
        ("accelerate.commands.accelerate_cli launch train.py", None),
        ("ipykernel_launcher -f kernel.json", None),
        ("pytest -m numpy", None),
        ("http.server", None),
        ("uvicorn.main --host localhost:80 app.web:api", "app"),
        ("uvicorn.main", None),
        ("cProfile -o out -m app.cli", "app"),
    ],
)
def test_a_launcher_or_a_host_is_not_the_users_program(command, expected):
    module, *arguments = command.split()
    assert program_package(module, arguments) == expected


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["-m", "-c", "-X", "-", "", "pdb", "a.b"]) | st.text(max_size=8)))
def test_any_command_line_gives_a_name_or_none(words):
    _, target, arguments = parse_invocation(words)
    package = program_package(module_started_by(target) or target, arguments)
    assert package is None or package.isidentifier()
