"""Where a request names its bucket."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.storage import isolate
from tracer.model.errors import TracerError
from tracer.store.remote.addressing import is_virtual
from tracer.store.remote.bucket import Bucket, StorageError

CONFIG = """\ufeff[default]\r
region = us-east-1\r
\r
[profile cw]\r
s3 =\r
    max_concurrent_requests = 20\r
    addressing_style = virtual  # as the provider asks\r
"""


class VirtualOnlyDouble(BaseHTTPRequestHandler):
    """Stands for a store that refuses a bucket in the path, as Alibaba OSS does."""

    def do_GET(self):
        is_right = self.headers["Host"].startswith("traces.") and self.path.startswith("/?")
        body = (
            b"<ListBucketResult><Contents><Key>fleet/a</Key><Size>7</Size></Contents>"
            b"</ListBucketResult>"
            if is_right
            else b"<Error><Code>SecondLevelDomainForbidden</Code></Error>"
        )
        self.send_response(200 if is_right else 403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path, "")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


def test_the_refusal_names_the_setting_that_cures_it(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), VirtualOnlyDouble) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            # curl takes every name below localhost for loopback, and asks no name server.
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{server.server_port}")
            with pytest.raises(StorageError, match="AWS_S3_ADDRESSING_STYLE=virtual"):
                Bucket("s3://traces/fleet").sizes("")
            monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "virtual")
            assert Bucket("s3://traces/fleet").sizes("") == {"a": 7}
        finally:
            server.shutdown()


def test_stores_that_need_it_get_it_by_default():
    assert all(map(is_virtual, ["cwobject.com", "cwlota.com.", "oss-cn-shanghai.aliyuncs.com"]))
    assert not any(map(is_virtual, ["storage", "127.0.0.1", "notcwobject.com"]))


def test_the_variable_comes_before_the_profile(config, monkeypatch):
    config.write_text(CONFIG)
    assert not is_virtual("storage")
    monkeypatch.setenv("AWS_PROFILE", "cw")
    assert is_virtual("storage")
    monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "Path ")
    assert not is_virtual("cwobject.com")


def test_bad_settings_are_named_without_the_files_content(config, monkeypatch):
    config.write_text("aws_secret_access_key = hunter2\n")
    with pytest.raises(TracerError, match="not a valid AWS config") as error:
        is_virtual("storage")
    assert "hunter2" not in str(error.value)
    monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "dns")
    with pytest.raises(TracerError, match="AWS_S3_ADDRESSING_STYLE is 'dns'"):
        is_virtual("storage")
