"""`tracer export`."""

import contextlib
import importlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.cli.options.time_range import Moment, parse_moment
from tracer.cli.options.values import DURATION_OR_ZERO
from tracer.cli.reading import recordings_argument, warn
from tracer.model.errors import TracerError
from tracer.model.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from tracer.export.otlp_settings import Endpoint
    from tracer.export.selection import Selection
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
@click.option(
    "--from",
    "from_",
    metavar="TIME",
    callback=parse_moment,
    help="Since the start (1.5, 200ms, 2m), before the end (-10s), or an ISO date and time.",
)
@click.option("--to", metavar="TIME", callback=parse_moment, help="Likewise.")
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
    url: str | None,
    headers: tuple[str, ...],
    retry_for: float,
) -> None:
    """Write recordings in another tool's format, or send them to an OpenTelemetry collector."""
    from tracer.export.otlp_settings import find_endpoint
    from tracer.export.selection import Selection
    from tracer.store.database import Database
    from tracer.store.reader import read

    endpoint = find_endpoint(url, headers) if format_ == "otlp" and output is None else None
    if endpoint is None and (url or headers):
        raise click.UsageError("A collector needs --format otlp, an endpoint and no -o.")
    to_terminal = endpoint is None and output in (None, "-") and sys.stdout.isatty()
    if to_terminal and format_ not in _TEXT_FORMATS:
        raise click.UsageError(f"{format_} is binary: name a file with -o.")

    def export(reader: "Reader") -> list[str]:
        with _progress(shown=sys.stderr.isatty() and not to_terminal) as progress:
            task = progress.add_task("exporting", total=None)
            bounds = _bounds(reader, from_, to)
            selection = Selection(reader, *bounds, lambda rows: progress.advance(task, rows))
            rows = sum(map(selection.count, _TABLES[format_]))
            progress.update(task, total=rows)
            if endpoint:
                _send(selection, endpoint, retry_for)
            else:
                _write(selection, format_, output or "-")
        is_empty = (from_ or to) and not rows
        return reader.warnings + (["Nothing was recorded in that range."] if is_empty else [])

    with Database(memory_mb=256, threads=2) as database, _unwinding_on_signals():
        warn(read(recordings, database, export))


def _bounds(reader: "Reader", *moments: Moment | None) -> tuple[int | None, int | None]:
    started_ns, until_ns = reader.started_ns, reader.until_ns
    from_ns, to_ns = (m.unix_ns(started_ns, until_ns) if m else None for m in moments)
    if from_ns is not None and to_ns is not None and from_ns >= to_ns:
        raise click.UsageError("--from must lie before --to.")
    if (from_ns or 0) > until_ns or (to_ns is not None and to_ns <= started_ns):
        raise TracerError(
            "That range lies outside the recording.",
            f"It lasts {(until_ns - started_ns) / 1e9:,.3f} s; times count from its start.",
        )
    return from_ns, to_ns


def _write(selection: "Selection", format_: str, output: str) -> None:
    from tracer.export.output import write_output

    module = importlib.import_module(f"tracer.export.{format_}")
    if format_ == "otlp" and output.endswith((".json", ".jsonl")):
        format_ = "otlp_json"
    write_output(output, getattr(module, f"export_{format_}")(selection))


def _send(selection: "Selection", endpoint: "Endpoint", timeout_s: float) -> None:
    from tracer.export.otlp import batches
    from tracer.export.otlp_http import Sender

    # Through sys.stderr, which a progress bar replaces so as to stay below what is printed.
    sender = Sender(
        endpoint, timeout_s, lambda text: print(f"warning: {printable(text)}", file=sys.stderr)
    )
    sender.send(batches(selection))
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
