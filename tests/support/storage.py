"""S3 for tests: SeaweedFS on loopback, and a double that is a folder."""

import contextlib
import io
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tests.support.paths import ENVIRONMENTS
from tests.support.recordings import MS

WEED = ENVIRONMENTS / "seaweedfs/bin/weed"
KEY, SECRET = "test-key", "test-secret"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def isolate(monkeypatch, folder, endpoint):
    """No SDK may find anything to contact but `endpoint`."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "XDG_CACHE_HOME": folder / "cache",
        "XDG_STATE_HOME": folder / "state",
    }.items():
        monkeypatch.setenv(name, str(value))


def add_flush(builder, spans=3):
    """One more flush, with a new stack. Span ids count from 1, and times rise with them."""
    stack = builder.line(builder._spans + 1, "work()")
    for _ in range(spans):
        builder.span("aten::add", builder._spans * 10 * MS, MS, stack)
    builder.samples(spans, stack, start=(builder._spans - spans) * 10 * MS)
    builder.manifest.processes[0].until_ns = builder.manifest.started_ns + builder._spans * 10 * MS
    builder.flush()
    return builder._spans


def globbed(files, root, table, column):
    """A column of every object of a table, as a reader would see it who knows no rules."""
    found = files.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    values = []
    for info in found:
        if info.is_file and f"/{table}/" in info.path:
            with files.open_input_file(info.path) as file:
                values += pq.ParquetFile(file).read([column])[column].to_pylist()
    return sorted(values)


class FolderDouble:
    """Stands for Arrow's S3 client. `fault` is None, `down`, `unanswered` or `late`."""

    def __init__(self, folder):
        self.folder = folder
        self.fault = None
        self.puts = []
        self._in_flight = []
        folder.mkdir(exist_ok=True)
        self.files = fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())

    def __getattr__(self, name):
        if self.fault == "down":
            raise OSError("AWS Error NETWORK_CONNECTION")
        return getattr(self.files, name)

    @contextlib.contextmanager
    def open_output_stream(self, key, compression):
        content = io.BytesIO()
        yield content
        if self.fault == "late":
            self._in_flight.append((key, content.getvalue()))
        elif self.fault != "down":
            self._write(key, content.getvalue())
        if self.fault:
            raise OSError("AWS Error NETWORK_CONNECTION")

    def deliver_late_requests(self):
        while self._in_flight:
            self._write(*self._in_flight.pop())

    def _write(self, key, content):
        self.puts.append(key)
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_bytes(content)


class SeaweedFS:
    def __init__(self, folder):
        if not WEED.exists():
            pytest.skip("needs SeaweedFS: run scripts/setup-seaweedfs.sh")
        self._folder = folder
        names = [f"{s}.port{k}" for s in ("master", "volume", "filer", "s3") for k in ("", ".grpc")]
        with contextlib.ExitStack() as held:
            self._ports = {
                name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in names
            }
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    @property
    def files(self):
        return fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            request_timeout=60,
            connect_timeout=60,
        )

    def start(self):
        options = {
            **self._ports,
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 16,
            "volume.minFreeSpace": 0,
            "volume.preStopSeconds": 0,
            "filer.localSocket": self._folder / "filer.sock",
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.localSocket": self._folder / "s3.sock",
            "s3.domainName": "localhost",  # curl takes every name below it for loopback
            "s3.port.iceberg": 0,
        }
        with open(self._folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [WEED, "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._folder,
                env={"HOME": str(self._folder), "AWS_EC2_METADATA_DISABLED": "true"},
                stdout=log,
                stderr=log,
            )
        wait_for(self._takes_objects)

    def kill(self):
        self.process.kill()
        self.process.wait()
        for port in self._ports.values():  # it has no option for where these go
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()

    def _takes_objects(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        try:
            socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
            self.files.create_dir("traces")
            with self.files.open_output_stream("traces/ready") as file:
                file.write(b"yes")
        except OSError:
            return False
        return True
