"""The files in deploy/, held against the code and the docs."""

import re

import pytest

from tests.support.paths import REPOSITORY
from tracer.api.server.launch import DEFAULT_ADDRESS
from tracer.daemon.config import parse_config

DEPLOY = REPOSITORY / "deploy"


def test_it_scrapes_the_default_address():
    host, port = DEFAULT_ADDRESS
    assert f'targets: ["{host}:{port}"]' in (DEPLOY / "prometheus/prometheus.yml").read_text()


@pytest.mark.parametrize("name", ["grafana/dashboard.json", "prometheus/alerts.yml"])
def test_queries_name_only_documented_metrics(name):
    """test_metrics.py holds the manual to what is served."""
    manual = (REPOSITORY / "docs/reference/metrics.md").read_text()
    documented = re.findall(r"`(tracer_\w+)", manual)
    for histogram in re.findall(r"^\| `(tracer_\w+).*\bhistogram\b", manual, re.MULTILINE):
        documented += [f"{histogram}_{series}" for series in ("bucket", "count", "sum")]
    used = re.findall(r"\btracer_\w+", (DEPLOY / name).read_text())
    assert used and set(used) <= set(documented)


@pytest.mark.parametrize("name", ["config.toml", "kubernetes/config.toml"])
def test_a_config_has_no_rule_until_its_examples_are_uncommented(name):
    text = (DEPLOY / name).read_text()
    assert not parse_config(text.encode(), name).rules
    uncommented = re.sub(r"^# (\[\[|(?!listen)\w+ = )", r"\1", text, flags=re.MULTILINE)
    assert parse_config(uncommented.encode(), name).rules[0].name == "training"


def test_the_unit_grants_the_capabilities_that_the_manual_lists():
    unit = (DEPLOY / "systemd/tracer.service").read_text()
    listed = [
        row.split("|")[1]
        for row in (REPOSITORY / "docs/reference/daemon.md").read_text().splitlines()
        if row.startswith("| `CAP_")
    ]
    assert set(re.findall(r"CAP_\w+", unit)) == set(re.findall(r"CAP_\w+", " ".join(listed)))
