"""The order of a run's tasks. A set of tasks is an integer whose bit `i` stands for `Graph.order[i]`."""

import heapq
from collections.abc import Iterator, Sequence

from moorage.model.tasks import Task


class Graph:
    """Tasks with the transitive closure of their `after`, which must name only these tasks and form no cycle."""

    __slots__ = ("ancestors", "descendants", "index", "order", "tasks")

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = {task.name: task for task in tasks}
        self.order = _topological(tasks)
        self.index = {task.name: i for i, task in enumerate(self.order)}
        self.ancestors = [0] * len(tasks)
        self.descendants = [0] * len(tasks)
        # Only edges that no longer path implies are followed back: `finally` alone can add 250,000 others.
        parents: list[list[int]] = []
        for i, task in enumerate(self.order):
            above, nearest = 0, []
            for parent in sorted(map(self.index.__getitem__, task.after), reverse=True):
                if not above >> parent & 1:
                    above |= self.ancestors[parent] | 1 << parent
                    nearest.append(parent)
            self.ancestors[i] = above
            parents.append(nearest)
        for i in reversed(range(len(tasks))):
            below = self.descendants[i] | 1 << i
            for parent in parents[i]:
                self.descendants[parent] |= below

    def precedes(self, a: str, b: str) -> bool:
        """Whether `a` is sure to end before `b` starts."""
        return bool(self.ancestors[self.index[b]] >> self.index[a] & 1)

    def nearest_before(self, name: str, among: int = -1) -> list[Task]:
        """The tasks of the set `among` that precede this one with no other of that set in between."""
        left, nearest = self.ancestors[self.index[name]] & among, []
        while left:
            last = left.bit_length() - 1
            nearest.append(self.order[last])
            left &= ~(self.ancestors[last] | 1 << last)
        return nearest[::-1]


def members(tasks: int) -> Iterator[int]:
    """The positions in a set of tasks, lowest first."""
    while tasks:
        lowest = tasks & -tasks
        yield lowest.bit_length() - 1
        tasks ^= lowest


def _topological(tasks: Sequence[Task]) -> tuple[Task, ...]:
    """Of the tasks that could come next, always the one that was given first."""
    done: set[str] = set()
    order: list[Task] = []
    ready = list(range(len(tasks)))
    waiting: dict[str, list[int]] = {}
    unchecked = [iter(task.after) for task in tasks]
    while ready:
        i = heapq.heappop(ready)
        task = tasks[i]
        if done.issuperset(task.after):
            done.add(task.name)
            order.append(task)
            for woken in waiting.pop(task.name, ()):
                heapq.heappush(ready, woken)
        else:
            waiting.setdefault(next(name for name in unchecked[i] if name not in done), []).append(i)
    if len(done) < len(tasks):
        raise ValueError(f"tasks repeat a name, form a cycle or follow an unknown task: {sorted(waiting)}")
    return tuple(order)
