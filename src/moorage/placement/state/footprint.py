"""What a group's tasks are expected to use, beside what they request. Memory is in Mi."""

from collections.abc import Mapping
from itertools import islice

from msgspec import Struct

from moorage.model.resources import Resources
from moorage.model.sizes import BUMP, GUESS, MI
from moorage.model.tasks import Task
from moorage.placement.pipeline.graph import Graph
from moorage.placement.pipeline.peak import peak

GUESSED_CPU = 500
"""Millicores for a task of which nothing is known."""
NEXT_TASKS = 100
"""Only so many are added up, which keeps a very large run quick to plan."""


class Footprint(Struct, frozen=True, cache_hash=True):
    usual: int = 0
    """The most that they use at once, each over its whole time. A task with no size counts with its request."""
    margin: int = 0
    """The most by which one of them is likely to exceed that."""
    ranked: int = 0
    """`usual` with a guess for each task that has no size and requests little. It only ranks nodes, as `cpu` does."""
    cpu: int = 0
    typical: int = 0
    """The most that their usual peaks add up to. This and the rest are 0 where no size exceeds its task's request."""
    largest: int = 0
    """The usual peak of the task that uses most."""
    likely: int = 0
    most: int = 0

    def is_doubtful_on(self, memory: int) -> bool:
        return is_doubtful(self.largest, memory)


EMPTY = Footprint()


def is_doubtful(peak: int, memory: int) -> bool:
    """Whether a node with that memory could not run a task with that peak at all. The size is then stale, or the task
    is lost whatever runs beside it, so nothing is kept for it."""
    return peak > BUMP * memory


def footprint_of(graph: Graph, pods: Mapping[str, int]) -> Footprint:
    """Of the named tasks, each with so many pods."""
    at_once = peak(graph, dict(islice(pods.items(), NEXT_TASKS)), _amounts).resources
    sizes = [task.size for task in map(graph.tasks.__getitem__, pods) if task.size.exceeds(task.requests["memory"])]
    if not sizes:
        return Footprint(at_once["usual"], 0, at_once["ranked"], at_once["cpu"])
    likely = max(size.likely for size in sizes)
    return Footprint(
        at_once["usual"],
        max(size.likely - size.average(size.typical) for size in sizes),
        at_once["ranked"],
        at_once["cpu"],
        at_once["typical"],
        max(size.typical for size in sizes),
        likely,
        max(likely, *(size.memory for size in sizes)),
    )


def _amounts(task: Task) -> Resources:
    size, request = task.size, task.requests["memory"] // MI
    usual = size.average(size.typical) or request
    ranked = usual if size.typical else max(request, GUESS)
    cpu = size.cpu or task.requests["cpu"] or GUESSED_CPU
    return Resources({"usual": usual, "ranked": ranked, "cpu": cpu, "typical": size.typical or request})
