"""What the commands that read recordings share. Importing it loads no engine."""

import contextlib
import json
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracer.model.errors import TracerError
from tracer.model.moments import EmptyRange, Moment, resolve_range
from tracer.model.text import printable
from tracer.store.locations import find_folders, url_of

if TYPE_CHECKING:
    from tracer.recordings import Recordings

_URLS = "tracer.urls"  # in the context's `meta`: those among the arguments
_REFRESH_SECONDS = 60


def each_once(context: click.Context, _: click.Parameter, given: tuple[Path, ...]) -> list[Path]:
    """Return the recordings that the arguments name. Those in a bucket are downloaded."""
    if context.resilient_parsing:
        return list(given)
    context.meta.setdefault(_URLS, []).extend(filter(None, map(url_of, given)))
    return find_folders(given, lambda text: click.echo(printable(text), err=True))


def exactly_one(context: click.Context, parameter: click.Parameter, given: Path) -> Path:
    """Return the recording that an argument names."""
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


@contextlib.contextmanager
def reading(
    paths: Sequence[Path],
    from_: Moment | None = None,
    to: Moment | None = None,
    ranks: Collection[int] | None = None,
    *,
    own: Sequence[str] = (),
    steps: range | None = None,
    memory_mb: int = 512,
    threads: int = 4,
) -> Iterator["Recordings"]:
    """Open recordings, narrow them as the options say, and print their warnings."""
    from tracer.recordings import Recordings
    from tracer.store.database import Database
    from tracer.store.reader import Reader

    with (
        Database(memory_mb, threads) as database,
        Recordings(Reader(paths, database, own)) as whole,
    ):
        warn(whole.warnings)
        view = whole.between_ns(*unix_range(whole, from_, to))
        view = view if ranks is None else view.for_ranks(*ranks)
        yield view if steps is None else view.for_steps(steps[0], steps[-1])


def unix_range(
    recordings: "Recordings", from_: Moment | None, to: Moment | None
) -> tuple[int | None, int | None]:
    """Return `--from` and `--to` in Unix time."""
    try:
        return resolve_range(from_, to, recordings.started_ns, recordings.until_ns)
    except EmptyRange:
        raise click.UsageError("--from must lie before --to.") from None


def print_json(result: object) -> None:
    click.echo(json.dumps(result, default=vars, indent=2))


def keep_fresh(recordings: list[Path]) -> None:
    """From now on, download what is new under the command's URLs, and append it to `recordings`."""
    if not (urls := click.get_current_context().meta.get(_URLS)):
        return

    def refresh() -> None:
        failing = set()
        while True:
            time.sleep(_REFRESH_SECONDS)
            for url in urls:
                try:
                    recordings.extend(p for p in find_folders([url]) if p not in recordings)
                    failing.discard(url)
                except TracerError as error:
                    if url not in failing:
                        warn([f"{error} Until then, the last download is shown."])
                    failing.add(url)

    threading.Thread(target=refresh, daemon=True).start()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
