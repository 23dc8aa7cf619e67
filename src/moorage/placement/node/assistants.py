"""Whether a gated pod of Tekton's assistant can go to its group's node."""

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.placement.node.holds import slots_are_short
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import floor_of
from moorage.placement.state.ledger import Placement
from moorage.placement.state.neighbours import clashes, repels
from moorage.placement.state.node import NodeState
from moorage.placement.state.steering import assistants_of
from moorage.placement.state.view import View
from moorage.placement.state.volumes import can_run
from moorage.placement.writes import Ungate


def assistant_to_send(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> Pod | None:
    for pod in assistants_of(view.cluster, placement.group):
        if not pod.gated or pod.deleting or pod.other_gates or reconcile.is_denied(Ungate, pod.uid):
            continue
        is_welcome = can_run(view.cluster, pod, node) and not is_repelled(view, pod, placement)
        is_welcome = is_welcome and not _meets_a_rival(view, pod, node)
        if is_welcome and _has_room(view, pod, placement, node) and _can_have_claims(view, pod, placement):
            return pod
    return None


def is_repelled(view: View, pod: Pod, placement: Placement) -> bool:
    """Tekton gives it the affinity of the run's pod template, which may be about assistants or about the tasks."""
    groups = (placement.group, *(other.group for other in view.ledger.on_node[placement.node]))
    return any(clashes(view.cluster, pod, group) for group in groups)


def _meets_a_rival(view: View, pod: Pod, node: NodeState) -> bool:
    """In Tekton's isolating mode assistants keep each other off a node, also where Moorage lets their runs share it."""
    others = (other for other in node.pods.values() if other.role is Role.ASSISTANT and other.uid != pod.uid)
    return any(repels(view.cluster, pod, other) or repels(view.cluster, other, pod) for other in others)


def _has_room(view: View, pod: Pod, placement: Placement, node: NodeState) -> bool:
    """It takes only room that no task wants, since it may have a priority that lets it preempt."""
    # The last pod slots are for tasks and their holds.
    if slots_are_short(node.free, NOTHING):
        return False
    if not pod.requests:
        return True
    placements = (
        placement,
        *(other for other in view.ledger.on_node[node.name] if other.group.id != placement.group.id),
    )
    waiting = Resources.total(other.demand for each in placements for other in each.waiting if not other.place)
    lasting = Resources.total(other.demand for other in node.pods.values() if other.role is not Role.TASK)
    left = node.pool - lasting - pod.demand
    return pod.demand.fits(node.free - waiting) and all(floor_of(each.tasks).fits(left) for each in placements)


def _can_have_claims(view: View, pod: Pod, placement: Placement) -> bool:
    for name in pod.claims:
        claim = view.cluster.claims.get((pod.namespace, name))
        elsewhere = view.ledger.wanted_on((pod.namespace, name)).keys() - {placement.node}
        if claim is None or (elsewhere and claim.access.attaches):
            return False
    return not view.is_in_the_way(pod, placement)
