"""Chooses the few keys that get totals of their own."""

import heapq
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

MAX_EVER = 1000
_HALF_LIFE_NS = 30 * 10**9


class Busiest(Generic[Key]):
    """The keys with most weight lately. One gives up its place only to one twice as busy, and
    only MAX_EVER ever get a place, so the series that they name neither flicker nor pile up."""

    def __init__(self, most: int) -> None:
        self.chosen: set[Key] = set()
        self._most = most
        self._ever: set[Key] = set()
        self._heat: dict[Key, float] = {}

    def update(self, weights: Mapping[Key, int], elapsed_ns: int) -> None:
        cooling = 0.5 ** (max(elapsed_ns, 0) / _HALF_LIFE_NS)
        heat = {key: old * cooling for key, old in self._heat.items()}
        for key, weight in weights.items():
            heat[key] = heat.get(key, 0) + weight
        hottest = heapq.nlargest(MAX_EVER, heat, key=heat.__getitem__)
        self._heat = {key: heat[key] for key in hottest}
        for key in hottest[: self._most]:
            if key not in self.chosen and (key in self._ever or len(self._ever) < MAX_EVER):
                self._consider(key)

    def _consider(self, key: Key) -> None:
        if len(self.chosen) >= self._most:
            coldest = min(self.chosen, key=lambda chosen: self._heat.get(chosen, 0))
            if self._heat[key] <= 2 * self._heat.get(coldest, 0):
                return
            self.chosen.remove(coldest)
        self.chosen.add(key)
        self._ever.add(key)
