"""One tracing session for many tests, since attaching to a framework costs a second or two.

@pytest.fixture(scope="module")
def parts(job, tmp_path_factory):
    return record_parts(tmp_path_factory, job, once=job.linear, twice=lambda: job.linear(2))

def test_twice(parts):
    assert len(parts.twice.spans("op")) == 2 * len(parts.once.spans("op"))
"""

import time
from dataclasses import dataclass
from types import SimpleNamespace

from tests.support.harness import Tracer, attached


@dataclass
class Part:
    """What one piece of work returned, and the spans that began while it ran."""

    result: object
    all_spans: list
    tracer: Tracer

    def spans(self, *kinds):
        return [span for span in self.all_spans if not kinds or span["kind"] in kinds]


def record_parts(tmp_path_factory, target, *options, **works):
    """Calls each of `works` in turn while every call is traced. Gives a Part under each name."""
    runs = {}
    with attached(tmp_path_factory.mktemp("parts") / "recording", target, *options) as tracer:
        for name, work in works.items():
            runs[name] = time.time_ns(), work(), time.time_ns()
    spans = tracer.recording.spans()
    return SimpleNamespace(
        **{
            name: Part(result, [s for s in spans if began <= s["start_ns"] <= ended], tracer)
            for name, (began, result, ended) in runs.items()
        }
    )
