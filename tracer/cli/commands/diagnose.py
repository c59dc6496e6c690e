"""`tracer diagnose`."""

from pathlib import Path

import click

from tracer.analysis.diagnosis.finding import FATAL_KINDS, Finding
from tracer.cli.options.own import own_option
from tracer.cli.options.selection import select_option
from tracer.cli.options.time_range import range_options, steps_option
from tracer.cli.reading import print_json, reading, recordings_argument, warn
from tracer.model.moments import Moment
from tracer.model.selection import Selection
from tracer.render.layout import (
    bold,
    dim,
    duration,
    fit,
    fit_path,
    output_width,
    paragraph,
    plural,
    show,
)
from tracer.store.frames import place

_INDENT = "   "


@click.command("diagnose")
@recordings_argument
@range_options
@steps_option
@select_option
@own_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in nanoseconds.")
def command(
    recordings: list[Path],
    from_: Moment | None,
    to: Moment | None,
    steps: range | None,
    selection: Selection,
    own: tuple[str, ...],
    as_json: bool,
) -> None:
    """Find what costs a job time: stragglers, hangs, syncs, slow loading, leaks and more.

    Each finding has evidence, the line to look at and a next step. For a job on several hosts,
    give all its recordings.
    """
    from tracer.render.head import render_head

    with reading(recordings, from_, to, own=own, steps=steps) as whole:
        view = whole.select(selection)
        summary, diagnosis = view.summary(), view.diagnosis()
    if as_json:
        warn(f"not checked: {text}" for text in diagnosis.unchecked)
        print_json(diagnosis.findings)
        return
    width = output_width()
    lines = [*render_head(summary, width), ""]
    for number, finding in enumerate(diagnosis.findings, 1):
        lines += [*_render(number, finding, width), ""]
    if not diagnosis.findings and diagnosis.lacks_data:
        lines.append("Data is missing. Nothing stands out in what is there.")
    elif not diagnosis.findings and not diagnosis.left_out:
        lines.append("No findings. `tracer report` shows where the time goes.")
    if diagnosis.left_out:
        lines.append(f"Outside the selection: {plural(diagnosis.left_out, 'finding')}.")
    for text in diagnosis.unchecked:
        lines += paragraph(text, width, "Not checked: ")
    show(lines[:-1] if lines[-1] == "" else lines)


def _render(number: int, finding: Finding, width: int | None) -> list[str]:
    evidence, room = finding.evidence, width and width - len(_INDENT)
    cost = f"{duration(finding.lost_ns)} lost" if finding.lost_ns else "cost unknown"
    if finding.kind == "device-bound":  # most of that time is no loss
        cost = f"busy for {duration(evidence['busy_ns'])}"
    title = finding.kind if finding.kind in FATAL_KINDS else f"{finding.kind}: {cost}"
    lines = [bold(f"{number}. {title}"), *paragraph(finding.summary, width, _INDENT)]
    if finding.file:
        lines.append(_INDENT + bold(fit_path(place(finding.file, finding.line), room)))
    if evidence["source"]:
        lines.append(_INDENT + fit(f"│ {evidence['source']}", room))
    for text in evidence["details"]:
        lines += map(dim, paragraph(text, width, _INDENT))
    lines += paragraph(finding.next_step, width, f"{_INDENT}Next: ")
    if lesser := evidence.get("lesser_findings"):
        lines.append(dim(f"{_INDENT}{plural(lesser, 'lesser finding')} of this kind left out."))
    return lines
