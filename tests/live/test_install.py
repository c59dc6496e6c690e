"""The package works when installed, on the oldest Python. These download its dependencies."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.live.test_doctor import AS_NOBODY
from tests.support.harness import Recording, wait_until
from tests.support.minimal_root import MinimalRoot
from tests.support.paths import REPOSITORY
from tests.support.pythons import find_python

TRAIN = REPOSITORY / "examples/train.py"
CONV_LINE = (REPOSITORY / "examples/train.py").read_text().partition("self.conv1(x)")[0].count(
    "\n"
) + 1
IMPORT_EVERY_MODULE = """
import importlib, pkgutil, tracer
for module in pkgutil.walk_packages(tracer.__path__, "tracer."):
    if module.name.rpartition(".")[2].isidentifier() and not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def oldest_python():
    return find_python("3.10") or pytest.skip("needs Python 3.10")


@pytest.fixture
def source(tmp_path):
    """A copy, so that building leaves nothing in the checkout and finds nothing stale there."""
    copy = tmp_path / "source"
    for name in ("tracer", "api", "probes", "tests"):
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / name, copy / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, copy)
    return copy


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The first test to install into it brings the dependencies, and the second finds them."""
    folder = tmp_path_factory.mktemp("venv")
    run(oldest_python(), "-m", "venv", "--without-pip", folder)
    return folder


def install(requirement, venv):
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "uninstall", "--yes", "dispatch-tracer")
    assert not list(venv.glob("lib/python*/site-packages/tracer/*.py"))
    run(*pip, "install", "--no-compile", requirement)


def assert_is_whole_and_tidy(venv):
    (site,) = venv.glob("lib/python*/site-packages")
    (record,) = site.glob("dispatch_tracer-*.dist-info/RECORD")
    top_level = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert top_level == {"tracer", record.parent.name, ".."}  # the last leads to bin/tracer
    assert not (site / "api").exists() and not (site / "probes").exists()
    for folder in ("api/static", "probes/bpf"):
        installed = os.listdir(site / "tracer" / folder)
        assert sorted(installed) == sorted(os.listdir(REPOSITORY / folder))


@pytest.fixture(scope="module")
def job():
    command = [sys.executable, "-u", TRAIN]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        yield job
        job.kill()


@pytest.fixture(scope="module")
def root(venv, tmp_path_factory):
    return MinimalRoot(tmp_path_factory.mktemp("root"), venv)


def assert_does_the_main_job(root, job, name, *options):
    """Attaches until a backward pass has been traced, and reads the recording."""
    tracer = root.venv / "bin/tracer"
    command = root.command(tracer, "attach", "--pid", job.pid, "--listen=off", "-o", name, *options)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as attach:
        recording = Recording(root.folder / name)

        def has_traced_a_step():
            assert attach.poll() is None, attach.stderr.read()
            is_begun = (recording.path / "manifest.json").exists()
            return is_begun and recording.count("aten::convolution_backward") >= 2

        try:
            wait_until(has_traced_a_step, "a step is traced", pause_s=0.5)
        finally:
            attach.terminate()
        assert b"Traceback" not in attach.communicate()[1]
    assert attach.returncode == 0
    assert (
        "x = F.relu(self.conv1(x))"
        in run(*root.command(tracer, "report", name, "--limit=0")).stdout
    )
    assert (
        "aten::conv2d"
        in run(*root.command(tracer, "explain", name, f"train.py:{CONV_LINE}")).stdout
    )


@pytest.mark.heavy
def test_a_wheel(source, venv, root, job, tmp_path):
    # By way of the source distribution, which so is tested too.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source, cwd=tmp_path)
    shutil.rmtree(source)

    install(next(tmp_path.glob("dist/*.whl")), venv)

    assert_is_whole_and_tidy(venv)
    run(*root.command(venv / "bin/python", "-c", IMPORT_EVERY_MODULE))
    doctor = json.loads(run(*root.command(venv / "bin/tracer", "doctor", "--json")).stdout)
    assert {c["name"]: c["status"] for c in doctor["checks"]}["libdw"] == "limited"
    assert_does_the_main_job(
        root, job, "from-wheel", "--budget=off"
    )  # a loaded machine earns little


def git_url(source):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *author, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.exhaustive
def test_a_git_url(source, venv, root, job):
    install(git_url(source), venv)
    shutil.rmtree(source)

    assert_is_whole_and_tidy(venv)
    assert_does_the_main_job(root, job, "from-git")


INSTALLERS = {
    "pipx": ("pipx", "install", "--python", "{python}", "--backend=pip"),
    "uv": ("uv", "tool", "install", "--compile-bytecode", "--python", "{python}"),
    "pip-user": ("{python}", "-m", "pip", "install", "--user", "--no-compile"),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("installer", INSTALLERS)
def test_without_root_the_message_has_a_command_that_works_under_sudo(installer, source, tmp_path):
    tools, home = tmp_path / "tools", tmp_path / "home"
    run(sys.executable, "-m", "venv", "--without-pip", tools)
    if installer != "pip-user":
        run(sys.executable, "-m", "pip", "--python", tools / "bin/python", "install", installer)
    environment = {name: value for name, value in os.environ.items() if "XDG_" not in name}
    environment |= {"HOME": str(home), "PATH": f"{tools}/bin:{home}/.local/bin:{os.defpath}"}
    words = (word.format(python=oldest_python()) for word in INSTALLERS[installer])
    run(*words, git_url(source), env=environment)
    shutil.rmtree(source)
    traced = [oldest_python(), "-c", "import math; math.erf(0.5)"]
    command = ["tracer", "run", "--probe=libm.so.6:erf", "--listen=off", "-o", "rec", "--", *traced]

    refusal = subprocess.run(
        [*AS_NOBODY, *command], env=environment, capture_output=True, text=True
    )
    run("sh", "-c", refusal.stderr.partition("Run: ")[2], cwd=tmp_path)

    assert refusal.stderr.startswith("error: Tracing needs root.\n")
    assert len(Recording(tmp_path / "rec").spans("native")) == 1
