"""`tracer serve`."""

import contextlib
import os
from pathlib import Path

import click

from tracer.api.server.access import TOKEN_VARIABLE, Access, is_loopback, read_token
from tracer.api.server.launch import login_url, open_listener, parse_listen
from tracer.cli.options.own import own_option
from tracer.cli.reading import keep_fresh, recordings_argument, warn
from tracer.store.recording import open_recording

_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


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
@click.option(
    "--token-file",
    type=_FILE,
    help="Holds the token. Any address but loopback needs this or TRACER_TOKEN.",
)
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    help="Also answer to this host name, or to *.DOMAIN. Repeatable.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its private key, if that is in another file.")
@click.option("--private-metrics", is_flag=True, help="/metrics answers only with a token.")
@own_option
def command(
    recordings: list[Path],
    own: tuple[str, ...],
    listen: str | None,
    token_file: Path | None,
    allow_host: tuple[str, ...],
    tls_cert: Path | None,
    tls_key: Path | None,
    private_metrics: bool,
) -> None:
    """Serve the timeline of saved recordings. Needs no privilege."""
    from tracer.api.app import Service
    from tracer.api.server.runner import (
        create_server,  # slow, and `tracer --help` imports this module
    )

    options = {
        TOKEN_VARIABLE: token_file and read_token(token_file),
        "TRACER_ALLOWED_HOSTS": ",".join(allow_host),
        "TRACER_TLS_CERT": tls_cert,
        "TRACER_TLS_KEY": tls_key,
        "TRACER_PRIVATE_METRICS": private_metrics and "1",
    }
    given = {name: str(value) for name, value in options.items() if value}
    access = Access.from_environment({**os.environ, **given})
    for path in recordings:
        warn(open_recording(path).warnings)
    with open_listener(listen, access) as listener, contextlib.suppress(KeyboardInterrupt):
        if not (access.tls or is_loopback(listener.getsockname()[0])):
            warn(["Without --tls-cert, the token and the data cross the network in the clear."])
        click.echo(f"serving {login_url(listener, access.token, tls=bool(access.tls))}")
        keep_fresh(recordings)
        create_server(Service.of(recordings, own), listener, access).run()
