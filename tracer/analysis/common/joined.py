"""Spans and samples with their Python line and module joined in, as the Python API shows them."""

from tracer.analysis.common.async_links import CHARGED_STACK
from tracer.store.reader import Reader

_PLACES = """
    SELECT stacks.recording AS of_recording, stack_id AS of_stack, file, line, function, source,
           module_paths[-1] AS module, module_classes[-1] AS module_class
    FROM stored_stacks AS stacks LEFT JOIN stored_frames AS frames
    ON frames.recording = stacks.recording AND frame_id = site_id"""
# A backward node's own stack is at `backward()`. Its module is that of its forward operator.
_SPANS = f"""
    SELECT spans.*, end_ns - start_ns AS duration_ns, own.file, own.line, own.function, own.source,
           CASE WHEN own.module_class IS NULL THEN linked.module ELSE own.module END AS module,
           coalesce(own.module_class, linked.module_class) AS module_class
    FROM stored_spans AS spans
    LEFT JOIN ({_PLACES}) AS own
        ON own.of_recording = recording AND own.of_stack = {CHARGED_STACK}
    LEFT JOIN ({_PLACES}) AS linked
        ON linked.of_recording = recording AND linked.of_stack = link_stack_id"""
_SAMPLES = f"""
    SELECT samples.* EXCLUDE (function), samples.function AS native_function,
           places.* EXCLUDE (of_recording, of_stack)
    FROM stored_samples AS samples
    LEFT JOIN ({_PLACES}) AS places ON of_recording = recording AND of_stack = stack_id"""
# As in `report --by memory`, what backward allocates goes to the forward line.
_ALLOCATIONS = f"""
    SELECT allocations.*, places.* EXCLUDE (of_recording, of_stack)
    FROM stored_allocations AS allocations
    LEFT JOIN ({_PLACES}) AS own ON own.of_recording = recording AND own.of_stack = stack_id
    LEFT JOIN ({_PLACES}) AS places ON places.of_recording = recording AND places.of_stack
        = if(own.module_class IS NULL, coalesce(link_stack_id, stack_id), stack_id)"""
_JOINED = {"spans": _SPANS, "samples": _SAMPLES, "allocations": _ALLOCATIONS}


def joined_views(reader: Reader) -> dict[str, str]:
    """Return the SELECT of every view by name, each after those that it reads."""
    stored = {f"stored_{table}": reader.select(table) for table in reader.segments}
    return stored | {table: _JOINED.get(table, f"FROM stored_{table}") for table in reader.segments}
