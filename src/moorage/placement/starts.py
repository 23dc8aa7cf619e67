"""When a waiting group is expected to start. It is only told to people, and decides nothing.

The tasks that go before it are booked into their nodes' timetables, in their turn and at their expected lengths.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Self

from msgspec import Struct

from moorage.model.pods import Pod, Role
from moorage.model.resources import PODS, Resources
from moorage.model.sizes import MI
from moorage.model.tasks import Task
from moorage.model.times import format_time
from moorage.placement.admission.request import request_of
from moorage.placement.reasons import Reason
from moorage.placement.state.budget import budget_end, patience_end
from moorage.placement.state.durations import expected_end, first_guess
from moorage.placement.state.groups import GroupState
from moorage.placement.state.node import NodeState
from moorage.placement.state.timetable import Timetable
from moorage.placement.state.view import View

FORESEEABLE = frozenset({Reason.NO_ROOM, Reason.WAITING_FOR_TURN, Reason.LEARNED_SIZE, Reason.CLAIM_QUEUE})
"""The waits that end when other tasks do."""
MOST_NODES, MOST_PODS = 32, 64
"""That are looked at for one group, which bounds the cost in a large cluster and for a large run."""
_BASES = {"history": "going by earlier runs", "guess": "which rests on a guess"}
_SAID = re.compile(rf"Its expected start is ([-\dT:]+Z), ({'|'.join(_BASES.values())})\.")


class Start(Struct, frozen=True):
    time: str
    basis: str
    """`history`, or `guess` where a task that goes before it has never been timed."""

    def __str__(self) -> str:
        return f"Its expected start is {self.time}, {_BASES[self.basis]}."

    @classmethod
    def within(cls, message: str) -> Self | None:
        """Reads it back from an Event."""
        found = _SAID.search(message)
        return cls(found[1], next(key for key, words in _BASES.items() if words == found[2])) if found else None


class Starts:
    def __init__(self, view: View, queue: Sequence[GroupState], wall: float) -> None:
        """`queue` has the first of the groups that wait for a node, in their turn."""
        self._view, self._wall = view, wall
        self._queue: Iterator[GroupState] = iter(queue)
        self._queued = {group.id for group in queue}
        self._tables: dict[str, Timetable] = {}
        self._guessed: set[str] = set()
        """The nodes on which a task has been booked that was never timed."""
        self._starts: dict[str, tuple[float, bool]] = {}

    def of(self, group: GroupState, reason: str) -> Start | None:
        if reason not in FORESEEABLE or not group.waiting:
            return None
        if placement := self._view.ledger.placements.get(group.id):
            self._table(placement.node)
        while group.id in self._queued:
            self._admit(next(self._queue))
        when, is_guess = self._starts.get(group.id, (math.inf, False))
        if reason == Reason.LEARNED_SIZE:
            when = min(when, patience_end(self._view.cluster, group.waiting[0]))
        basis = "guess" if is_guess else "history"
        return Start(format_time(max(when, self._wall)), basis) if when < math.inf else None

    def _table(self, name: str) -> Timetable:
        if name not in self._tables:
            cluster, node = self._view.cluster, self._view.cluster.node_state(name)
            table = self._tables[name] = Timetable(node.pool.without(PODS), self._wall)
            for pod in node.pods.values():
                if pod.role is Role.TASK and pod.node:
                    size = cluster.size_of(pod)
                    room = _room(pod.requests, size.typical, node.pool)
                    table.book(room, self._wall, self._wall, expected_end(cluster, pod, self._wall))
                    if not size.seconds:
                        self._guessed.add(name)
            for placement in self._view.ledger.in_turn(name):
                self._book(placement.group, placement.tasks, name, self._wall)
        return self._tables[name]

    def _admit(self, group: GroupState) -> None:
        view = self._view
        self._queued.discard(group.id)
        request = request_of(view, group, group.waiting, make_do=True)
        first, task = request.first, group.task(request.first)
        least = _room(request.floor.without(PODS), max(each.size.typical for each in request.tasks))
        suitable = map(view.cluster.node_state, view.search.suitable(request.needs))
        nodes = list(islice((node for node in suitable if request.floor.fits(node.pool)), MOST_NODES))
        seconds, spent = self._seconds(task, first), budget_end(view.cluster, first)

        def gap_on(node: NodeState) -> tuple[float, str]:
            room = _room(first.requests, task.size.typical, node.pool)
            return self._table(node.name).first_gap(room, self._wall, seconds, spent), node.name

        large_enough = [node for node in nodes if least.fits(node.pool)] or nodes
        when, name = min(map(gap_on, large_enough), default=(math.inf, ""))
        if when < math.inf:
            self._book(group, request.tasks, name, when)

    def _book(self, group: GroupState, tasks: Sequence[Task], name: str, earliest: float) -> None:
        """`tasks` are in the order of the graph."""
        cluster, table, pool = self._view.cluster, self._tables[name], self._view.cluster.node_state(name).pool
        waiting, is_guess = {group.task_of[pod.uid] for pod in group.waiting}, name in self._guessed
        running = [(group.task_of[pod.uid], pod) for pod in group.pods if pod.node and pod.uid in group.task_of]
        ends: dict[str, float] = {}
        starts, allowance = list[float](), MOST_PODS
        for task in tasks:
            own = [expected_end(cluster, pod, self._wall) for its_task, pod in running if its_task == task.name]
            before = (end for other, end in ends.items() if group.layout.graph.precedes(other, task.name))
            due = max([earliest, *before])
            room, seconds = _room(task.requests, task.size.typical, pool), self._seconds(task, group.model)
            for _ in range(min(group.left.get(task.name, 0) - len(own), allowance)):
                if (start := table.first_gap(room, due, seconds)) < math.inf:
                    table.book(room, self._wall if task.name in waiting else due, start, start + seconds)
                    own.append(start + seconds)
                    if task.name in waiting:
                        starts.append(start)
                    if not task.size.seconds:
                        self._guessed.add(name)
                allowance -= 1
            ends[task.name] = max(own, default=due)
            if allowance <= 0:
                break
        self._starts[group.id] = min(starts, default=math.inf), is_guess

    def _seconds(self, task: Task, like: Pod) -> float:
        return task.size.seconds or first_guess(self._view.cluster, like)


def _room(requests: Resources, typical: int, pool: Resources | None = None) -> Resources:
    """A learned size counts as far as the node has it."""
    learned = Resources({"memory": typical * MI})
    return requests | (learned if pool is None else learned & pool)
