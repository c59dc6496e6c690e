"""`--select`."""

import click

from tracer.model.selection import Selection


def _parse(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Selection:
    pairs = [text.partition("=") for text in given]
    if bare := next((name for name, sign, _ in pairs if not sign), None):
        raise click.BadParameter(f"{bare!r} is not FIELD=VALUE, such as name=aten::mm.")
    try:
        return Selection.parse((name.strip(), value) for name, _, value in pairs)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


select_option = click.option(
    "--select",
    "selection",
    metavar="FIELD=VALUE",
    multiple=True,
    callback=_parse,
    help="Only what has this kind, name, line, module, model or process. Repeatable.",
)
