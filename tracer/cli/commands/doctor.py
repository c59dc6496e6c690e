"""`tracer doctor`: checks the host, and processes on it."""

import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tracer.cli.options.pids import TakesPids, pid_option
from tracer.model.text import printable

if TYPE_CHECKING:
    from tracer.doctor import Check

_COLOURS = {"ok": "green", "limited": "yellow", "failed": "red", "unchecked": None}
_STATUS_WIDTH, _NAME_WIDTH = 11, 15


@click.command("doctor", cls=TakesPids)
@pid_option("Also check this process. No probe goes into it.")
@click.option("--json", "wants_json", is_flag=True, help="Print JSON.")
def command(pids: tuple[int, ...], wants_json: bool) -> None:
    """Check what works on this host and target, and how to fix the rest.

    Exits with 1 if tracing cannot work.
    """
    from tracer import doctor  # slow to load, and `tracer --help` imports this module

    def run(title: str, checks: Iterable["Check"]) -> list["Check"]:
        return list(checks) if wants_json else _show(title, checks)

    checks = run("This host", doctor.check_host())
    for pid in pids:
        checks += run(f"Process {pid}", doctor.check_target(pid))
    can_trace = all(check.status != "failed" for check in checks)
    if wants_json:
        document = {"can_trace": can_trace, "checks": [asdict(check) for check in checks]}
        click.echo(json.dumps(document, indent=2))
    else:
        click.echo("Tracing works." if can_trace else "Tracing cannot work yet.")
    sys.exit(0 if can_trace else 1)


def _show(title: str, checks: Iterable["Check"]) -> list["Check"]:
    """Each as it comes, since some take seconds."""
    click.secho(title, bold=True)
    shown = []
    for check in checks:
        status = click.style(check.status.ljust(_STATUS_WIDTH), fg=_COLOURS[check.status])
        click.echo(f"  {status}{check.name:{_NAME_WIDTH}}{printable(check.detail)}")
        if check.remedy:
            click.echo(f"  {'':{_STATUS_WIDTH + _NAME_WIDTH}}{printable(check.remedy)}")
        shown.append(check)
    click.echo()
    return shown
