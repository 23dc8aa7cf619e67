"""The one rule for waiting. The oldest task that waits for a node's room has an expected start there. A younger task
passes it only if it is expected to end by then, or takes none of its room."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.durations import expected_end
from moorage.placement.state.node import NodeState


class Reservation(Struct, frozen=True):
    size: Resources
    start: float
    """When enough tasks are expected to have ended, by the wall clock."""
    spare: Resources
    """What is left beside it then."""
    gap_end: float
    """A task that is expected to end by then may use its room."""

    def lets_pass(self, size: Resources, end: float) -> bool:
        return end <= self.gap_end or self.leaves_room_for(size)

    def leaves_room_for(self, size: Resources) -> bool:
        return not (size - self.spare) & self.size


def reserve(
    cluster: Cluster, pod: Pod, size: Resources, free: Resources, tasks: Iterable[Pod], wall: float
) -> Reservation:
    """For a waiting pod that needs `size`, on a node where `tasks` have their room and `free` is left.

    Durations are only expected, so the tasks that have passed the pod may be the ones that it ends up waiting for. No
    further task passes on their account. Its wait is then bounded by the tasks that came before it, and one more.
    """
    start, room, own_turn, room_in_turn = wall, free, wall, free
    for end, _, task in sorted((expected_end(cluster, task, wall), task.uid, task) for task in tasks):
        if not size.fits(room):
            start, room = end, room + task.demand
        if _came_before(cluster, task, pod):
            own_turn, room_in_turn = end, room_in_turn + task.demand
    return Reservation(size, start, (room & room_in_turn) - size, min(start, own_turn))


def reserve_on(cluster: Cluster, pod: Pod, size: Resources, node: NodeState, wall: float) -> Reservation:
    """With the pods that the node has now."""
    staying = Resources.total(other.demand for other in node.pods.values() if not other.ending)
    running = (other for other in node.pods.values() if other.role is Role.TASK and not other.ending)
    return reserve(cluster, pod, size, node.pool - staying, running, wall)


def _came_before(cluster: Cluster, task: Pod, waiting: Pod) -> bool:
    """Whether it was on the node before the wait began, or is of a run that is no younger."""
    if task.node and cluster.started(task) <= waiting.created:
        return True
    theirs, own = (cluster.runs.get(cluster.root_of(pod.owner)) for pod in (task, waiting))
    return bool(theirs and own and theirs.created <= own.created)
