"""The files in deploy/, by the checkers of the programs that read them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from tests.unit.test_deploy import DEPLOY
from tracer.cli import group
from tracer.daemon.config import parse_config


def check(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"needs {program}: run `make test`")
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def assert_parses(arguments):
    """As a command line of ours, which is not run."""
    context = click.Context(group)
    group.get_command(context, arguments[0]).make_context(arguments[0], arguments[1:], context)


def test_prometheus_accepts_the_scrape_configuration():
    result = check("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "9 rules found" in result.stdout


def test_in_a_cluster_it_scrapes_our_pods_and_names_them_by_node(tmp_path):
    """Debian builds Prometheus without Kubernetes discovery, so a double lists the pods."""
    (job,) = yaml.safe_load((DEPLOY / "prometheus/kubernetes.yml").read_text())["scrape_configs"]
    daemons = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())["spec"]["template"]
    ours = daemons["metadata"]["labels"]["app.kubernetes.io/name"]
    port = daemons["spec"]["containers"][0]["ports"][0]["name"]
    del job["kubernetes_sd_configs"]
    job["static_configs"] = [
        {
            "targets": ["127.0.0.1:9747"],
            "labels": {
                "__meta_kubernetes_pod_label_app_kubernetes_io_name": name,
                "__meta_kubernetes_pod_container_port_name": port,
                "__meta_kubernetes_pod_node_name": node,
            },
        }
        for name, node in ((ours, "node-a"), ("another", "node-b"))
    ]
    (file := tmp_path / "double.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    found = check("promtool", "check", "service-discovery", "--timeout=1s", file, "tracer").stdout
    kept = [target["labels"] for target in json.loads(found) if target["labels"]]
    assert [(labels["job"], labels["instance"]) for labels in kept] == [("tracer", "node-a")]


def test_the_alerts_fire_when_they_should():
    check("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")


@pytest.mark.parametrize(("name", "most_exposure"), [("tracer", 45), ("tracer-upload", 20)])
def test_systemd_accepts_a_unit(tmp_path, name, most_exposure):
    text = (DEPLOY / f"systemd/{name}.service").read_text()
    unit = tmp_path / f"{name}.service"
    unit.write_text(text.replace("/opt/tracer/bin", str(Path(sys.executable).parent)))
    # A misspelt setting is only a warning.
    assert unit.name not in check("systemd-analyze", "verify", unit).stderr
    check("systemd-analyze", "security", "--offline=true", f"--threshold={most_exposure}", unit)
    (command,) = re.findall(r"^ExecStart=(.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert_parses(shlex.split(command)[1:])


@pytest.mark.parametrize("components", [False, True])
def test_the_daemonset_is_valid_and_its_parts_fit(tmp_path, components):
    from kubernetes_validate import validate

    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    if components:
        index = folder / "kustomization.yaml"
        index.write_text(index.read_text().replace("#  - ", "  - "))
    built = check("kustomize", "build", folder).stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(built)}
    monitor = objects.pop("PodMonitor", None)  # no part of Kubernetes itself
    assert bool(monitor) == components
    assert objects.keys() == {"Namespace", "ConfigMap", "DaemonSet", "NetworkPolicy"}
    for each in objects.values():
        validate(each, "1.37", strict=True)

    pod = objects["DaemonSet"]["spec"]["template"]["spec"]
    daemon, *sidecars = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in daemon["volumeMounts"]}
    config = parse_config(objects["ConfigMap"]["data"]["config.toml"].encode(), "config.toml")
    assert mounts["/etc/tracer"]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert "secret" in mounts[str(config.http.token_file.parent)]
    for endpoint in monitor["spec"]["podMetricsEndpoints"] if monitor else ():
        secret = mounts[str(config.http.token_file.parent)]["secret"]["secretName"]
        token = {"name": secret, "key": config.http.token_file.name}
        assert endpoint["authorization"] == {"credentials": token}
    assert {str(config.state), str(config.socket.parent)} <= mounts.keys()
    assert config.http.listen == f"0.0.0.0:{daemon['ports'][0]['containerPort']}"
    assert len(sidecars) == components
    for sidecar in sidecars:
        assert sidecar["image"] == daemon["image"]
        assert {mount["name"] for mount in sidecar["volumeMounts"]} <= volumes.keys()
        uid = sidecar["securityContext"]["runAsUser"]
        assert f"useradd --uid {uid} " in (DEPLOY / "Containerfile").read_text()
        assert_parses(sidecar["args"])
