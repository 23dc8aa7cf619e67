"""The heaviest set of tasks of which none precedes another, by maximum flow.

Each task offers its weight to the tasks after it, and takes up to its weight from those before it: room that is
handed on need not be counted twice. By Dilworth's theorem, the heaviest antichain weighs what cannot be handed on.
The flow is Dinic's, with sets of tasks as integers, so that a pass costs as much on a dense graph as on a sparse one.
"""

from collections.abc import Sequence
from itertools import pairwise

from moorage.placement.pipeline.graph import members


class Antichain:
    """`tasks` is the heaviest antichain within the set `among`, and `weight` is its weight."""

    def __init__(self, among: int, weights: Sequence[int], descendants: Sequence[int]) -> None:
        self._descendants = descendants
        self._weights = {i: weights[i] for i in members(among) if weights[i]}
        self._offered = dict(self._weights)
        self._wanted = dict(self._weights)
        self._among = self._offering = self._wanting = sum(1 << i for i in self._weights)
        self._handed: dict[tuple[int, int], int] = {}
        self._givers = dict.fromkeys(self._weights, 0)
        self.tasks = 0
        while levels := self._levels():
            self._saturate(levels)
        self.weight = sum(self._offered.values())

    def bounds(self, subsets: Sequence[int]) -> list[int]:
        """For each subset, a weight that none of its antichains exceeds: the flow within it is a flow there too."""
        terms = [(1 << i, weight) for i, weight in self._weights.items()]
        terms += [(1 << giver | 1 << taker, -amount) for (giver, taker), amount in self._handed.items() if amount]
        known = {
            subset: min(self.weight, sum([amount for tasks, amount in terms if tasks & subset == tasks]))
            for subset in set(subsets)
        }
        return [known[subset] for subset in subsets]

    def _levels(self) -> list[int]:
        """Givers and takers in turn, by distance from a task with room to offer, up to takers that still want some.

        With no such taker the flow is complete, and the tasks that were reached only as givers are the antichain.
        """
        givers = all_givers = self._offering
        all_takers = 0
        levels: list[int] = []
        while givers:
            takers = 0
            for i in members(givers):
                takers |= self._descendants[i]
            takers &= self._among & ~all_takers
            if takers & self._wanting:
                return [*levels, givers, takers & self._wanting]
            levels += (givers, takers)
            all_takers |= takers
            givers = 0
            for i in members(takers):
                givers |= self._givers[i]
            givers &= ~all_givers
            all_givers |= givers
        self.tasks = all_givers & ~all_takers
        return []

    def _saturate(self, levels: list[int]) -> None:
        """Hands room along paths through the levels until none is left. Dead ends are struck out of `levels`."""
        path: list[int] = []
        while levels[0] and levels[-1]:
            # Late tasks have the fewest takers, so they choose first, and each takes the nearest.
            path = path or [levels[0].bit_length() - 1]
            depth, last = len(path), path[-1]
            if depth == len(levels):
                self._hand_on(path)
                levels[0] &= self._offering
                levels[-1] &= self._wanting
                path = []
            elif onward := levels[depth] & (self._descendants[last] if depth % 2 else self._givers[last]):
                path.append((onward & -onward).bit_length() - 1)
            else:
                levels[depth - 1] ^= 1 << path.pop()

    def _hand_on(self, path: list[int]) -> None:
        """Each giver on the path gives more to the taker after it, and as much less to the taker before it."""
        first, last, handed = path[0], path[-1], self._handed
        amount = min(self._offered[first], self._wanted[last])
        steps = list(pairwise(path))
        for taker, giver in steps[1::2]:
            amount = min(amount, handed[giver, taker])
        for taker, giver in steps[1::2]:
            handed[giver, taker] -= amount
            if not handed[giver, taker]:
                self._givers[taker] ^= 1 << giver
        for giver, taker in steps[::2]:
            handed[giver, taker] = handed.get((giver, taker), 0) + amount
            self._givers[taker] |= 1 << giver
        self._offered[first] -= amount
        self._wanted[last] -= amount
        if not self._offered[first]:
            self._offering ^= 1 << first
        if not self._wanted[last]:
            self._wanting ^= 1 << last
