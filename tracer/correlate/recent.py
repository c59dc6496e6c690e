"""A mapping that stays bounded by forgetting what has not been used for two turns."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Keeps the entries that were put or read since the last `turn` but one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._weight = 0
        self.turns = 0
        self._new: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        value = self._new.get(key)
        if value is None and (value := self._old.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Key, value: Value, weight: int = 1) -> None:
        self._new[key] = value
        self._weight += weight

    @property
    def is_full(self) -> bool:
        return self._weight >= self._limit

    def turn(self) -> None:
        self._old, self._new, self._weight = self._new, {}, 0
        self.turns += 1
