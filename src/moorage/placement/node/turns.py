"""The one order in which a node's waiting pods get room, whether or not they are in a group."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from moorage.model.pods import Pod
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import deadline, is_spent
from moorage.placement.state.ledger import Placement
from moorage.placement.state.phases import Has
from moorage.placement.state.view import View


@dataclass(frozen=True, eq=False, slots=True)
class Turn:
    pod: Pod
    run: str
    placement: Placement | None
    """None for a task that is in no group."""
    exempt: bool
    """Whether no rule of Moorage's own may delay it: its run is not Moorage's, or has spent its budget."""

    @property
    def scheduler_order(self) -> tuple[bool, int, float, bool]:
        """A pod that waits for its volume to be made would not be in the scheduler's way."""
        is_held_up = self.placement is not None and not self.placement.phase.has(Has.OPEN_GATES)
        return is_held_up, -self.pod.priority, self.pod.created, self.placement is not None


def in_order(view: View, placements: Sequence[Placement], ungrouped: Iterable[Pod], reconcile: Reconcile) -> list[Turn]:
    """Runs go in the order of `placements`, and within a run the task that times out first. An exempt pod also goes
    before every pod that the scheduler would try after it."""
    cluster = view.cluster
    ranked: list[tuple[float, Turn]] = []
    for rank, placement in enumerate(placements):
        run = placement.group.run.uid
        ranked += ((rank, Turn(pod, run, placement, is_spent(cluster, pod, reconcile))) for pod in placement.waiting)
    for pod in ungrouped:
        run, is_theirs = cluster.root_of(pod.owner), view.is_placed_by_others(pod)
        turn = Turn(pod, run, None, is_theirs or is_spent(cluster, pod, reconcile))
        ranked.append((len(placements) if is_theirs else _rank_among(view, placements, turn), turn))
    if len(ranked) < 2:
        return [turn for _, turn in ranked]
    ranked.sort(key=lambda each: (each[0], deadline(cluster, each[1].pod), each[1].pod.created))
    return _with_exempt_ones_promoted([turn for _, turn in ranked])


def _rank_among(view: View, placements: Sequence[Placement], turn: Turn) -> float:
    """That of its run's group, or else just before the first younger run."""
    for rank, placement in enumerate(placements):
        if placement.group.run.uid == turn.run:
            return rank
    record = view.cluster.runs.get(turn.run)
    order = (-turn.pod.priority, record.created if record else turn.pod.created)
    return (
        next((rank for rank, placement in enumerate(placements) if placement.group.order[:2] > order), len(placements))
        - 0.5
    )


def _with_exempt_ones_promoted(turns: list[Turn]) -> list[Turn]:
    exempt = deque(sorted((turn for turn in turns if turn.exempt), key=lambda turn: turn.scheduler_order))
    order: dict[Turn, None] = {}
    for turn in turns:
        while exempt and exempt[0].scheduler_order < turn.scheduler_order:
            order.setdefault(exempt.popleft())
        order.setdefault(turn)
    return list(order)
