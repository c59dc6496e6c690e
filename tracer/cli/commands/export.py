"""`tracer export`."""

import contextlib
import importlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli.options.own import own_option
from tracer.cli.options.selection import select_option
from tracer.cli.options.time_range import range_options, steps_option
from tracer.cli.options.values import DURATION_OR_ZERO
from tracer.cli.reading import reading, recordings_argument, unix_range, warn
from tracer.model.moments import Moment
from tracer.model.selection import Selection
from tracer.model.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from tracer.export.excerpt import Excerpt
    from tracer.export.otlp_settings import Endpoint
    from tracer.store.reader import Reader

_TABLES = {
    "jsonl": ("spans",),
    "chrome": ("spans",),
    "perfetto": ("spans", "samples"),
    "pprof": ("spans", "samples"),
    "otlp": ("spans",),
}
_TEXT_FORMATS = ("jsonl", "chrome")


@click.command("export")
@recordings_argument
@click.option(
    "--format", "format_", type=click.Choice(list(_TABLES)), default="jsonl", show_default=True
)
@click.option("-o", "--output", metavar="FILE", help="Default: standard output.")
@range_options
@steps_option
@select_option
@own_option
@click.option(
    "--endpoint",
    "url",
    metavar="URL",
    help="Send otlp to this OTLP/HTTP collector.  [default, without -o: "
    "OTEL_EXPORTER_OTLP_ENDPOINT]",
)
@click.option("--header", "headers", metavar="NAME=VALUE", multiple=True, help="For the collector.")
@click.option(
    "--retry-for",
    type=DURATION_OR_ZERO,
    default="60s",
    show_default=True,
    help="How long to keep trying a request that the collector cannot take yet.",
)
def command(
    recordings: list[Path],
    format_: str,
    output: str | None,
    from_: Moment | None,
    to: Moment | None,
    steps: range | None,
    selection: Selection,
    own: tuple[str, ...],
    url: str | None,
    headers: tuple[str, ...],
    retry_for: float,
) -> None:
    """Write recordings in another tool's format, or send them to an OpenTelemetry collector."""
    from tracer.export.excerpt import Excerpt
    from tracer.export.otlp_settings import find_endpoint

    endpoint = find_endpoint(url, headers) if format_ == "otlp" and output is None else None
    if endpoint is None and (url or headers):
        raise click.UsageError("A collector needs --format otlp, an endpoint and no -o.")
    to_terminal = endpoint is None and output in (None, "-") and sys.stdout.isatty()
    if to_terminal and format_ not in _TEXT_FORMATS:
        raise click.UsageError(f"{format_} is binary: name a file with -o.")

    def export(reader: "Reader") -> int:
        with _progress(shown=sys.stderr.isatty() and not to_terminal) as progress:
            task = progress.add_task("exporting", total=None)
            part = Excerpt(reader, from_ns, to_ns, lambda rows: progress.advance(task, rows))
            rows = sum(map(part.count, (*_TABLES[format_], "device_activity")))
            progress.update(task, total=rows)
            if endpoint:
                _send(part, endpoint, retry_for)
            else:
                _write(part, format_, output or "-")
        return rows

    with reading(recordings, own=own, memory_mb=256, threads=2) as whole, _unwinding_on_signals():
        # Unlike a report, an export keeps the spans that cross an end of the range.
        from_ns, to_ns = unix_range(whole, from_, to)
        if steps:
            wanted = whole.between_ns(from_ns, to_ns).for_steps(steps[0], steps[-1])
            from_ns, to_ns = wanted.started_ns, wanted.until_ns
        if not whole.select(selection).analyze(export) and (from_ or to):
            warn(["Nothing was recorded in that range."])


def _write(excerpt: "Excerpt", format_: str, output: str) -> None:
    from tracer.export.output import write_output

    module = importlib.import_module(f"tracer.export.{format_}")
    if format_ == "otlp" and output.endswith((".json", ".jsonl")):
        format_ = "otlp_json"
    write_output(output, getattr(module, f"export_{format_}")(excerpt))


def _send(excerpt: "Excerpt", endpoint: "Endpoint", timeout_s: float) -> None:
    from tracer.export.otlp import batches
    from tracer.export.otlp_http import Sender

    # Through sys.stderr, which a progress bar replaces so as to stay below what is printed.
    sender = Sender(
        endpoint, timeout_s, lambda text: print(f"warning: {printable(text)}", file=sys.stderr)
    )
    sender.send(batches(excerpt))
    print(f"sent {sender.accepted:,} spans to {endpoint}", file=sys.stderr)


def _progress(shown: bool) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not shown
    )


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """So that a partial file is removed."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
