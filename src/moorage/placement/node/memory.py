"""The rule for waiting, for the memory that a node's tasks are expected to use beyond their requests."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.model.sizes import MI, NEGLIGIBLE
from moorage.model.wording import learned_size
from moorage.placement.node.turns import Turn
from moorage.placement.reasons import UNTIL_MEMORY_IS_FREE, Reason, Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.backfill import Reservation, reserve
from moorage.placement.state.budget import patience_end
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.durations import expected_duration, expected_end
from moorage.placement.state.ledger import Placement
from moorage.placement.state.memory import expected_peak, lacks_memory, memory_of, tasks_beside
from moorage.placement.state.node import NodeState

LOOKS = 40
"""A waiting task is looked at this often in its own length, since the peaks in its way pass with no event."""
SHORTEST_PAUSE = 0.25


class MemoryTurns:
    def __init__(self, cluster: Cluster, node: NodeState, pods: Mapping[str, Pod], reconcile: Reconcile) -> None:
        """`pods` are those that have room on the node, and grow as more are admitted."""
        self._cluster, self._node, self._pods, self._reconcile = cluster, node, pods, reconcile
        self._first_to_wait: Turn | None = None

    def keeps_waiting(self, turn: Turn) -> bool:
        cluster, pod, wall = self._cluster, turn.pod, self._reconcile.wall
        if not cluster.uses_sizes(pod):
            return False
        lacks = lacks_memory(cluster, pod, self._pods, self._node, wall)
        if not (lacks or self._is_in_the_way(turn)) or self._reconcile.reached_stamp(patience_end(cluster, pod)):
            return False
        self._first_to_wait = self._first_to_wait or turn
        self._reconcile.requeue_after(max(expected_duration(cluster, pod) / LOOKS, SHORTEST_PAUSE))
        return True

    def _is_in_the_way(self, turn: Turn) -> bool:
        cluster, first, wall = self._cluster, self._first_to_wait, self._reconcile.wall
        if first is None or first.run == turn.run:
            return False
        peak, _ = expected_peak(cluster, turn.pod, self._node)
        reservation = reserve_memory(cluster, first.pod, self._pods, self._node, wall)
        return peak > NEGLIGIBLE and not reservation.lets_pass(_memory(peak), expected_end(cluster, turn.pod, wall))


def memory_wait(placement: Placement, pod: Pod) -> Wait:
    task = placement.group.task(pod)
    size = learned_size(placement.group.run, [task])
    cause = size or f"Task {task.title} needs {pod.requests}, and other tasks are known to use more than they request."
    busy = f"Node {placement.node} does not have that beside the tasks there."
    return Wait(Reason.LEARNED_SIZE, f"{cause} {busy} {UNTIL_MEMORY_IS_FREE}")


def reserve_memory(cluster: Cluster, pod: Pod, pods: Mapping[str, Pod], node: NodeState, wall: float) -> Reservation:
    """By when enough of the tasks among `pods` are expected to have ended."""
    peaks = {other: expected_peak(cluster, other, node) for other in tasks_beside(pod, pods)}
    tasks = [replace(other, demand=_memory(peak)) for other, (peak, _) in peaks.items()]
    own, margin = expected_peak(cluster, pod, node)
    size = min(own + max([margin, *(theirs for _, theirs in peaks.values())]), memory_of(node))
    free = memory_of(node) - sum(peak for peak, _ in peaks.values())
    # Where the node is overfull, that much more must come free.
    return reserve(cluster, pod, _memory(size - min(free, 0)), _memory(free), tasks, wall)


def _memory(mebibytes: int) -> Resources:
    return Resources({"memory": mebibytes * MI})
