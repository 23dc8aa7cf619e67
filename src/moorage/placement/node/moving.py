"""When a group that waits for its room gives up its node for one that has room to spare."""

from moorage.model.pods import Role
from moorage.placement.backoff import Attempt
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import floor_of
from moorage.placement.state.ledger import Berth
from moorage.placement.state.neighbours import Skew, skew_for_a_new_node
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.refusals import past_refusals
from moorage.placement.state.urgency import Urgency, urgency_of
from moorage.placement.state.view import View
from moorage.placement.timers import RECHECK, Timer


def is_better_off_elsewhere(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether it has long waited for its room, another node has that room to spare, and its claims are free to go.

    In a hurry it waits only for a pod to wind down, and settles for the room of its largest task.
    """
    group = berth.group
    if not berth.waiting or any(pod.uid in node.pods for pod in group.pods):
        return False
    has_waited_long, has_waited_a_while, has_waited = (
        reconcile.lasted(timer, True, group.id) for timer in (Timer.LENT, Timer.FAR_BACK, Timer.KEPT_WAITING)
    )
    if not has_waited:
        return False
    first, others = berth.waiting[0], view.ledger.on_node[node.name]
    skew = skew_for_a_new_node(view, first)
    is_shut_out = not first.demand.fits(node.free) or skew.broken_on(node.name)
    hurried = bool(is_shut_out) and urgency_of(view.cluster, first, reconcile) >= Urgency.HURRIED
    older = (other for other in others if other.group.order < group.order)
    is_far_back = has_waited_a_while and any(not pod.place for other in older for pod in other.waiting)
    leaving = {other.group.id for other in others if other.phase is GroupPhase.LEAVING}
    if not (has_waited_long or is_far_back or hurried or group.id in leaving):
        return False
    reconcile.requeue_after(RECHECK)
    # One at a time, or they would all leave for the same spare room.
    is_its_turn = hurried or not leaving or group.id in leaving
    return is_its_turn and _claims_can_go(view, berth) and _has_a_node_to_go_to(view, berth, skew, hurried, reconcile)


def _claims_can_go(view: View, berth: Berth) -> bool:
    id = berth.group.id
    for key in ((berth.namespace, claim) for claim in berth.claims):
        users = (pod for pod in view.cluster.claim_holders[key] if pod.place and pod.role is not Role.ASSISTANT)
        if view.ledger.with_claim.ids(key).keys() - {id} or any(pod.group != id for pod in users):
            return False
    return True


def _has_a_node_to_go_to(view: View, berth: Berth, skew: Skew, hurried: bool, reconcile: Reconcile) -> bool:
    group = berth.group
    needs = view.needs_of(group, berth.tasks, in_use=False)
    size = (floor_of(berth.tasks) if hurried else group.peak(berth.tasks)) + view.ledger.overhead(berth.namespace)
    # The queue would rather send it back here than to a node that is likely to refuse it.
    barred = {berth.node, *reconcile.paused(Attempt.NODE, group.id), *past_refusals(group, reconcile)}
    roomy = (name for name in view.search.with_spare(needs, size, roomiest_first=True) if name not in barred)
    return any(not (view.ledger.isolation_bars(group, name) or skew.broken_on(name)) for name in roomy)
