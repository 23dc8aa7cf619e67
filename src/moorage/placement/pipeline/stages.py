"""Where no one node suits all of a group's tasks: which of them go together, and where its volumes may then be made.

The controller and `plan` both ask this, each with its own knowledge of the nodes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from moorage.model.tasks import Claim, Task
from moorage.placement.pipeline.graph import Graph


def next_stage(graph: Graph, tasks: Iterable[Task], joins: Callable[[Task], bool]) -> tuple[Task, ...]:
    """The tasks that can run on one node before the group has to move. `tasks` are in the order of the graph.

    `joins` says whether a task can run where those that it has accepted so far can. One that cannot also keeps out the
    tasks after it, unless the run can do without it.
    """
    stage, cut_off = [], 0
    for task in tasks:
        index = graph.index[task.name]
        if cut_off >> index & 1:
            continue
        if joins(task):
            stage.append(task)
        elif task.is_essential:
            cut_off |= graph.descendants[index]
    return tuple(stage)


def confine(
    places: dict[str, int], users: Mapping[Claim, Sequence[str]], domains: Callable[[Claim], Sequence[int]]
) -> Claim | None:
    """Narrows each task's places to those where its volumes can stay. Returns a claim that then has none, if any.

    A set of places is an integer with a bit for each. `users` names the tasks of each claim whose volume stays in one
    of its `domains`, such as a zone. That keeps those tasks there, and so every other volume that they mount.
    """
    changed = True
    while changed:
        changed = False
        for claim, names in users.items():
            distinct = {places[name] for name in names}
            possible = sum(domain for domain in domains(claim) if all(domain & each for each in distinct))
            if not possible:
                return claim
            changed |= any(each & ~possible for each in distinct)
            places.update((name, places[name] & possible) for name in names)
    return None
