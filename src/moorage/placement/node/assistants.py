"""Which gated pods of Tekton's assistant go to a node. The holds make way for them, as for a task."""

from collections.abc import Iterator, Sequence

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.placement.backoff import Attempt
from moorage.placement.node.holds import slots_are_short
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import floor_of
from moorage.placement.state.ledger import Berth
from moorage.placement.state.neighbours import clashes
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.steering import assistants_of
from moorage.placement.state.view import View
from moorage.placement.state.volumes import can_run
from moorage.placement.timers import RECHECK


def assistants_to_send(
    view: View, node: NodeState, berths: Sequence[Berth], free: Resources, reconcile: Reconcile
) -> Iterator[Pod]:
    """`free` is the room that no pod has or was promised."""
    lasting = Resources.total(other.demand for other in node.pods.values() if other.role is not Role.TASK)
    for berth in berths if view.cluster.assistants else ():
        is_settled = berth.phase in (GroupPhase.ACTIVE, GroupPhase.IDLE)
        for pod in assistants_of(view.cluster, berth.group) if is_settled else ():
            if not pod.gated or pod.deleting or reconcile.paused(Attempt.PIN, pod.uid):
                continue
            reconcile.requeue_after(RECHECK)
            left = node.pool - lasting - pod.demand
            has_room = pod.demand.fits(free) and all(floor_of(each.tasks).fits(left) for each in berths)
            # The last pod slots are for tasks and their holds.
            has_room &= not slots_are_short(free, NOTHING)
            is_welcome = has_room and can_run(view.cluster, pod, node) and not is_repelled(view, pod, node)
            if is_welcome and _can_have_claims(view, pod, berth):
                free, lasting = free - pod.demand, lasting + pod.demand
                yield pod


def is_repelled(view: View, pod: Pod, node: NodeState) -> bool:
    """Tekton gives it the affinity of the run's pod template, which may be about assistants or about the tasks."""
    return any(clashes(view.cluster, pod, berth.group) for berth in view.ledger.on_node[node.name])


def _can_have_claims(view: View, pod: Pod, berth: Berth) -> bool:
    for name in pod.claims:
        claim = view.cluster.claims.get((pod.namespace, name))
        elsewhere = view.ledger.wanted_on((pod.namespace, name)).keys() - {berth.node}
        if claim is None or (elsewhere and claim.access.attaches):
            return False
    return not view.is_in_the_way(pod, berth)
