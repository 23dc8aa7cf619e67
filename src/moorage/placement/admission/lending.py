"""Whether a waiting group may start on a node that does not have its peak to spare."""

from moorage.model.pods import Pod, Role
from moorage.model.resources import PODS, Resources
from moorage.placement.state.groups import GroupState, floor_of, in_turns
from moorage.placement.state.ledger import Berth
from moorage.placement.state.node import NodeState
from moorage.placement.state.queue import Request
from moorage.placement.state.urgency import Urgency
from moorage.placement.state.view import View


def can_borrow(view: View, group: GroupState, request: Request, node: NodeState) -> bool:
    """The banker's rule. A task gives all its room back when it ends, so an order in which every group finishes
    exists exactly when each task fits the node's pool by itself. The rest keeps lenders' waits short."""
    berths = view.ledger.on_node[node.name]
    if not (request.may_borrow and (berths or any(pod.role is Role.TASK for pod in node.pods.values()))):
        return False
    lenders = [berth for berth in berths if berth.group.run.uid != group.run.uid]
    if _must_let_pass(group, lenders):
        return False
    taken = view.ledger.committed(node, berths, but_scouts_of=[group.id])
    if not (request.first.demand + request.overhead).fits(node.pool - taken):
        return False
    if not _may_lend(view, request, node, lenders, taken):
        return False
    anchors = Resources.total(pod.demand for pod in node.pods.values() if pod.role in (Role.ANCHOR, Role.ASSISTANT))
    pool = node.pool - anchors - request.overhead
    return request.size.fits(pool) and all(floor_of(berth.tasks).fits(pool) for berth in lenders if berth.need)


def _must_let_pass(group: GroupState, lenders: list[Berth]) -> bool:
    """Whether a group that would be served before it on the node is waiting there."""
    waiting = {b.group for b in lenders if b.tasks and not b.stalled and any(not pod.place for pod in b.group.waiting)}
    if not waiting:
        return False
    turns = in_turns([group, *(berth.group for berth in lenders)])
    ahead = turns[: turns.index(group)]
    return any(other in ahead or other.run.namespace == group.run.namespace for other in waiting)


def _may_lend(view: View, request: Request, node: NodeState, lenders: list[Berth], taken: Resources) -> bool:
    if any(berth.held and berth.priority > request.first.priority for berth in lenders):
        return False
    overcommit, wanted = view.settings.overcommit, request.size + request.overhead
    # Slots are not stretched, since anchors keep theirs to the end.
    ceiling = node.pool.without(PODS) * overcommit + Resources({PODS: node.pool[PODS]})
    if overcommit > 1 and request.urgency >= Urgency.WAITED:
        wanted = Resources({PODS: wanted[PODS]})
    committed = Resources.total([taken, *(berth.unused(node) for berth in lenders)])
    return wanted.fits(ceiling - committed)


def outranks_any(view: View, pod: Pod) -> bool:
    return any(priority < pod.priority for priority in (*view.cluster.priorities, *view.ledger.priorities))


def can_outrank(view: View, group: GroupState, request: Request, node: NodeState) -> bool:
    """Whether it fits once lower priorities give way. Each task preempts for itself, and only if it must by then."""
    if not outranks_any(view, request.first):
        return False
    spare = view.ledger.spare_for(request.first, node, but_scouts_of=[group.id])
    if request.urgency >= Urgency.HURRIED and request.floor.fits(node.allocatable):
        staying = (
            pod for pod in node.pods.values() if pod.priority >= request.first.priority and pod.group != group.id
        )
        room = node.pool_for(request.first) - Resources.total(pod.demand for pod in staying)
        must_preempt = request.first.preempts and not request.first.demand.fits(node.free)
        if must_preempt and request.may_borrow and request.first.demand.fits(room):
            return True
    return request.viable and (request.size + request.overhead).fits(spare)


def can_start_in_a_hurry(view: View, group: GroupState, request: Request, node: NodeState) -> bool:
    """Whether its waiting pod fits beside the pods that are there, and its tasks would once those had ended."""
    if not (request.urgency >= Urgency.HURRIED and request.may_borrow and request.floor.fits(node.allocatable)):
        return False
    own_scouts = Resources.total(pod.demand for pod in node.pods.values() if pod.group == group.id)
    free = node.pool - (node.taken - own_scouts)
    # Groups that were booked a moment ago have no pod on the node yet.
    berths = view.ledger.on_node[node.name]
    newcomers = (berth for berth in berths if not (berth.group.has_been_on(node) or berth.kept_waiting))
    for pod in (pod for berth in newcomers for pod in berth.waiting[:1]):
        if not pod.place and pod.demand.fits(free):
            free -= pod.demand
    return request.first.demand.fits(free)
