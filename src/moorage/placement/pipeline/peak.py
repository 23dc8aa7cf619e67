"""The most that a set of tasks can request at once.

Two tasks exclude each other when one precedes the other, or when they share a ReadWriteOncePod claim. Most pipelines
come apart into parts that all overlap, whose peaks add up, and parts that never do, where the largest counts. What
does not come apart is solved as a flow.

The peak is exact with at most one ReadWriteOncePod claim. With several the problem is NP-hard: it is searched within
a fixed effort, and beyond that the result is an upper bound, marked as such.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from moorage.model.resources import SLOT, Resources
from moorage.model.tasks import Access, Task
from moorage.placement.pipeline.antichain import Antichain
from moorage.placement.pipeline.graph import Graph, members

SEARCH_EFFORT = 5000
"""How many tasks, summed over its steps, the search for one resource's peak looks at before it stops branching."""


class Peak(Struct, frozen=True):
    resources: Resources
    """With one pod slot for each pod."""
    tasks: dict[str, tuple[str, ...]]
    """By resource, tasks that together make its peak, in topological order."""
    exact: bool = True
    """False for an upper bound, whose `tasks` include some that share a ReadWriteOncePod claim."""


def _demand(task: Task) -> Resources:
    return task.requests + SLOT


def peak(graph: Graph, pods: Mapping[str, int], weigh: Callable[[Task], Resources] = _demand) -> Peak:
    """The peak of the named tasks, each with so many unfinished pods. Tasks that are not named still order them."""
    weights: dict[str, list[int]] = {}
    sharers: dict[str, int] = {}
    among = 0
    for name, count in pods.items():
        if count <= 0:
            continue
        i, task = graph.index[name], graph.tasks[name]
        among |= 1 << i
        for claim in task.claims:
            if claim.access is Access.ONE_POD:
                sharers[claim.name] = sharers.get(claim.name, 0) | 1 << i
                count = 1
        for resource, amount in weigh(task).items():
            if resource not in weights:
                weights[resource] = [0] * len(graph.order)
            weights[resource][i] = amount * count

    overlaps = _Overlaps(graph, among, list(sharers.values()))
    found = {resource: overlaps.heaviest(weights[resource]) for resource in sorted(weights)}
    return Peak(
        Resources({resource: weight for resource, (weight, _) in found.items()}),
        {
            resource: tuple(graph.order[i].name for i in members(tasks) if weights[resource][i])
            for resource, (_, tasks) in found.items()
        },
        not any(overlaps.contested(tasks) for _, tasks in found.values()),
    )


class _Shape(Enum):
    TASK = auto()
    SIDE_BY_SIDE = auto()
    IN_TURN = auto()
    TANGLED = auto()


class _Overlaps:
    """Which tasks can overlap, taken apart once for all resources."""

    def __init__(self, graph: Graph, among: int, claims: Sequence[int]) -> None:
        self._descendants = graph.descendants
        self._claims = claims
        self._excluded = {i: graph.ancestors[i] | graph.descendants[i] for i in members(among)}
        for sharers in claims:
            for i in members(sharers):
                self._excluded[i] |= sharers
        self._parts = self._take_apart(among)

    def _take_apart(self, among: int) -> list[tuple[int, _Shape, list[int]]]:
        """Each part with its shape and its own parts, which come earlier in the list."""
        beside = {i: among & ~excluded for i, excluded in self._excluded.items()}
        parts: list[tuple[int, _Shape, list[int]]] = []
        pending = [(among, _Shape.TANGLED)] if among else []
        while pending:
            tasks, within = pending.pop()
            if not tasks & (tasks - 1):
                shape, pieces = _Shape.TASK, []
            elif within is not _Shape.IN_TURN and len(pieces := _components(tasks, beside)) > 1:
                shape = _Shape.IN_TURN
            elif within is not _Shape.SIDE_BY_SIDE and len(pieces := _components(tasks, self._excluded)) > 1:
                shape = _Shape.SIDE_BY_SIDE
            else:
                shape, pieces = _Shape.TANGLED, []
            parts.append((tasks, shape, pieces))
            pending += [(piece, shape) for piece in pieces]
        return parts[::-1]

    def heaviest(self, weights: Sequence[int]) -> tuple[int, int]:
        """The weight of the heaviest set of tasks that can overlap, and that set."""
        weight: dict[int, int] = {}
        chosen: dict[int, int] = {}
        tasks, total = 0, len(self._excluded)
        for tasks, shape, pieces in self._parts:
            if shape is _Shape.TASK:
                weight[tasks], chosen[tasks] = weights[tasks.bit_length() - 1], tasks
            elif shape is _Shape.IN_TURN:
                largest = max(pieces, key=weight.__getitem__)
                weight[tasks], chosen[tasks] = weight[largest], chosen[largest]
            elif shape is _Shape.SIDE_BY_SIDE:
                weight[tasks], chosen[tasks] = sum(weight[p] for p in pieces), sum(chosen[p] for p in pieces)
            else:
                effort = SEARCH_EFFORT * tasks.bit_count() // total
                weight[tasks], chosen[tasks] = self._search(tasks, weights, effort)
        return weight[tasks], chosen[tasks]

    def contested(self, tasks: int) -> int:
        """All the users of the ReadWriteOncePod claim that most of these tasks share, if two of them share any."""
        sharers = max(self._claims, key=lambda sharers: (sharers & tasks).bit_count(), default=0)
        return sharers if (sharers & tasks).bit_count() > 1 else 0

    def _search(self, among: int, weights: Sequence[int], effort: int) -> tuple[int, int]:
        """Best first: ignores claims, and where the result breaks one, tries each of its users alone, and none."""
        # Each entry: minus an upper bound, whether it is an estimate, tasks taken, tasks free, the best of those.
        queue = [(0, True, 0, among, 0)]
        solved: dict[int, Antichain] = {}
        branched = False

        def solve(tasks: int) -> Antichain:
            nonlocal effort
            if tasks not in solved:
                effort -= tasks.bit_count()
                solved[tasks] = Antichain(tasks, weights, self._descendants)
            return solved[tasks]

        while True:
            bound, estimate, taken, free, best = heapq.heappop(queue)
            weight = sum(weights[i] for i in members(taken))
            if estimate:
                found = solve(free)
                heapq.heappush(queue, (-weight - found.weight, False, taken, free, found.tasks))
                continue
            sharers = self.contested(best) & free
            if not sharers or (branched and effort <= 0):
                return -bound, taken | best
            branched = True
            effort -= sharers.bit_count()
            others = free & ~sharers
            choices = [(0, 0, others), *((weights[i], 1 << i, others & ~self._excluded[i]) for i in members(sharers))]
            limits = solve(others).bounds([left for _, _, left in choices])
            for (added, task, left), limit in zip(choices, limits, strict=True):
                heapq.heappush(queue, (max(bound, -weight - added - limit), True, taken | task, left, 0))


def _components(tasks: int, neighbours: Mapping[int, int]) -> list[int]:
    """The connected parts of a set, in the order of their first tasks."""
    components = []
    while tasks:
        before = tasks
        frontier = tasks & -tasks
        tasks ^= frontier
        while frontier and tasks:
            i = frontier.bit_length() - 1
            reached = neighbours[i] & tasks
            tasks ^= reached
            frontier ^= reached | 1 << i
        components.append(before ^ tasks)
    return components
