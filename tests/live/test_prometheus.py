"""Debian's Prometheus scrapes a daemon that traces real jobs, and answers all of our queries."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.cuda.double import cuda_double, take_log  # noqa: F401
from tests.support import processes
from tests.support.harness import PROGRAMS, TRACER, line_named, wait_until

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
(GROUP,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]}
VARIABLES = {"$instance": ".+", "$target": ".+", "$__rate_interval": "10s", "$__range": "1h"}
FAILING_JOB = """
import time, torch
while True:
    try:
        torch.mm(torch.ones(2, 3), torch.ones(2, 3))
    except RuntimeError:
        time.sleep(0.05)
"""
CONFIG = """
state = "{folder}/state"
socket = "{folder}/socket"
[http]
listen = "127.0.0.1:{port}"
metrics_token_file = "{folder}/token"
[[rule]]
name = "ranks"
command = 'ranks_job.py {pattern}$'
[[rule]]
name = "failing"
command = '{pattern}/failing.py'
"""

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Site:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self._cleanup = cleanup
        port, own_port = free_port(), free_port()
        (folder / "config.toml").write_text(
            CONFIG.format(folder=folder, port=port, pattern=re.escape(str(folder)))
        )
        (folder / "failing.py").write_text(FAILING_JOB)
        (folder / "token").write_text("made-up")
        # The shipped configuration with its token, but for the port and the pace.
        shipped = (DEPLOY / "prometheus/prometheus.yml").read_text()
        shipped = re.sub(r"# (?=authorization:|  credentials_file:)", "", shipped)
        scraping = yaml.safe_load(shipped.replace("/etc/prometheus/tracer-token", "token"))
        scraping["global"] = {"evaluation_interval": "1s"}
        scraping["rule_files"] = [str(DEPLOY / "prometheus" / f) for f in scraping["rule_files"]]
        scraping["scrape_configs"][0] |= {
            "scrape_interval": "1s",
            "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(scraping))

        self.daemon = self._start(*TRACER, "daemon", "--config", "config.toml")
        for rank in range(3):
            job = (sys.executable, PROGRAMS / "ranks_job.py", folder)
            self._start(*job, RANK=str(rank), WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo")
        self._start(sys.executable, folder / "failing.py")
        self._start(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=series",
            f"--web.listen-address=127.0.0.1:{own_port}",
        )
        url = f"http://127.0.0.1:{own_port}"
        self._client = cleanup.enter_context(
            httpx.Client(base_url=url, trust_env=False, timeout=60)
        )
        wait_until(self._is_ready, "Prometheus is ready", pause_s=0.2)

    def _start(self, *command, **variables):
        environment = {**os.environ, **variables}
        process = processes.start(command, cwd=self.folder, env=environment, start_new_session=True)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(end_group, process)
        return process

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return self._client.get("/-/ready").is_success
        return False

    def ask(self, path, **parameters):
        answer = self._client.get(f"/api/v1/{path}", params=parameters).json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def query(self, text):
        for name, value in VARIABLES.items():
            text = text.replace(name, value)
        rows = self.ask("query", query=text)["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows if row["value"][1] != "NaN"]

    def wait_for(self, text):
        return wait_until(lambda: self.query(text), f"there is data for {text}", pause_s=0.3)


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("prometheus"):
        pytest.skip("needs prometheus: run `make test-all`")
    with ExitStack() as cleanup:
        site = Site(tmp_path_factory.mktemp("site"), cleanup)
        site.wait_for("tracer_build_info")
        site.wait_for('count(tracer_rank_peer_wait_seconds_total{target="ranks"} > 0) == 3')
        yield site


def panels(about_cuda):
    for panel in DASHBOARD["panels"]:
        if panel["type"] == "row":
            is_cuda = panel["title"].startswith("CUDA")
        elif is_cuda == about_cuda:
            yield from ((panel, query["expr"]) for query in panel["targets"])


# The tests share the jobs, and each leaves them worse off: so their order matters.


def test_every_panel_has_data_unless_it_is_about_what_has_not_happened(site):
    for panel, query in panels(about_cuda=False):
        if panel["type"] == "table":  # of stalled ranks
            assert site.query(query) == []
        elif panel["title"] == "Shortfalls":  # which depend on the host
            site.query(query)
        else:
            site.wait_for(query)
    assert [query for _, query in panels(about_cuda=True) if site.query(query)] == []


def test_the_variables_list_the_instance_and_the_targets(site):
    found = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        found[label] = sorted(labels[label] for labels, _ in site.query(selector))
    assert found["target"] == ["failing", "ranks"]
    assert len(found["instance"]) == 1


def test_healthy_jobs_set_off_no_alert(site):
    def rules():
        (group,) = site.ask("rules")["groups"]
        return all(rule["health"] != "unknown" for rule in group["rules"]) and group["rules"]

    healths = {rule["name"]: rule["health"] for rule in wait_until(rules, "the rules have run")}
    assert healths == dict.fromkeys(ALERTS, "ok")
    assert site.query('ALERTS{alertstate="firing"}') == []
    site.wait_for("count(tracer_rank_stalled_seconds < 3) == 4")
    # With the comparison turned round, each rule shows that its series exist and match.
    site.wait_for(ALERTS["TracerLosingEvents"].replace("> 0", "== 0"))
    site.wait_for(ALERTS["TracerStepsSlower"].replace(" offset 30m", "").replace("> 0.5", "< 0.5"))
    site.wait_for(ALERTS["TracerOverBudget"].replace(">", "!="))
    site.wait_for(ALERTS["TracerRecordingStopped"].replace("== 0", "== 1"))
    site.wait_for(ALERTS["TracerDown"].replace("== 0", "== 1"))


def test_a_straggler_is_found_and_its_line_is_among_the_busiest(site):
    (site.folder / "straggle").touch()
    query = ALERTS["TracerStraggler"].replace("[5m]", "[10s]")
    wait_until(
        lambda: [labels["rank"] for labels, _ in site.query(query)] == ["1"],
        "rank 1 is the only straggler",
        pause_s=0.3,
    )
    slow = f"{PROGRAMS}/ranks_job.py:{line_named('ranks_job.py', 'slow')}"
    site.wait_for(f'rate(tracer_line_seconds_total{{line="{slow}",state="blocked"}}[10s]) > 0.1')


def test_a_hang_is_found_with_the_line_of_each_rank(site):
    (site.folder / "hang").touch()
    query = ALERTS["TracerJobStalled"].replace("> 300", "> 10")
    site.wait_for(f"count({query}) == 3")
    stuck, backward = (
        f"{PROGRAMS}/ranks_job.py:{line_named('ranks_job.py', name)}"
        for name in ("stuck", "backward")
    )
    places = {labels["rank"]: labels["line"] for labels, _ in site.query(query)}
    assert places == {"0": backward, "1": backward, "2": stuck}
    (table,) = (panel for panel in DASHBOARD["panels"] if panel["type"] == "table")
    assert len(site.query(table["targets"][0]["expr"])) == 3


def test_cuda_series_equal_the_log_of_the_double(site, cuda_double, start_target):  # noqa: F811
    log = site.folder / "cuda.log"
    job = start_target(*cuda_double.command(PROGRAMS / "cuda_job.py", log=log))
    job.training()
    attach = ["daemon", "--config=config.toml", "attach", f"--pid={job.pid}", "--budget=off"]
    subprocess.run([*TRACER, *attach], cwd=site.folder, check=True)
    site.wait_for('tracer_target_traced_ratio{target!~"ranks|failing"} > 0')
    take_log(log)
    job.training()
    entries = take_log(log)
    for kind, metric in (("launch", "launches"), ("memcpy", "copies"), ("sync", "syncs")):
        count = sum(entry["kind"] == kind for entry in entries)
        site.wait_for(f"sum(tracer_{metric}_total) == {count}")
    copies = [entry for entry in entries if entry["kind"] == "memcpy"]
    for direction in ("host_to_device", "device_to_host"):
        size = sum(copy["bytes"] for copy in copies if copy["direction"] == direction)
        site.wait_for(f'tracer_copied_bytes_total{{direction="{direction}"}} == {size}')
    for _, query in panels(about_cuda=True):
        site.wait_for(query)


def test_no_counter_went_down_and_a_dead_daemon_is_noticed(site):
    names = [
        name for name in site.ask("label/__name__/values") if re.match("tracer_.*_total", name)
    ]
    assert len(names) > 10
    assert [name for name in names if site.query(f"resets({name}[1h]) > 0")] == []
    site.daemon.terminate()
    assert site.daemon.wait(60) == 0
    site.wait_for(ALERTS["TracerDown"])
