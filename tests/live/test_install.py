"""The package works when installed, far from the checkout. These download its dependencies."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.harness import Recording
from tests.support.paths import REPOSITORY

JOB = """
import math, time
print(flush=True)
while True:
    math.cbrt(time.time())
    time.sleep(0.01)
"""

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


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
    run(sys.executable, "-m", "venv", "--without-pip", folder)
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


def assert_traces_with_an_empty_cache(venv, folder):
    environment = {"PATH": os.defpath, "TRACER_CACHE_DIR": str(folder / "cache")}
    with subprocess.Popen([venv / "bin/python", "-c", JOB], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            run(
                *(venv / "bin/tracer", "attach", "--pid", job.pid, "--probe", "libm.so.6:cbrt"),
                *("--budget=off", "--duration=1", "--listen=off", "-o", "recording"),
                cwd=folder,
                env=environment,
            )
        finally:
            job.kill()
    spans = Recording(folder / "recording").spans("native")
    assert {span["stack"][0]["line"] for span in spans} == {5}
    assert all("cbrt" in span["name"] for span in spans)


@pytest.mark.heavy
def test_a_wheel(source, venv, tmp_path):
    # By way of the source distribution, which so is tested too.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source, cwd=tmp_path)
    shutil.rmtree(source)

    install(next(tmp_path.glob("dist/*.whl")), venv)

    assert_is_whole_and_tidy(venv)
    assert_traces_with_an_empty_cache(venv, tmp_path)


@pytest.mark.heavy
def test_a_git_url(source, venv, tmp_path):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *author, *arguments, cwd=source)

    install(f"git+{source.as_uri()}", venv)
    shutil.rmtree(source)

    assert_is_whole_and_tidy(venv)
    assert_traces_with_an_empty_cache(venv, tmp_path)
