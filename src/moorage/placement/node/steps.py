"""One reconcile of a node: who leaves, who is let in and what is held, as writes in an order that is safe to cut."""

from collections.abc import Sequence

from moorage.model.constraints import DEFAULT_SCHEDULER
from moorage.model.pods import Pod, Role
from moorage.model.resources import SLOT, Resources
from moorage.model.wording import scheduler_said
from moorage.placement.node.anchors import anchor_to_delete, anchor_to_make, anchors_in_the_way
from moorage.placement.node.handover import Handover, demand
from moorage.placement.node.holding import Holding, hinders
from moorage.placement.node.pending import note_loan
from moorage.placement.reasons import BY_ITSELF, Reason, Wait
from moorage.placement.reconcile import Lack, Reconcile
from moorage.placement.state.fit import is_final, lacks_room
from moorage.placement.state.ledger import Placement
from moorage.placement.state.neighbours import Skew
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase, Has
from moorage.placement.state.view import View
from moorage.placement.timers import Timer
from moorage.placement.writes import DeletePod, MakeAnchor, Nominate, Ungate, Write


def reconcile_node(view: View, node: NodeState, reconcile: Reconcile) -> list[Placement]:
    """The node's placements must have been derived just before. Returns those that have left and have nothing there."""
    placements = view.ledger.in_turn(node.name)
    staying = [placement for placement in placements if placement.phase.has(Has.OLD_ANCHOR)]
    removals = {placement: _removals(view, placement, node, reconcile) for placement in placements}
    _Steps(view, node, staying, [write for writes in removals.values() for write in writes], reconcile).decide()
    return [placement for placement in placements if placement not in staying and not removals[placement]]


