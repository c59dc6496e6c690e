"""Sends batches to a collector, by the rules of OTLP/HTTP."""

import contextlib
import email.utils
import gzip
import http.client
import logging
import ssl
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import tenacity
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from tracer import __version__
from tracer.export.otlp import Batch
from tracer.export.otlp_settings import Endpoint
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.model.text import decode

_log = logging.getLogger(__name__)
_PROTOBUF = "application/x-protobuf"
_RETRYABLE = (429, 502, 503, 504)
_TOO_LARGE = 413
# Around 0.5 s at first, doubling up to 30 s, and spread by half of that either way.
_BACKOFF = tenacity.wait_exponential(0.25, max=15) + tenacity.wait_random_exponential(0.5, max=30)
_MAX_RESPONSE_BYTES = 4 << 20
_MAX_MESSAGE_LENGTH = 300
_MAX_REMARKS = 5
_CHECK_ENDPOINT = "Check that it is the collector's OTLP/HTTP receiver, usually on port 4318."


class _Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class _Transient(Exception):
    """A failure after which the same request may be sent again."""

    def __init__(self, what: str, retry_after_s: float = 0) -> None:
        super().__init__(what)
        self.retry_after_s = retry_after_s


class Sender:
    """Sends batches over one connection, and counts the spans that were accepted."""

    def __init__(self, endpoint: Endpoint, timeout_s: float, warn: Callable[[str], None]) -> None:
        self.accepted = 0
        self._rejected = 0
        self._endpoint = endpoint
        self._timeout_s = timeout_s
        self._warn = warn
        self._remarks: set[str] = set()
        self._max_spans: int | None = None  # once a request has been too large
        url, timeout_s = endpoint.url, endpoint.timeout_s
        self._connection = (
            http.client.HTTPSConnection(url.netloc, timeout=timeout_s, context=endpoint.tls)
            if endpoint.tls
            else http.client.HTTPConnection(url.netloc, timeout=timeout_s)
        )

    def send(self, batches: Iterable[Batch]) -> None:
        with contextlib.closing(self._connection):
            for batch in batches:
                self._send(batch)
        if self._rejected:
            raise self._failure(f"rejected {self._rejected:,} spans", "See the collector's log.")

    def _send(self, batch: Batch) -> None:
        done = 0
        while part := batch.spans[done:][: self._max_spans]:
            response = self._post_with_retries(Batch(part).request())
            if response.status == _TOO_LARGE and len(part) > 1:
                self._max_spans = len(part) // 2  # the same request must not be sent again
                continue
            rejected = min(max(self._count_rejected(response), 0), len(part))
            self._rejected += rejected
            self.accepted += len(part) - rejected
            done += len(part)

    def _count_rejected(self, response: _Response) -> int:
        if not 200 <= response.status < 300:
            next_step = _CHECK_ENDPOINT
            if response.status in (401, 403):
                next_step = "Give its credentials in OTEL_EXPORTER_OTLP_HEADERS or with --header."
            elif response.status == _TOO_LARGE:
                next_step = "That was a single span: raise the collector's limit on request size."
            raise self._failure(_describe(response), next_step)
        try:
            partial = ExportTraceServiceResponse.FromString(response.body).partial_success
        except DecodeError:
            raise self._failure("answered, but not in OTLP", _CHECK_ENDPOINT) from None
        remark = partial.error_message[:_MAX_MESSAGE_LENGTH]
        if remark and remark not in self._remarks and len(self._remarks) < _MAX_REMARKS:
            self._remarks.add(remark)
            self._warn(f"The collector says: {remark}")
        return int(partial.rejected_spans)

    def _post_with_retries(self, request: bytes) -> _Response:
        body = gzip.compress(request, 1) if self._endpoint.gzip else request
        deadline_s = time.monotonic() + self._timeout_s
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            wait=lambda state: _transient(state).retry_after_s or _BACKOFF(state),
            stop=lambda state: time.monotonic() + state.upcoming_sleep > deadline_s,
            before_sleep=lambda state: self._warn(
                f"{self._endpoint} {_transient(state)}; "
                f"trying again in {state.upcoming_sleep:.1f} s."
            ),
            sleep=time.sleep,
            reraise=True,
        )
        try:
            return retrying(self._attempt, body)
        except _Transient as error:
            next_step = f"{_CHECK_ENDPOINT} --retry-for waits longer."
            raise self._failure(str(error), next_step) from error

    def _attempt(self, body: bytes) -> _Response:
        try:
            response = self._post(body)
        except ssl.SSLCertVerificationError as error:
            raise self._failure(
                f"has a certificate that is not trusted ({error.verify_message})",
                "Name its authority's certificate in OTEL_EXPORTER_OTLP_CERTIFICATE.",
            ) from error
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            raise _Transient(f"gave no answer ({str(error)[:_MAX_MESSAGE_LENGTH]})") from error
        if response.status in _RETRYABLE:
            retry_after_s = _retry_after_s(response.headers.get("Retry-After", ""))
            raise _Transient(_describe(response), retry_after_s)
        return response

    def _post(self, body: bytes) -> _Response:
        url = self._endpoint.url
        headers = {"user-agent": f"dispatch-tracer/{__version__}", **self._endpoint.headers}
        headers["content-type"] = _PROTOBUF
        if self._endpoint.gzip:
            headers["content-encoding"] = "gzip"
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        if self._connection.sock is None:
            self._connection.connect()
        # A server may refuse a request, and hang up, before it has all of it.
        with ignoring(_log, BrokenPipeError, ConnectionResetError):
            self._connection.request("POST", target, body, headers)
        with self._connection.getresponse() as response:
            content = response.read(_MAX_RESPONSE_BYTES)
            if not response.isclosed() or response.status >= 300:
                self._connection.close()
            return _Response(response.status, response.headers, content)

    def _failure(self, what: str, next_step: str) -> TracerError:
        return TracerError(
            f"{self._endpoint} {what}. It has accepted {self.accepted:,} spans.", next_step
        )


def _transient(state: tenacity.RetryCallState) -> _Transient:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _Transient)
    return error


def _describe(response: _Response) -> str:
    message = ""
    if response.headers.get_content_type() == _PROTOBUF:
        # google.rpc.Status starts with the same two fields: a number and a message.
        with ignoring(_log, DecodeError):
            message = ExportTracePartialSuccess.FromString(response.body).error_message
    elif response.headers.get_content_type() != "text/html":
        message = decode(response.body).strip()
    detail = f" ({message[:_MAX_MESSAGE_LENGTH]})" if message else ""
    return f"answered HTTP {response.status}{detail}"


def _retry_after_s(header: str) -> float:
    """Seconds or a date. Zero if it is neither, or past."""
    if header.strip().isdecimal():
        return float(header)
    try:
        return max(0.0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0.0
