"""Debug logging. Each module logs to `logging.getLogger(__name__)`; `--debug` shows it."""

import contextlib
import logging
import os
from collections.abc import Iterator

from tracer.model.text import printable

_VARIABLE = "TRACER_DEBUG"
_FORMAT = "%(asctime)s %(process)d %(name)s: %(message)s"


class _Formatter(logging.Formatter):
    """Masks credentials and escapes what a terminal would obey, since messages quote targets."""

    def format(self, record: logging.LogRecord) -> str:
        from tracer.model.masking.text import mask_text  # helper processes seldom need it

        return "\n".join(map(printable, mask_text(super().format(record)).split("\n")))


def enable_debug() -> None:
    """Log everything to stderr, here and in the helper processes that start from now on."""
    os.environ[_VARIABLE] = "1"
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(_FORMAT))
    logger = logging.getLogger("tracer")
    logger.handlers[:] = [handler]
    logger.setLevel(logging.DEBUG)


def inherit_debug() -> None:
    """Enable debug logging in a helper process if its parent has it."""
    if os.environ.get(_VARIABLE):
        enable_debug()


@contextlib.contextmanager
def ignoring(log: logging.Logger, *errors: type[BaseException]) -> Iterator[None]:
    """Like `contextlib.suppress`, but leave the traceback in the debug log."""
    try:
        yield
    except errors:
        log.debug("ignored", exc_info=True)
