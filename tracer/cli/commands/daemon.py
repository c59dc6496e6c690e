"""`tracer daemon`: the daemon itself, and the commands that talk to one."""

import contextlib
import json
import os
import resource
import signal
from pathlib import Path
from typing import Any

import click

from tracer.cli.console import Console, Signals
from tracer.cli.options.pids import TakesPids, pid_option, present_pids
from tracer.cli.options.tracing import trace_options, trace_options_from
from tracer.cli.options.values import BUDGET, duration_option
from tracer.daemon.protocol import Client, socket_path
from tracer.model.options import TraceOptions

_TARGET = click.argument("target", metavar="ID", type=click.IntRange(min=1))
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_FILE = click.Path(path_type=Path)


@click.group("daemon", invoke_without_command=True)
@click.option("--config", type=_FILE, metavar="FILE", help="[default: /etc/tracer/config.toml]")
@click.pass_context
def command(context: click.Context, config: Path | None) -> None:
    """Stay up, trace what rules name or users ask for, and keep the recent past.

    With no command, this is the daemon. The commands talk to one that runs, at TRACER_SOCKET, the
    socket of --config, or /run/tracer/tracer.sock.
    """
    context.obj = config
    if context.invoked_subcommand is None:
        _serve(config and config.absolute())


def _serve(config_path: Path | None) -> None:
    from tracer.capture import host
    from tracer.daemon import privilege
    from tracer.daemon.config import load_config
    from tracer.store import memory_limits

    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # it means reload, even under nohup
    signals = Signals()
    config = load_config(config_path)
    host.require_ready()
    user = privilege.server_user(config.http.user)
    privilege.keep_only_what_is_needed(reading_group=user[1])
    os.umask(0o022)
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    memory_limits.skip_optional_imports()
    memory_limits.share_one_heap()

    from tracer.daemon.service import Daemon

    Daemon(config, config_path, user, Console().say).run(signals)


def _connect() -> contextlib.closing[Client]:
    if (config_path := click.get_current_context().obj) is None:
        return contextlib.closing(Client.connect())
    from tracer.daemon.config import load_config  # it loads pydantic

    return contextlib.closing(Client.connect(socket_path(load_config(config_path).socket)))


def _ask(operation: str, **arguments: Any) -> Any:
    with _connect() as client:
        return client.ask(operation, **arguments)


def _show(result: Any, as_json: bool) -> None:
    from tracer.render.layout import output_width, show
    from tracer.render.targets import render_targets

    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        show(render_targets(result if isinstance(result, list) else [result], output_width()))


@command.command("check")
@click.argument("file", type=_FILE, required=False)
@click.pass_obj
def check(config_path: Path | None, file: Path | None) -> None:
    """Try a config file. This needs no daemon."""
    from tracer.daemon.config import DEFAULT_PATH, load_config
    from tracer.render.layout import plural

    path = file or config_path or DEFAULT_PATH
    click.echo(f"{path} is good: {plural(len(load_config(path).rules), 'rule')}.")


@command.command("list")
@_JSON
def list_targets(as_json: bool) -> None:
    """The targets and snapshots that you may read."""
    _show(_ask("list"), as_json)


@command.command("attach", cls=TakesPids)
@pid_option("The processes.", required=True)
@duration_option
@trace_options(TraceOptions())
@_JSON
def attach(pids: tuple[int, ...], duration: float | None, as_json: bool, **given: Any) -> None:
    """Have processes traced until they exit or are detached, and return."""
    fields = {"duration": duration, **trace_options_from(given).as_json()}
    with _connect() as client:
        _show(client.attach(present_pids(pids, Console().say), **fields), as_json)


@command.command("budget")
@_TARGET
@click.argument("percent", metavar="PERCENT|off", type=BUDGET)
@_JSON
def change_budget(target: int, percent: float | None, as_json: bool) -> None:
    """Change a target's budget."""
    _show(_ask("budget", id=target, budget=percent or "off"), as_json)


@command.command("keep")
@_TARGET
@click.option("--reason", default="It was asked for.", metavar="TEXT", help="To list it with.")
@_JSON
def keep(target: int, reason: str, as_json: bool) -> None:
    """Keep a snapshot of the time around now, as a recording of its own."""
    _show(_ask("keep", id=target, reason=reason), as_json)


@command.command("detach")
@_TARGET
@_JSON
def detach(target: int, as_json: bool) -> None:
    """Stop tracing a target. Its recording stays."""
    _show(_ask("detach", id=target), as_json)


@command.command("remove")
@_TARGET
def remove(target: int) -> None:
    """Detach a target, and remove its recording. Or remove a snapshot."""
    _ask("remove", id=target)


@command.command("fetch")
@_TARGET
@click.option(
    "-o",
    "--output",
    type=_FILE,
    metavar="DIR",
    help="Default: a new dated folder. Never overwrites.",
)
def fetch(target: int, output: Path | None) -> None:
    """Copy a recording or a snapshot, and print the folder."""
    from tracer.daemon.mirror import Mirror
    from tracer.session.caller import caller_ids

    with _connect() as client:
        client.ask("show", id=target)  # before a folder is made
        with contextlib.closing(Mirror(client, target, output, caller_ids())) as mirror:
            mirror.finish()
    click.echo(mirror.path)


@command.command("url")
def url() -> None:
    """Print the URL that logs a browser in to the daemon's page. For root only."""
    click.echo(_ask("url"))
