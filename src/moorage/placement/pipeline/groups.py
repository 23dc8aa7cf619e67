"""Which tasks of a run must share a node."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.model.tasks import Claim, Mode, Task
from moorage.placement.pipeline.graph import Graph


class Group(Struct, frozen=True):
    tasks: tuple[Task, ...]
    """In topological order, and only those that have pods."""
    claims: tuple[Claim, ...]
    """Those that tie, in the order of their first use."""


def groups_of(graph: Graph, mode: Mode) -> tuple[Group, ...]:
    """The groups, in the order of their first tasks. Those of lone tasks come last."""
    tasks = [task for task in graph.order if task.pods > 0]
    if mode is Mode.DISABLED or not tasks:
        return ()
    return tuple(map(_group, [tasks] if mode.whole_run else _connected_by_claims(tasks)))


def _group(tasks: Sequence[Task]) -> Group:
    claims = {claim.name: claim for task in tasks for claim in task.claims if claim.ties}
    return Group(tuple(tasks), tuple(claims.values()))


def _connected_by_claims(tasks: Sequence[Task]) -> list[list[Task]]:
    leaders: dict[str, str] = {}

    def leader(claim: str) -> str:
        while (above := leaders.setdefault(claim, claim)) != claim:
            leaders[claim] = leaders[above]
            claim = above
        return claim

    tied = [(task, names) for task in tasks if (names := [claim.name for claim in task.claims if claim.ties])]
    for _, (first, *others) in tied:
        for other in others:
            leaders[leader(other)] = leader(first)
    connected: dict[str, list[Task]] = {}
    for task, names in tied:
        connected.setdefault(leader(names[0]), []).append(task)
    return [*connected.values(), *([task] for task in tasks if task.lone)]
