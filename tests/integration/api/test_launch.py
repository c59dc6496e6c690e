import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import httpx
import pytest

from tests.support.recordings import hostile
from tests.support.served import client_for
from tracer.api.queries import Queries
from tracer.api.server.launch import BackgroundServer, open_listener, parse_listen


def get(url, route):
    base, token = url.split("#token=")
    headers = {"Authorization": f"Bearer {unquote(token)}"}
    return httpx.get(base + route, headers=headers, timeout=60, trust_env=False)


@contextlib.contextmanager
def background(path):
    server = BackgroundServer(path, open_listener("127.0.0.1:0"))
    try:
        yield server
    finally:
        server.stop()


def test_a_port_with_an_empty_host_is_ambiguous():
    with pytest.raises(ValueError, match="could mean this host alone or every network"):
        parse_listen(":9747")


def test_a_bare_port_is_on_loopback():
    assert parse_listen("9748") == ("127.0.0.1", 9748)


def test_the_child_is_discreet_and_light(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACER_TOKEN", "my token&more")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "uvicorn.py").write_text("raise SystemExit")
    with background(hostile(Path("rec"))) as server:
        process = Path(f"/proc/{server.pid}")
        assert server.url.endswith("#token=my%20token%26more")
        assert get(server.url, "api/v1/recordings").json()[0]["name"] == "rec"
        assert "tracer_spans_total" in get(server.url, "metrics").text
        assert "my token" not in (process / "cmdline").read_text()
        assert os.getsid(server.pid) == server.pid
        maps = (process / "maps").read_text()
        assert "duckdb" not in maps and "arrow" not in maps
    assert not process.exists()


def test_the_child_spills_to_a_private_folder_that_ends_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with background(hostile(tmp_path / "rec")) as server:
        assert get(server.url, "api/v1/overview").status_code == 200
        (engines,) = tmp_path.glob("tracer-server-*/tracer-*")
        assert engines.parent.stat().st_mode & 0o777 == 0o700
    assert os.listdir(tmp_path) == ["rec"]


def test_only_a_browser_that_asks_for_the_page_loads_the_engine_ahead(tmp_path, monkeypatch):
    prepared = []
    monkeypatch.setattr(Queries, "prepare", lambda _, paths: prepared.append(paths))
    client = client_for(tmp_path)
    assert 'rel="modulepreload" href="static/nest.js"' in client.get("/").text
    assert not prepared
    client.get("/", headers={"Accept": "text/html"})
    assert prepared == [[tmp_path]]


def test_stalled_clients_block_nobody(tmp_path):
    with background(hostile(tmp_path)) as server, contextlib.ExitStack() as clients:
        address = "127.0.0.1", httpx.URL(server.url).port
        unfinished = b"GET /metrics HTTP/1.1\r\nHost: loc"
        never_read = b"GET /static/draw.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1000
        for request in [unfinished] * 50 + [never_read] * 3:
            clients.enter_context(socket.create_connection(address)).sendall(request)
        assert get(server.url, "api/v1/overview").json()["summary"]["spans"] == 1


def test_the_child_dies_with_a_killed_parent(tmp_path):
    program = """
import pathlib, sys
from tracer.api.server.launch import BackgroundServer, open_listener
server = BackgroundServer(pathlib.Path(sys.argv[1]), open_listener("127.0.0.1:0"))
print(server.pid, server.url, flush=True)
input()
"""
    command = [sys.executable, "-c", program, hostile(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid, url = parent.stdout.readline().decode().split()
        assert get(url, "healthz").status_code == 200
        with open(os.pidfd_open(int(pid))) as child:
            parent.kill()
            assert select.select([child], [], [], 60)[0]


def test_serve_prints_its_url_and_ends_cleanly_on_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "tracer", "serve", hostile(tmp_path), "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as serve:
        try:
            url = serve.stdout.readline().decode().split()[-1]
            assert get(url, "api/v1/report").json()["rows"][0]["line"] == 7
        finally:
            serve.send_signal(signal.SIGINT)
        assert (serve.stderr.read(), serve.wait()) == (b"", 0)
