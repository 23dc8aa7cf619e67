"""The rule for waiting, for what has no node yet: the first group in the queue, and the oldest task in no group.

Each reserves the one node on which it is expected to start first, and still takes any other that has room sooner.
"""

from collections.abc import Callable
from functools import partial
from heapq import nsmallest
from itertools import islice

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING
from moorage.placement.admission.lending import can_share, is_within_overcommit, passes
from moorage.placement.admission.sizes import would_wait_for_memory
from moorage.placement.state.backfill import Reservation, reserve, reserve_on
from moorage.placement.state.buckets import FEW
from moorage.placement.state.fit import Needs, lacks_room
from moorage.placement.state.groups import GroupState
from moorage.placement.state.queue import Request, WaitingGroup
from moorage.placement.state.view import View
from moorage.placement.state.volumes import can_run


def reserved_against(view: View, group: GroupState, request: Request, wall: float) -> str:
    """The node that is reserved for a group whose turn comes first, unless this one may pass it there."""
    first = view.queue.reserver_before(group)
    if first is None or first.request is None or request.spent:
        return ""
    reservation = _reservation(view, first.request, first.reserved_node, wall)
    if reservation.leaves_room_for(request.size + request.overhead):
        return ""
    # Once it has the node it goes first there, however late it starts.
    starts_now = not would_wait_for_memory(view, request, first.reserved_node, wall)
    return "" if starts_now and passes(view, request, reservation, wall) else first.reserved_node


def node_to_reserve(
    view: View, queued: WaitingGroup, request: Request, allowed: Callable[[str], bool], wall: float
) -> str:
    """For a group that lacks only room. It keeps its node, or what had drained there would be lost."""
    if view.queue.reserver_before(queued.group) or not request.may_borrow:
        return ""
    size = request.size + request.overhead

    def will_do(name: str) -> bool:
        return size.fits(view.cluster.node_state(name).pool) and allowed(name)

    if queued.reserved_node in view.search.suitable(request.needs) and will_do(queued.reserved_node):
        return queued.reserved_node
    names = islice(filter(will_do, view.search.with_spare(request.needs, NOTHING, roomiest_first=True)), FEW)
    return min(names, key=lambda name: (_reservation(view, request, name, wall).start, name), default="")


def must_hold_its_room(view: View, queued: WaitingGroup, request: Request) -> bool:
    """Whether tasks that have no gate pass it on its node. Only a hold stops those, so it needs that node now."""
    cluster, node = view.cluster, view.cluster.node_state(queued.reserved_node)
    newer = (pod for pod in node.pods.values() if pod.role is Role.TASK and pod.created > request.first.created)
    ungated = (pod for pod in newer if pod.node and not pod.pinned and pod.requests & request.size)
    is_passed = any(not view.is_placed_by_others(pod) for pod in ungated)
    may_hold = cluster.holds_work and queued.group.run.holds and view.settings.overcommit > 1
    if not (is_passed and may_hold and can_share(view, queued.group, request, node)):
        return False
    return is_within_overcommit(view, queued.group, request, node, free=NOTHING)


def reserve_for_ungrouped(view: View, wall: float) -> tuple[Pod, str] | None:
    """The oldest pending task of Moorage's runs that some node could take, and its node."""
    cluster, kept = view.cluster, view.reserved_for_ungrouped
    pending = (pod for shape in cluster.pending if shape[3] is Role.TASK for pod in cluster.pending.ids(shape).values())
    ours = (pod for pod in pending if lacks_room(pod) and not view.is_placed_by_others(pod))
    for pod in nsmallest(FEW, ours, key=lambda pod: (-pod.priority, pod.created)):
        if kept and kept[0].uid == pod.uid and _could_take(view, pod, kept[1]):
            return kept
        names = view.search.with_spare(Needs(frozenset([pod.constraints])), NOTHING, roomiest_first=True)
        nodes = [cluster.node_state(name) for name in islice(filter(partial(_could_take, view, pod), names), FEW)]
        if starts := [(reserve_on(cluster, pod, pod.demand, node, wall).start, node.name) for node in nodes]:
            return pod, min(starts)[1]
    return None


def _could_take(view: View, pod: Pod, name: str) -> bool:
    node = view.cluster.node_state(name)
    return pod.demand.fits(node.pool) and can_run(view.cluster, pod, node)


def _reservation(view: View, request: Request, name: str, wall: float) -> Reservation:
    """The groups that are on the node go first, so their later tasks' room does not count. A scout's does."""
    node = view.cluster.node_state(name)
    scouts = [pod.group for pod in node.pods.values() if pod.role is Role.SCOUT]
    spare = node.pool - view.ledger.committed(node, but_scouts_of=scouts)
    tasks = (pod for pod in node.pods.values() if pod.role is Role.TASK)
    return reserve(view.cluster, request.first, request.size + request.overhead, spare, tasks, wall)
