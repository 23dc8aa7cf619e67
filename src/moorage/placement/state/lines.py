"""Sorted lines of waiting groups, so that the first few can be found without looking at the rest."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import Generic

from moorage.placement.state.groups import Order
from moorage.placement.state.index import K


class Lines(Generic[K]):
    def __init__(self) -> None:
        self._lines: dict[K, list[Order]] = {}

    def add(self, key: K, order: Order) -> None:
        insort(self._lines.setdefault(key, []), order)

    def remove(self, key: K, order: Order) -> None:
        line = self._lines[key]
        del line[bisect_left(line, order)]
        if not line:
            del self._lines[key]

    def first(self, key: K, count: int) -> Sequence[str]:
        """The IDs of that many groups from the front."""
        return [order[-1] for order in self._lines.get(key, ())[:count]]

    def ahead_of(self, key: K, order: Order) -> int:
        return bisect_left(self._lines.get(key, ()), order)

    def __contains__(self, key: K) -> bool:
        return key in self._lines

    def __iter__(self) -> Iterator[K]:
        return iter(self._lines)
