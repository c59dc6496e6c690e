"""`tracer serve`."""

import contextlib
from pathlib import Path

import click

from tracer.api.launch import choose_token, login_url, open_listener, parse_listen
from tracer.cli.reading import recordings_argument, warn
from tracer.store.recording import open_recording


def _well_formed(_: click.Context, __: click.Parameter, listen: str | None) -> str | None:
    try:
        if listen is not None:
            parse_listen(listen)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    return listen


@click.command("serve")
@recordings_argument
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_well_formed,
    help="Default: 127.0.0.1:9747, or a free port if that is taken.",
)
def command(recordings: list[Path], listen: str | None) -> None:
    """Serve the timeline of saved recordings. Needs no privilege."""
    from tracer.api.server import serve  # slow to load, and `tracer --help` imports this module

    for path in recordings:
        warn(open_recording(path).warnings)
    token = choose_token()
    with open_listener(listen) as listener, contextlib.suppress(KeyboardInterrupt):
        click.echo(f"serving {login_url(listener, token)}")
        serve(recordings, listener, token)
