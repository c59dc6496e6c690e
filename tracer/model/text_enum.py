"""An enum whose members are their text. Python 3.10 has no `StrEnum`."""

from enum import Enum


class TextEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)
