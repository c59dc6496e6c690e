"""`tracer export`."""

from pathlib import Path

import click

from tracer.cli.reading import recordings_argument, warn
from tracer.errors import TracerError
from tracer.export.chrome import export_chrome
from tracer.export.jsonl import export_jsonl
from tracer.store.database import Database
from tracer.store.reader import Reader, read

_FORMATS = {"jsonl": export_jsonl, "chrome": export_chrome}


@click.command("export")
@recordings_argument
@click.option(
    "--format", "format_", type=click.Choice(list(_FORMATS)), default="jsonl", show_default=True
)
@click.option("-o", "--output", default="-", metavar="FILE", help="Default: standard output.")
def command(recordings: list[Path], format_: str, output: str) -> None:
    """Write spans as JSON lines, or as a Chrome trace that Perfetto opens."""

    def write(reader: Reader) -> list[str]:
        try:
            with click.open_file(output, "wb") as file:
                file.writelines(map(str.encode, _FORMATS[format_](reader)))
                file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TracerError(
                f"Cannot write {output}: {error.strerror}.", "Name another file with -o."
            ) from error
        return reader.warnings

    with Database() as database:
        warn(read(recordings, database, write))
