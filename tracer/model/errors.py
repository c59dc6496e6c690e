"""Failures that the user can act on."""


class TracerError(Exception):
    """Shown as a cause and a next step, never as a traceback."""

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause} {self.next_step}".strip()
