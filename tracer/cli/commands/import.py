"""`tracer import`."""

from pathlib import Path

import click

from tracer.model.text import printable


@click.command("import")
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
)
@click.option(
    "-o",
    "--output",
    metavar="REC",
    type=click.Path(path_type=Path, readable=False),
    help="The folder to write.  [default: a new one here]",
)
def command(files: tuple[Path, ...], output: Path | None) -> None:
    """Make a recording from the JSON traces of torch.profiler. Needs no privilege.

    Each FILE is a trace, gzipped or not, or a folder of them. Give the traces of all ranks of a job
    together.
    """
    from tracer.cli.commands.report import print_summary
    from tracer.importer.recording import import_traces

    def on_file(file: Path) -> None:
        click.echo(f"reading {printable(str(file))}", err=True)

    print_summary(import_traces(files, output, on_file))
