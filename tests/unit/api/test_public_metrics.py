"""What /metrics tells a client that has no token."""

import time
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.served import client_for
from tracer.api.metrics.targets import MAX_LINES
from tracer.api.server.access import Access
from tracer.model.kinds import KINDS
from tracer.store.activity import LineTotal, RankTotal, StepTotal
from tracer.store.manifest import Manifest, ProcessInfo, Total
from tracer.store.manifest_file import dump_manifest

SECOND = 10**9
NO_TOKEN = {"Authorization": ""}


def job(path, **fields):
    """A live recording in which every name of the user's has `quokka` in it."""
    manifest = Manifest("node", 0, 0, "test", **fields)
    manifest.processes = [ProcessInfo(1, "quokka.py", ["quokka.py"], 0, SECOND)]
    names = [(kind, name) for kind in KINDS for name in ("quokka::step", "QuokkaBackward")]
    names += [("op", "aten::mm"), ("backward", "MmBackward0"), ("range", "aten::quokka")]
    manifest.totals = [Total(kind, name, 2, SECOND, [2] + [0] * 8) for kind, name in names]
    manifest.activity.lines = [LineTotal(f"/quokka.py:{n}", {"running": SECOND}) for n in (1, 2)]
    manifest.activity.ranks = [RankTotal("", 1, 1, 0, 60 * SECOND, "/quokka.py:2")]
    manifest.activity.steps = StepTotal([1], SECOND, {"forward": SECOND, "quokka": SECOND})
    (path / "spans").mkdir(parents=True)
    flush(path, manifest)
    return manifest


def flush(path, manifest):
    manifest.updated_ns = time.time_ns()
    (path / "next").write_bytes(dump_manifest(manifest))
    (path / "next").replace(path / "manifest.json")


def samples(response):
    families = text_string_to_metric_families(response.text)
    return [one for family in families for one in family.samples if one.name.startswith("tracer_")]


def sums(response):
    totals = Counter()
    for sample in samples(response):
        totals[sample.name, sample.labels.get("kind"), sample.labels.get("le")] += sample.value
    return totals


def test_it_has_every_figure_and_none_of_the_users_names(tmp_path):
    paths = [tmp_path / name for name in ("quokka-run", "by-request", "by-rule")]
    job(paths[0])
    job(paths[1], target="quokka.py@1000")
    job(paths[2], target="training", target_is_rule=True)
    client = client_for(*paths)
    public, whole = client.get("/metrics", headers=NO_TOKEN), client.get("/metrics")
    assert "quokka" not in public.text.lower()
    assert sums(public) == pytest.approx(sums(whole))
    series = [(one.name, *sorted(one.labels.items())) for one in samples(public)]
    assert len(set(series)) == len(series)
    for kept in ('name="aten::mm"', 'name="MmBackward0"', 'target="training"'):
        assert kept in public.text
    assert len({one.labels["target"] for one in samples(public) if "target" in one.labels}) == 3
    assert 'tracer_rank_stalled_line_info{target="training",rank="",line="(hidden)"}' in public.text
    for name in ("quokka-run", "quokka.py@1000", "/quokka.py:2", "quokka::step"):
        assert f'"{name}"' in whole.text


def test_a_hidden_sum_does_not_go_down_when_a_line_is_no_longer_among_the_busiest(tmp_path):
    manifest, client = job(tmp_path), client_for(tmp_path)
    client.get("/metrics")
    manifest.activity.lines += [
        LineTotal(f"/other.py:{n}", {"running": 100 * SECOND}) for n in range(MAX_LINES)
    ]
    flush(tmp_path, manifest)
    assert "/quokka.py:1" not in client.get("/metrics").text
    public = sums(client.get("/metrics", headers=NO_TOKEN))
    assert public["tracer_line_seconds_total", None, None] == 2 + 100 * MAX_LINES


def test_the_metrics_token_opens_nothing_else_and_a_wrong_one_is_refused(tmp_path):
    job(tmp_path / "job")
    (tmp_path / "token").write_text("scraper\n")
    access = Access.from_environment({"TRACER_METRICS_TOKEN_FILE": str(tmp_path / "token")})
    client = client_for(tmp_path / "job", metrics_token=access.metrics_token)
    scraper = {"Authorization": "Bearer scraper"}
    assert "/quokka.py:1" in client.get("/metrics", headers=scraper).text
    assert client.get("/api/v1/recordings", headers=scraper).status_code == 401
    assert client.get("/metrics", headers={"Authorization": "Bearer stale"}).status_code == 401
