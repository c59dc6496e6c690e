"""`tracer upload`."""

import contextlib
import signal
import threading
from pathlib import Path

import click

from tracer.cli.options.values import DURATION, SIZE
from tracer.cli.reading import warn
from tracer.model.errors import TracerError
from tracer.model.text import printable


@click.command("upload")
@click.argument(
    "folders",
    metavar="FOLDER...",
    nargs=-1,
    type=click.Path(path_type=Path, readable=False),
)
@click.argument("url", metavar="s3://BUCKET/PREFIX")
@click.option("--watch", is_flag=True, help="Go on uploading what is new, until stopped.")
@click.option(
    "--interval",
    default="60s",
    type=DURATION,
    help="With --watch, the time between uploads.  [default: 60s]",
)
@click.option(
    "--state",
    type=click.Path(path_type=Path, file_okay=False),
    help="Where rows wait for the bucket.  [default: ~/.local/state/tracer/upload]",
)
@click.option(
    "--max-spool",
    default="2GB",
    type=SIZE,
    show_default=True,
    help="How much may wait there.",
)
def command(
    folders: tuple[Path, ...],
    url: str,
    watch: bool,
    interval: float,
    state: Path | None,
    max_spool: int,
) -> None:
    """Send recordings to S3-compatible storage. Needs no privilege.

    Each FOLDER is a recording, live or finished, or has recordings below it. Only what the bucket
    lacks is sent. Set AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    """
    from tracer.store.remote.bucket import Bucket
    from tracer.store.remote.files import user_folder
    from tracer.store.remote.layout import split_url
    from tracer.store.remote.uploader import Uploader

    if not folders:
        raise click.UsageError("Give a folder, and then where it goes: s3://BUCKET/PREFIX.")
    root, partitions = split_url(url)
    if partitions:
        raise click.UsageError(f"Upload to {printable(root)}: the parts after that are added.")
    for folder in folders:
        if not (watch or folder.exists()):
            raise TracerError(f"{folder} does not exist.", "Name a recording, or a folder of them.")
    bucket = Bucket(url)
    state = state or user_folder("XDG_STATE_HOME", ".local/state") / "upload"
    uploader = Uploader(folders, bucket, state, max_spool, lambda text: warn([text]))
    with contextlib.closing(uploader):
        if watch:
            stop = _stop_on_signals()
            click.echo(f"uploading to {bucket.url} every {interval:g} s", err=True)
            uploader.watch(interval, stop, lambda text: click.echo(text, err=True))
        else:
            uploader.run_once()
    if uploader.problems:
        raise TracerError(
            "Not everything was uploaded.", "Fix the above and run this again: it sends the rest."
        )
    if watch:
        return
    if not uploader.places:
        raise TracerError(
            f"There is no recording in {', '.join(map(str, folders))}.",
            "Name a folder that `tracer attach`, `tracer run` or `tracer daemon` wrote.",
        )
    senders = [uploader.senders[place] for place in sorted(uploader.places)]
    for sender in senders:
        click.echo(sender.url)
    size = sum(sender.bytes_sent for sender in senders)
    click.echo(f"sent {size:,} bytes" if size else "the bucket has it all already", err=True)


def _stop_on_signals() -> threading.Event:
    """The first asks for a last upload; the second ends the process."""
    stop, numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        # The interrupted thread may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in numbers:
        signal.signal(number, handle)
    return stop
