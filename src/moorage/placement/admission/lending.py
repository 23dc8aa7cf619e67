"""Whether a waiting group may start on a node that does not have its peak to spare."""

from moorage.model.pods import Pod, Role
from moorage.model.resources import PODS, Resources
from moorage.placement.reconcile import Lack
from moorage.placement.state.backfill import Reservation, reserve_on
from moorage.placement.state.durations import first_guess
from moorage.placement.state.groups import GroupState, floor_of, in_turns
from moorage.placement.state.ledger import Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.queue import Request
from moorage.placement.state.view import View


def can_borrow(view: View, group: GroupState, request: Request, node: NodeState, wall: float) -> bool:
    """Whether it can start at once in room that other runs will need, or will give back."""
    if not request.first.demand.fits(node.pool) or not can_share(view, group, request, node):
        return False
    free = _unclaimed(view, group, node)
    if not (request.first.demand + request.overhead).fits(free):
        return False
    if not is_within_overcommit(view, group, request, node, free):
        return False
    waiting = (placement for placement in _ahead_of(view, group, node) if placement.lacks is Lack.ROOM)
    older = next((pod for placement in waiting for pod in placement.waiting if not pod.place), None)
    return not older or passes(view, request, reserve_on(view.cluster, older, older.demand, node, wall), wall)


def can_share(view: View, group: GroupState, request: Request, node: NodeState) -> bool:
    """The banker's rule. A task gives all its room back when it ends, so an order in which every group finishes
    exists exactly when each task fits the node's pool by itself."""
    is_busy = node.name in view.ledger.on_node or any(pod.role is Role.TASK for pod in node.pods.values())
    if not (request.may_borrow and is_busy):
        return False
    lenders = _lenders(view, group, node)
    if any(placement.held and placement.priority > request.first.priority for placement in lenders):
        return False
    anchors = Resources.total(pod.demand for pod in node.pods.values() if pod.role in (Role.ANCHOR, Role.ASSISTANT))
    pool = node.pool - anchors - request.overhead
    return request.size.fits(pool) and all(floor_of(each.tasks).fits(pool) for each in lenders if each.need)


def passes(view: View, request: Request, reservation: Reservation, wall: float) -> bool:
    """A group passes an older task as a whole, since its later tasks would otherwise be stuck behind that one."""
    guess = first_guess(view.cluster, request.first)
    duration = sum(task.size.seconds or guess for task in request.tasks)
    return reservation.lets_pass(request.size + request.overhead, wall + duration)


def _lenders(view: View, group: GroupState, node: NodeState) -> list[Placement]:
    return [placement for placement in view.ledger.on_node[node.name] if placement.group.run.uid != group.run.uid]


def _unclaimed(view: View, group: GroupState, node: NodeState) -> Resources:
    """The room that no pod has, or is about to be given."""
    placements = view.ledger.on_node[node.name]
    return _beside_newcomers(node.pool - view.ledger.committed(node, placements, but_scouts_of=[group.id]), placements)


def _beside_newcomers(free: Resources, placements: list[Placement]) -> Resources:
    """The pods of a group that got its node a moment ago are not on the node yet."""
    for pod in (pod for placement in placements if placement.lacks is Lack.NOTHING for pod in placement.waiting):
        if not pod.place and pod.demand.fits(free):
            free -= pod.demand
    return free


def _ahead_of(view: View, group: GroupState, node: NodeState) -> list[Placement]:
    """The groups of other runs that would be served before it there."""
    placements = {placement.group: placement for placement in _lenders(view, group, node)}
    turns = in_turns([group, *placements])
    return [placements[other] for other in turns[: turns.index(group)]]


def is_within_overcommit(view: View, group: GroupState, request: Request, node: NodeState, free: Resources) -> bool:
    """Unless lending is off, only the peaks that go before it count, and none keeps it from room that stands idle."""
    overcommit, wanted = view.settings.overcommit, request.size + request.overhead
    placements, lenders = view.ledger.on_node[node.name], _lenders(view, group, node)
    promised = view.ledger.committed(node, [each for each in placements if each not in lenders], [group.id])
    if overcommit == 1:
        return wanted.fits(node.pool - promised)
    # Slots are not stretched, since anchors keep theirs to the end.
    if wanted[PODS] > (node.pool - promised)[PODS]:
        return False
    ahead = _ahead_of(view, group, node)
    before_it = view.ledger.committed(node, [each for each in placements if each not in ahead], [group.id])
    return wanted.fits(free) or wanted.without(PODS).fits(node.pool * overcommit - before_it)


def outranks_any(view: View, pod: Pod) -> bool:
    return any(priority < pod.priority for priority in (*view.cluster.priorities, *view.ledger.priorities))


def can_outrank(view: View, group: GroupState, request: Request, node: NodeState) -> bool:
    """Whether it fits once lower priorities give way. Each task preempts for itself, and only if it must by then."""
    if not outranks_any(view, request.first):
        return False
    spare = view.ledger.spare_for(request.first, node, but_scouts_of=[group.id])
    if request.spent and request.floor.fits(node.allocatable):
        staying = (
            pod for pod in node.pods.values() if pod.priority >= request.first.priority and pod.group != group.id
        )
        room = node.pool_for(request.first) - Resources.total(pod.demand for pod in staying)
        must_preempt = request.first.preempts and not request.first.demand.fits(node.free)
        if must_preempt and request.may_borrow and request.first.demand.fits(room):
            return True
    return request.viable and (request.size + request.overhead).fits(spare)


def can_start_regardless(view: View, group: GroupState, request: Request, node: NodeState) -> bool:
    """For a group whose budget is spent: whether its waiting pod fits beside the pods that are there, and its tasks
    would once those had ended."""
    if not (request.spent and request.may_borrow and request.floor.fits(node.allocatable)):
        return False
    free = _beside_newcomers(node.free_for(group.id), view.ledger.on_node[node.name])
    return request.first.demand.fits(free)
