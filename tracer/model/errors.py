"""Failures that the user can act on."""

from tracer.model.text import kebab_case


class TracerError(Exception):
    """A failure that is shown as a cause and a next step, never as a traceback.

    One that any code must recognise is a subclass, which makes its sentences from its fields.
    """

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    @property
    def code(self) -> str:
        return kebab_case(type(self).__name__)

    def __str__(self) -> str:
        return f"{self.cause} {self.next_step}".strip()