def _removals(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> list[Write]:
    """Takes back the pods that were sent to a node where they cannot run. The anchor goes last, to keep the claims."""
    able = {pod.uid for pod in placement.waiting}
    writes: list[Write] = []
    for pod in placement.group.pods:
        if pod.node or pod.deleting:
            continue
        is_misplaced = pod.pinned and (pod.uid not in able or pod.pinned != node.hostname)
        if is_misplaced or _is_mistaken(pod) or _has_lost_its_place_in_a_spread(view, pod, node):
            # A pod's selector cannot be changed once its gate is lifted. Tekton makes the pod again.
            writes.append(DeletePod(pod, if_unchanged=True))
        elif _has_a_stale_nomination(pod, node, pod.uid in able):
            writes.append(Nominate(pod, ""))
    if anchor := anchor_to_delete(view, placement, node, reconcile):
        writes.append(anchor)
    return writes


def _is_mistaken(pod: Pod) -> bool:
    """kube-scheduler tries no gated pod, so the refusal is that of a deleted pod of the same name. It then takes the
    one for the other, and does not notice that the gate is lifted for up to five minutes."""
    return pod.gated and bool(pod.refused) and pod.constraints.scheduler == DEFAULT_SCHEDULER


def _has_lost_its_place_in_a_spread(view: View, pod: Pod, node: NodeState) -> bool:
    """Others do not wait for a pod that its node refuses. With its pin, it would later be bound whatever the skew."""
    return bool(pod.pinned and is_final(pod) and Skew(view.cluster, pod, {}).broken_on(node.name))


def _has_a_stale_nomination(pod: Pod, node: NodeState, can_run_here: bool) -> bool:
    """The scheduler withdraws a nomination to another node by itself, unless the pod is gated."""
    if pod.nominated == node.name:
        return not can_run_here
    return bool(pod.nominated) and pod.gated


class _Steps:
    def __init__(
        self, view: View, node: NodeState, placements: Sequence[Placement], removals: list[Write], reconcile: Reconcile
    ) -> None:
        self._view, self._node, self._placements, self._reconcile = view, node, placements, reconcile
        self._placement_of = {pod.uid: placement for placement in placements for pod in placement.group.pods}
        self._anchors: list[MakeAnchor] = [
            write for b in placements if (write := anchor_to_make(view, b, node, reconcile))
        ]
        self._anchoring = Resources.total(anchor.requests + SLOT for anchor in self._anchors)
        self._scouts = [pod for each in placements for pod in view.cluster.scouts[each.group.id] if not pod.deleting]
        recalled = {write.pod.uid for write in removals if isinstance(write, DeletePod | Nominate)}
        self._handover = handover = Handover(view, node, placements, recalled, self._anchoring, reconcile)
        self._holding = Holding(view, node, placements, handover, self._anchoring, reconcile)

        self._removals: list[Write] = [*(Nominate(pod, "") for pod in handover.withdrawn), *removals]
        if handover.crowded_out and not removals:
            anchors = {placement.group.anchor for placement in placements}
            others = (pod for pod in node.pods.values() if pod.role is Role.ASSISTANT and pod not in anchors)
            assistants = [DeletePod(pod) for pod in others if not pod.deleting]
            self._removals += assistants or anchors_in_the_way(
                handover.crowded_out, handover.free_soon, placements, reconcile
            )
        going_away = recalled.union(pod.uid for pod in (*handover.withdrawn, *self._scouts))
        self._leaving = demand(pod for pod in node.pods.values() if pod.uid in going_away)

    def decide(self) -> None:
        reconcile, holding = self._reconcile, self._holding
        for placement in self._placements:
            is_anchoring = placement.waiting and placement.phase is GroupPhase.ANCHORING
            # It may have waited for an anchor already, on another node or under another leader.
            told = placement.group.run.waiting
            has_other_news = told and not told.startswith(Reason.ANCHOR_PENDING)
            since = placement.waiting[0].created if is_anchoring and not has_other_news else 0
            is_slow = reconcile.lasted(Timer.ANCHORING, is_anchoring, placement.group.id, stamp=since)
            reconcile.waits[placement.group.id] = self._wait_of(placement, is_slow)
            reconcile.lacks.setdefault(placement.group.id, Lack.NOTHING)
        ungates = [self._ungate(pod) for pod in holding.release.going if pod.gated]
        is_routine = not (self._anchors or self._scouts or self._removals) and all(write.hostname for write in ungates)
        can_wait = is_routine and (holding.changes or holding.nominees) and holding.can_wait()
        disturbs = holding.disturbs(self._leaving)
        has_settled = reconcile.lasted(Timer.SETTLE, can_wait)
        has_waited = reconcile.lasted(Timer.BINDING, disturbs and (has_settled or not can_wait))
        if can_wait and not (has_settled and (has_waited or not disturbs)):
            reconcile.writes += ungates
            self._requeue_if_needed(holds_changed=False)
        elif has_waited or not disturbs:
            self._change_holds()
            reconcile.writes += ungates
            self._requeue_if_needed(holds_changed=True)

    def _change_holds(self) -> None:
        """Room is taken before other room is freed, so that it is kept whichever write is the last to be made."""
        holding, name, writes = self._holding, self._node.name, self._reconcile.writes
        changes = holding.changes
        crowded = hinders(holding.overlap(self._leaving), [self._anchoring])
        anchors_first = not (crowded or any(scout.node for scout in self._scouts))
        writes += self._anchors if anchors_first else ()
        writes += (self._nominate(pod) for pod in holding.nominees if pod.gated)
        writes += changes.make
        writes += (Nominate(hold, name) for hold in changes.restore)
        writes += (write for write in changes.resize if not write.frees_room)
        # The scheduler clears the nomination of a pod that it tries before the old holds are gone, so these come last.
        writes += (self._nominate(pod) for pod in holding.nominees if not pod.gated)
        writes += (write for write in changes.resize if write.frees_room)
        writes += map(DeletePod, [*changes.delete, *self._scouts])
        writes += self._removals
        writes += () if anchors_first else self._anchors

    def _nominate(self, pod: Pod) -> Nominate:
        if placement := self._placement_of.get(pod.uid):
            return Nominate(pod, self._node.name, placement.assignment.limit)
        note_loan(self._view.cluster, pod, self._node, self._reconcile)
        return Nominate(pod, self._node.name)

    def _ungate(self, pod: Pod) -> Ungate:
        hostname = "" if self._reconcile.is_denied(Ungate, pod.uid) else self._node.hostname
        placement = self._placement_of.get(pod.uid)
        return Ungate(pod, self._node.name, hostname, placement.assignment.limit if placement else None)

    def _requeue_if_needed(self, holds_changed: bool) -> None:
        """A hold that shrinks wakes no pending pod, and before 1.33 nor does one that is deleted."""
        cluster, holding, reconcile = self._view.cluster, self._holding, self._reconcile
        kept_out = [pod for pod in holding.incoming if lacks_room(pod)]
        is_news = any(not reconcile.has_run_for(Timer.UNBLOCKED, pod.uid) for pod in kept_out)
        for pod in kept_out:
            reconcile.lasted(Timer.UNBLOCKED, True, pod.uid)
        made_way = holds_changed and (holding.changes.frees_room or any(pod in kept_out for pod in holding.nominees))
        deleted = holds_changed and bool(holding.changes.delete)
        if deleted and cluster.deletion_wakes:
            return
        reconcile.requeue_pods = is_news or bool(kept_out and made_way) or (deleted and cluster.refused_pods > 0)

    def _wait_of(self, placement: Placement, anchor_is_slow: bool) -> Wait | None:
        group, node, able = placement.group, self._node, placement.waiting
        if anchor_is_slow:
            return Wait(
                Reason.ANCHOR_PENDING,
                f"The scheduler has not yet accepted node {node.name}, most often because a volume is still being "
                "made. If that lasts, look at the Events of the run's claims.",
            )
        for pod in group.waiting:
            task = group.task(pod)
            if pod not in able:
                why = self._view.why_not(group, task, node) or "does not suit an earlier task"
                cause = f"Node {node.name} {why}. Task {task.title} moves once running tasks have ended."
                return Wait(Reason.MOVING, f"{cause} {BY_ITSELF}")
            if pod.refused and pod.uid in node.pods:
                said = f"The scheduler has not placed task {task.title} on node {node.name}: {scheduler_said(pod)}"
                return Wait(Reason.UNSCHEDULABLE, f"{said} If that lasts, another node is tried.")
        return self._handover.waits.get(group.id)
