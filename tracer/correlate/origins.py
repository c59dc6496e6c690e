"""Finds the line that a frame of generated code was compiled from."""

from collections.abc import Mapping

from tracer.analysis.frameworks import inductor
from tracer.correlate.recent import Recent
from tracer.correlate.views import ProcessView
from tracer.target.cpython.frames import Frame

_REMEMBERED_LINES = 40_000


class Origins:
    """Reads each generated file once for each object that runs it."""

    def __init__(self) -> None:
        self.table: Recent[tuple[ProcessView, str, int], Mapping[int, inductor.Origin]] = Recent(
            _REMEMBERED_LINES
        )

    def of(self, view: ProcessView, generated: Frame, runner: int) -> Frame | None:
        """`runner` is the address of the object whose method called the generated code."""
        key = view, generated.file, runner
        if (origins := self.table.get(key)) is None:
            origins = _read(view, generated.file, runner)
            self.table.put(key, origins, weight=1 + len(origins))
        if (origin := origins.get(generated.line or 0)) is None:
            return None
        frame = Frame(origin.file, origin.line, origin.function)
        # A graph from the compiler's cache has the lines of whichever program first compiled it.
        return frame if view.locate(frame).source == origin.source else None


def _read(view: ProcessView, file: str, runner: int) -> Mapping[int, inductor.Origin]:
    if not file.endswith(f"/{view.text_attribute(runner, inductor.KEY_ATTRIBUTE)}.py"):
        return {}
    graph = view.text_attribute(runner, inductor.GRAPH_ATTRIBUTE)
    generated = view.generated_text(file)
    return inductor.origins(generated, graph) if generated and graph else {}
