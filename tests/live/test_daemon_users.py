"""Over the socket, a user may trace and read only what they could ptrace."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.daemons import Daemon, as_user, made_up_user, marker, rule
from tests.support.harness import (
    DEMO_PROBE,
    PROGRAMS,
    TIMEOUT_S,
    TRACER,
    changed_code_bytes,
    line_named,
    wait_until,
)
from tracer.daemon.admission import TargetAccessPolicy
from tracer.daemon.rights import Peer, credentials_of, yama_scope
from tracer.target.files import FileView
from tracer.target.process import Process, Unreadable

ALICE, BOB = made_up_user(), made_up_user()
USERS = "[users]\nyama = false\n"


@pytest.fixture(scope="module")
def running(libdemo):
    with contextlib.closing(Daemon(USERS)) as daemon:
        shutil.copy(libdemo, daemon.folder)
        daemon.home = daemon.folder / "home"
        daemon.home.mkdir()
        os.chown(daemon.home, ALICE, ALICE)
        # Setuid to a user who has nothing, so that it is no danger to the host.
        daemon.setuid_cat = shutil.copy(shutil.which("cat"), daemon.folder)
        os.chown(daemon.setuid_cat, BOB, BOB)
        os.chmod(daemon.setuid_cat, 0o4755)
        yield daemon.start()
        daemon.stop()


@pytest.fixture
def daemon(running):
    yield running
    running.reload(USERS)
    for entry in running.ask("list"):
        running.ask("remove", id=entry["id"])


@pytest.fixture
def start_as(start_target, daemon):
    def start(uid, gid=None, prefix=(), word="-"):
        library = daemon.folder / "libdemo.so"
        program = (sys.executable, PROGRAMS / "user_job.py", library, word)
        return start_target(*prefix, *as_user(uid, gid), *program)

    return start


@pytest.fixture
def attach_as_alice(daemon, attach):
    def attach_as_alice(job, *arguments):
        path = daemon.home / marker()
        return attach(job, *arguments, prefix=as_user(ALICE), path=path, env=daemon.environment)

    return attach_as_alice


def ids_seen_by(uid, daemon):
    listed = daemon.command("list", "--json", prefix=as_user(uid))
    return [entry["id"] for entry in json.loads(listed.stdout)]


def test_attach_needs_no_sudo_and_behaves_as_usual(daemon, start_as, attach_as_alice):
    job, others = start_as(ALICE), start_as(BOB)
    foreign = daemon.ask("attach", pids=[others.pid])
    tracer = attach_as_alice(job, "--listen", "127.0.0.1:0", "--follow")
    assert tracer.announcement.startswith(f"tracing {job.pid} (python")
    job.call("branch", 1, 5)

    url, token = re.search(r"(http://\S+)#token=(\S+)", tracer.announcement).groups()
    options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": TIMEOUT_S}
    wait_until(lambda: tracer.recording.process(job.pid), "the copy names the process")
    served = httpx.get(f"{url}api/v1/recordings", trust_env=False, **options).json()
    assert [each["pids"] for each in served] == [[job.pid]]
    assert daemon.http.get("/api/v1/recordings", **options).status_code == 401
    tracer.wait_for_line(f"Process {job.pid} now")

    recording = tracer.stop()
    line = line_named("native_job.py", "call")
    spans = recording.spans("native")
    assert [span["name"] for span in spans] == ["demo::branch", "demo::leaf", "demo::leaf"] * 5
    assert {span["stack"][0]["line"] for span in spans} == {line}
    assert "×5" in tracer.summary and "Hottest lines" in tracer.summary
    assert recording.manifest["ended_ns"] and recording.manifest["target"].startswith("python")
    assert {path.stat().st_uid for path in recording.path.rglob("*")} == {ALICE}
    wait_until(lambda: not changed_code_bytes(job.pid, "libdemo.so"), "the probes are out")

    own = daemon.wait_for(job.pid, "ended")["id"]
    assert ids_seen_by(ALICE, daemon) == [own]
    for operation in ("fetch", "detach", "keep"):
        refusal = daemon.command(operation, foreign["id"], prefix=as_user(ALICE))
        assert f"There is no target {foreign['id']}" in refusal.stderr
    assert "Use sudo" in daemon.command("url", prefix=as_user(ALICE)).stderr
    assert own not in ids_seen_by(BOB, daemon)


def test_the_target_ends_when_its_attach_is_killed(daemon, start_as, attach_as_alice):
    job = start_as(ALICE)
    attach_as_alice(job).close()
    assert "command that attached" in daemon.wait_for(job.pid, "ended")["reason"]


def test_our_verdict_is_the_kernels(daemon, start_as, start_target):
    def after(call, *arguments, uid=ALICE):
        job = start_as(uid)
        assert getattr(job, call)(*arguments) == 0
        return job.pid

    asker, parent = start_as(ALICE), start_as(ALICE)
    ids = (f"--reuid={ALICE}", f"--regid={ALICE}", "--clear-groups")
    capable = ("setpriv", *ids, "--inh-caps=+net_raw", "--ambient-caps=+net_raw")
    cases = {
        "own": parent.pid,
        "own user namespace": after("enter_user_namespace"),
        "another's user namespace": after("enter_user_namespace", uid=BOB),
        "another user": start_as(BOB).pid,
        "another group": start_as(ALICE, BOB).pid,
        "root": os.getpid(),
        "not dumpable": after("set_dumpable", 0),
        "setuid": parent.start(daemon.setuid_cat),
        "capable": start_target(*capable, "sh", "-c", "echo $$; read line").pid,
    }
    with Process(asker.pid) as process:
        peer = Peer(asker.pid, credentials_of(process))
    ours = {}
    for name, pid in cases.items():
        with Process(pid) as process:
            found = credentials_of(process)
            ours[name] = peer.obstacle(found, yama_scope(), is_descendant=False) is None
            assert (peer.obstacle(found, 0, False) is None) == name.startswith("own"), name
    assert ours == {name: asker.could_ptrace(pid) for name, pid in cases.items()}
    for name in ("another user", "not dumpable"):
        refusal = daemon.command("attach", "--pid", cases[name], prefix=as_user(ALICE))
        assert refusal.returncode == 1 and "You may not trace" in refusal.stderr
    assert daemon.ask("list") == []


def test_root_without_the_capability_is_nobody_special(daemon, start_as):
    entry = daemon.ask("attach", pids=[start_as(ALICE).pid])
    confined = ("setpriv", "--bounding-set=-sys_ptrace")
    assert "no target" in daemon.command("detach", entry["id"], prefix=confined).stderr
    assert daemon.command("detach", entry["id"]).returncode == 0


def test_a_client_in_a_container_names_processes_by_its_own_pids(daemon):
    script = 'sleep 600 & "$@" daemon attach --json --pid $!'
    container = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")
    words = [*container, *as_user(ALICE), "sh", "-c", script, "-", *TRACER]
    answer = subprocess.run(words, capture_output=True, text=True, env=daemon.environment)
    entry = json.loads(answer.stdout)
    assert entry["name"] in (f"sleep@{ALICE}", f"sh@{ALICE}") and entry["pids"] != [2], (
        answer.stderr
    )
    # The same uid in another namespace is someone else.
    assert "not yours" in daemon.command("remove", entry["id"], prefix=as_user(ALICE)).stderr


def test_what_gains_privilege_is_left_out(daemon, start_as):
    job = start_as(ALICE)
    assert daemon.command("attach", "--pid", job.pid, prefix=as_user(ALICE)).returncode == 0
    entry = daemon.wait_for(job.pid)
    privileged, plain = job.start(daemon.setuid_cat), job.start("cat")
    daemon.wait_for_log(f"You may not trace process {privileged}")
    wait_until(lambda: daemon.ask("show", id=entry["id"])["processes"] == [job.pid, plain], "seen")
    job.set_dumpable(0)
    daemon.wait_for_log(f"Process {job.pid} is traced no more")
    assert daemon.ask("detach", id=entry["id"])["state"] == "ended"
    names = {info["pid"]: info["name"] for info in daemon.recording(entry).manifest["processes"]}
    assert names.get(privileged) != "cat"


def test_nothing_is_read_between_a_setuid_exec_and_our_hearing_of_it(daemon, start_as):
    job, secret = start_as(ALICE), daemon.folder / "secret"
    secret.write_text("Bob's")
    secret.chmod(0o600)
    os.chown(secret, BOB, BOB)
    with Process(job.pid) as plain:
        gate = TargetAccessPolicy(Peer(job.pid, credentials_of(plain)), 0)
        with gate.open(job.pid) as guarded:
            views = FileView(plain), FileView(guarded)
            job.tell("become", daemon.setuid_cat)
            wait_until(lambda: plain.status()["Uid"][1] == str(BOB), "it is setuid")
            wait_until(lambda: b"libc" in plain.read_entry("maps"), "it is loaded")
            address = int(plain.read_entry("maps").partition(b"-")[0], 16)
            assert plain.read(address, 4) == b"\x7fELF"
            assert views[0].read(bytes(secret), 100).content == b"Bob's"

            with pytest.raises(Unreadable):
                guarded.read(address, 4)
            assert guarded.read_many([(address, 4)]) == [None]
            assert not guarded.read_entry("maps")
            assert views[1].read(bytes(secret), 100) is None
            for view in views:
                view.close()


def test_a_rules_target_is_open_to_its_user_until_it_holds_more(daemon, start_as, attach_as_alice):
    job = start_as(ALICE, word=(word := marker()))
    daemon.reload(USERS + rule("job", command=word, probes=[DEMO_PROBE[1]], budget="off"))
    entry = daemon.wait_for(job.pid)
    job.call("leaf", 1, 2)
    tracer = attach_as_alice(job)
    job.call("leaf", 1, 3)
    assert len(tracer.stop().spans("native")) == 5
    assert f"traces it already, as target {entry['id']}" in tracer.log
    assert "not yours" in daemon.command("detach", entry["id"], prefix=as_user(ALICE)).stderr

    job.start(daemon.setuid_cat)
    wait_until(lambda: ids_seen_by(ALICE, daemon) == [], "it is closed to her")


def test_the_config_limits_users(daemon, start_as):
    first, second = start_as(ALICE), start_as(ALICE)

    def attach(job, *arguments):
        return daemon.command("attach", "--pid", job.pid, *arguments, prefix=as_user(ALICE)).stderr

    daemon.reload(USERS + "max_targets = 1\nmax_budget = 5")
    assert "at most 5%" in attach(first, "--budget", "off")
    assert attach(first) == ""
    assert "the most allowed" in attach(second)
    daemon.reload("[users]\nallow = false")
    assert "root only" in attach(second)
    assert daemon.entries(first.pid, "ended")


@pytest.mark.parametrize(
    "request_",
    [
        b"GET / HTTP/1.1\n",
        b"null\n",
        b"[" * 50_000 + b"\n",
        b'{"op": ["list"]}\n',
        b'{"op": "show", "id": true}\n',
        b'{"op": "attach"}\n',
        b'{"op": "attach", "pids": [-1], "budget": NaN}\n',
        b" " * 70_000,
    ],
    ids=lambda request_: request_[:20].decode(),
)
def test_a_malformed_request_is_declined(running, request_):
    with socket.socket(socket.AF_UNIX) as silent, socket.socket(socket.AF_UNIX) as link:
        for each in (silent, link):
            each.connect(str(running.socket))
        link.sendall(request_)
        assert json.loads(link.makefile("rb").readline())["fault"] == "invalid"


def test_only_a_recordings_own_files_are_handed_out(daemon, job):
    entry = daemon.ask("attach", pids=[job.pid])
    names = ["../../lock", "target.json", str(daemon.config), "spans/../../../next-id"]
    assert daemon.ask("open", id=entry["id"], names=names) == []
