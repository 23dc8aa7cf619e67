"""Looks after the pods that holds keep waiting: each is let in, or is told whose hold it is and may get a new node."""

from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model import names
from moorage.model.autoscaling import KARPENTER
from moorage.model.constraints import Constraints
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.runs import RunRecord
from moorage.model.selectors import HOSTNAME, Selector
from moorage.model.tasks import Claim
from moorage.model.wording import listing
from moorage.placement.awaited import Awaited
from moorage.placement.facts import Fact
from moorage.placement.reasons import Reason
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.fit import Needs, is_kept_out, lacks_room, misfit
from moorage.placement.state.ledger import Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.view import View
from moorage.placement.state.volumes import topology
from moorage.placement.timers import Timer
from moorage.placement.writes import DeletePod, MakeScout, Notify

AT_ONCE = 50
FOR_A_POD = "pod-"
"""Starts the group label of a scout that stands for such a pod."""


class _Kept(NamedTuple):
    """A node with holds, or with room that is promised to gated tasks."""

    node: NodeState
    promised: Resources
    free: Resources
    """Beside the anchors that are on their way. Holds do not count."""


def reconcile_kept_out(view: View, reconcile: Reconcile) -> Awaited:
    """Returns the pods that are to be let in."""
    cluster, kept_out, awaited = view.cluster, list[tuple[Pod, str]](), Awaited(view, reconcile)
    if cluster.pending and view.ledger.placements:
        kept = _kept_room(view)
        for shape in cluster.pending:
            pods = [pod for pod in cluster.pending[shape] if pod.role in (Role.OTHER, Role.TASK) and lacks_room(pod)]
            holders = _holders(view, kept, pods[0]) if pods else {}
            message = _whose_hold(holders)
            runs = {placement.group.run.uid for placements in holders.values() for placement in placements}
            for pod in pods:
                if pod.role is Role.OTHER and (holders or pod.uid in view.awaited):
                    awaited.consider(pod, runs)
            if reconcile.lasted(Timer.STATUS, message, repr(shape)):
                kept_out += ((pod, message) for pod in pods)
    reconcile.writes += awaited.reviews()
    _stand_in_for(view, [pod for pod, _ in kept_out[:AT_ONCE]], reconcile)
    untold = ((pod, message) for pod, message in kept_out if not reconcile.knows(Fact.TOLD, pod.uid))
    reconcile.writes += (Notify(pod, Reason.ROOM_IS_HELD, message) for pod, message in islice(untold, AT_ONCE))
    return awaited


def _kept_room(view: View) -> list[_Kept]:
    kept = []
    for node in map(view.cluster.node_state, view.ledger.on_node):
        promised = Resources.total(pod.demand for pod in node.pods.values() if pod.gated)
        if node.holds or promised:
            anchors = filter(None, (placement.group.anchor for placement in view.ledger.on_node[node.name]))
            coming = Resources.total(anchor.demand for anchor in anchors if not (anchor.place or anchor.refused))
            kept.append(_Kept(node, promised, node.free - coming))
    return kept


def _holders(view: View, kept: list[_Kept], pod: Pod) -> dict[str, list[Placement]]:
    """The nodes that would take the pod but for their holds, each with the groups whose room that is."""
    needs, found = Needs(frozenset([pod.constraints])), {}
    for node, promised, free in kept:
        if pod.demand.fits(free + promised) and is_kept_out(pod, node, free, promised) and not misfit(node, needs):
            found[node.name] = [
                each for each in view.ledger.on_node[node.name] if each.held and each.priority >= pod.priority
            ]
    return {name: placements for name, placements in found.items() if placements}


def _whose_hold(holders: dict[str, list[Placement]]) -> str:
    for name, placements in holders.items():
        runs = listing(
            "run",
            [str(placement.group.run) for placement in sorted(placements, key=lambda placement: placement.group.order)],
        )
        return (
            f"Node {name} has room for this pod, but Moorage holds it for later tasks of {runs}. "
            f'If a task of such a run waits for this pod, annotate that run with {names.HOLD}: "false".'
        )
    return ""


def _stand_in_for(view: View, pods: list[Pod], reconcile: Reconcile) -> None:
    """Karpenter treats held room as unused. So it adds no node for these pods, and would move them back into that room.

    Each gets a scout that repels anchors, for which Karpenter does add a node. Once there is one, the scout gives way
    to one that requests nothing and keeps that node, for as long as the pod seems to fit held room.
    """
    cluster = view.cluster
    # A pod that must be near other pods could not use a new node.
    helped = (pod for pod in pods if '"podAffinity"' not in pod.constraints.other_affinity)
    pending = {FOR_A_POD + pod.uid: pod for pod in helped} if KARPENTER in cluster.autoscalers else {}
    for group in dict.fromkeys([*pending, *(group for group in cluster.scouts if group.startswith(FOR_A_POD))]):
        scouts = [scout for scout in cluster.scouts[group] if not scout.deleting]
        wanted = _next_scout(view, group, pending.get(group), scouts, reconcile)
        if wanted and not any(scout.shape == wanted.shape for scout in scouts):
            reconcile.writes.append(wanted)
        reconcile.writes += (DeletePod(scout) for scout in scouts if not (wanted and scout.shape == wanted.shape))


def _next_scout(
    view: View, group: str, pending: Pod | None, scouts: list[Pod], reconcile: Reconcile
) -> MakeScout | None:
    cluster = view.cluster
    namespace = scouts[0].serves.partition("/")[0] if scouts else ""
    pod = pending or cluster.in_namespace.ids(namespace).get(group.removeprefix(FOR_A_POD))
    if pod is None or not view.ledger.placements or reconcile.is_denied(MakeScout, group):
        return None
    served = RunRecord(pod.uid, "Pod", pod.namespace, pod.name or pod.uid)
    tolerations = (scouts[0] if scouts else pod).constraints.tolerations
    # The shape of the scout that keeps a node is that node's hostname, so the node is known before that scout is bound.
    found = (scout.node or cluster.by_hostname.get(scout.shape) for scout in scouts)
    host = cluster.node_state(pod.node or next(filter(None, found), "")).hostname
    if not host:
        selector = pod.constraints.selector & topology(cluster, pod.namespace, map(Claim, pod.claims))
        scout = MakeScout(group, served, pod, group, pod.requests, selector, tolerations, repels_anchors=True)
        return scout if pending and selector.satisfiable else None
    reconcile.poll(reconcile.wall)
    seems_to_fit = _holders(view, _kept_room(view), replace(pod, constraints=Constraints(tolerations=tolerations)))
    stays_pending = reconcile.lasted(Timer.UNBLOCKED, not pod.node, group)
    is_safe = reconcile.lasted(Timer.CONSOLIDATION, not seems_to_fit, group)
    if stays_pending or is_safe:
        reconcile.deny(MakeScout, group)
        return None
    return MakeScout(
        group, served, pod, host, NOTHING, Selector.from_labels({HOSTNAME: host}), tolerations, keeps_node=True
    )
