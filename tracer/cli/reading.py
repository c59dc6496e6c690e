"""What the commands that read recordings share."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path

import click

from tracer.model.errors import TracerError
from tracer.model.text import printable

_URLS = "tracer.urls"  # in the context's `meta`: those among the arguments
_REFRESH_SECONDS = 60


def each_once(context: click.Context, _: click.Parameter, given: tuple[Path, ...]) -> list[Path]:
    """The recordings that the arguments name. Those in a bucket are downloaded."""
    paths = []
    for path in given:
        if path.parts[:1] == ("s3:",) and not context.resilient_parsing:  # a Path folds the `//`
            from tracer.store.remote.download import download

            url = "s3://" + "/".join(path.parts[1:])
            context.meta.setdefault(_URLS, []).append(url)
            paths += download(url, lambda text: click.echo(printable(text), err=True))
        else:
            paths.append(path)
    return list({path.resolve(): path for path in paths}.values())


def exactly_one(context: click.Context, parameter: click.Parameter, given: Path) -> Path:
    first, *others = each_once(context, parameter, (given,))
    if others:
        raise click.BadParameter(f"it names {len(others) + 1} recordings; add /recording=ID.")
    return first


recordings_argument = click.argument(
    "recordings",
    metavar="REC...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
    callback=each_once,
)


def keep_fresh(recordings: list[Path]) -> None:
    """From now on, download what is new under the command's URLs, and append it to `recordings`."""
    if not (urls := click.get_current_context().meta.get(_URLS)):
        return
    from tracer.store.remote.download import download

    def refresh() -> None:
        failing = set()
        while True:
            time.sleep(_REFRESH_SECONDS)
            for url in urls:
                try:
                    recordings.extend(
                        p for p in download(url, lambda _: None) if p not in recordings
                    )
                    failing.discard(url)
                except TracerError as error:
                    if url not in failing:
                        warn([f"{error} Until then, the last download is shown."])
                    failing.add(url)

    threading.Thread(target=refresh, daemon=True).start()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
