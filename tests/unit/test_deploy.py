import shutil
import subprocess
from pathlib import Path

import pytest

from tracer.api.launch import DEFAULT_ADDRESS

CONFIGURATION = Path(__file__).resolve().parents[2] / "deploy/prometheus/prometheus.yml"


def test_prometheus_accepts_the_scrape_configuration():
    if not shutil.which("promtool"):
        pytest.skip("needs promtool: run `make test`")
    result = subprocess.run(
        ["promtool", "check", "config", CONFIGURATION], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_scrapes_the_default_address():
    host, port = DEFAULT_ADDRESS
    assert f'targets: ["{host}:{port}"]' in CONFIGURATION.read_text()
