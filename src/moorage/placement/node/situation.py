"""The conditions of a placed group's transitions.

All its timers are run, and its refusals noted, when the situation is made. The predicates only read, so it makes no
difference which of them are asked.
"""

from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.placement.node.anchors import anchor_is_accepted, anchor_is_held_up
from moorage.placement.node.moving import starts_sooner_elsewhere
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import is_spent
from moorage.placement.state.fit import is_final, lacks_room
from moorage.placement.state.groups import UNKNOWN_KIND
from moorage.placement.state.ledger import Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.refusals import note_refusal, ruled_out, was_refused_before
from moorage.placement.state.view import View
from moorage.placement.state.volumes import awaits_a_volume_on, lockers, unusable
from moorage.placement.timers import SECONDS, Timer


class Situation:
    def __init__(self, view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> None:
        self._view, self._placement, self._node, self._reconcile = view, placement, node, reconcile
        self._group = group = placement.group
        self._runs_here = any(pod.node == node.name for pod in group.pods)
        is_between_tasks = bool(group.tasks) and not self._runs_here
        self._idle = is_between_tasks and all(
            pod.uid not in node.pods and self._lacks_a_claim(pod) for pod in group.waiting
        )

        has_lost_its_run = (
            group.run.kind == UNKNOWN_KIND and not placement.assignment.run_unseen and bool(placement.waiting)
        )
        self._awaits_its_run = view.wait_for_cache(group.run, has_lost_its_run, reconcile)
        is_held_up = anchor_is_held_up(view, placement, node)
        self.anchor_is_stuck = reconcile.lasted(
            Timer.ANCHOR_STUCK, is_held_up, group.anchor.uid if group.anchor else ""
        )
        self._parked = False
        if is_between_tasks:
            self._note_refusals()
            self._parked = self._time_idleness()

    def _note_refusals(self) -> None:
        """For the rules that only the scheduler judges. A node that the group has come back to gets a longer try."""
        group, node, reconcile = self._group, self._node, self._reconcile
        # One that lacks room has only been refused once that room is there. Each refusal clears its nomination.
        refused = (pod for pod in self._placement.waiting if pod.refused and pod.pinned)
        # An old refusal stays on a pod that the scheduler has since accepted, until its volume is made.
        refused = (pod for pod in refused if not awaits_a_volume_on(self._view.cluster, pod, node.name))
        pod = next((p for p in refused if p.uid in node.pods or p.demand.fits(node.free) or not lacks_room(p)), None)
        # While a pod preempts others, the node is overfull and the refusal will pass.
        has_lasted = reconcile.lasted(Timer.POD_REFUSED, pod and node.taken.fits(node.pool), group.id)
        if pod and (has_lasted or (self._is_plain(pod) and is_spent(self._view.cluster, pod, reconcile))):
            note_refusal(group, node.name, pod, reconcile)
        anchor = group.anchor
        was_asked = anchor and anchor.refused and anchor.pinned == node.hostname and not group.has_been_on(node)
        if anchor and was_asked and (self.anchor_is_stuck or self._is_plain(anchor)):
            note_refusal(group, node.name, anchor, reconcile)

    def _is_plain(self, refused: Pod) -> bool:
        return is_final(refused) and not was_refused_before(self._group, self._node.name, refused, self._reconcile)

    def _time_idleness(self) -> bool:
        """Whether the group has given up its room. It then stays parked for as long as others have that room."""
        group, reconcile, idle_hold = self._group, self._reconcile, self._view.settings.idle_hold
        # Nothing says that a pod which is not Tekton's will ever end.
        locked_out = any(
            other.role is Role.OTHER for pod in group.waiting for other in lockers(self._view.cluster, pod)
        )
        lengths = {Timer.IDLE: idle_hold, Timer.BLOCKED: SECONDS[Timer.BLOCKED]}
        was_parked = any(reconcile.has_run_for(timer, group.id, seconds) for timer, seconds in lengths.items())
        displaced = was_parked and not self._has_its_room()
        is_blocked = self._idle and (group.blocked or locked_out)
        stamp = group.last_end if group.model.uid == self._placement.assignment.idle_after else 0
        expired = reconcile.lasted(Timer.IDLE, self._idle or displaced, group.id, seconds=idle_hold, stamp=stamp)
        blocked = reconcile.lasted(Timer.BLOCKED, is_blocked or displaced, group.id)
        return expired or blocked

    def _lacks_a_claim(self, pod: Pod) -> bool:
        cluster = self._view.cluster
        return bool(lockers(cluster, pod)) or any(unusable(cluster, (pod.namespace, name)) for name in pod.claims)

    def _has_its_room(self) -> bool:
        placements = self._view.ledger.on_node[self._node.name]
        others = Resources.total(other.need for other in placements if other.group.id != self._group.id)
        return self._placement.need.fits(self._node.pool - others)

    def may_have_been_deleted(self) -> bool:
        """The pods of a deleted run are about to go too, and holds that made way for one would leave its room open."""
        return self._awaits_its_run

    def has_a_pod_here(self) -> bool:
        return self._runs_here

    def has_no_task_left(self) -> bool:
        return not self._group.tasks

    def cannot_go_on(self) -> bool:
        """The node does not suit the next task, or pods that may never end have taken its room."""
        if not self._group.waiting:
            return not self._placement.tasks
        return not any(pod.demand.fits(self._node.pool_for(pod)) for pod in self._placement.waiting)

    def intrudes(self) -> bool:
        """It has nothing on a node that another isolated run has. A new leader puts a group where it last ran if
        room is held there, and that room can be another's."""
        group, view = self._group, self._view
        has_nothing = not (group.anchor or any(map(view.cluster.bound_for, group.pods)))
        return has_nothing and view.ledger.isolation_bars(group, self._node.name)

    def is_refused(self) -> bool:
        return self._node.name in ruled_out(self._view, self._group, self._placement.tasks, self._reconcile)

    def may_stay_parked(self) -> bool:
        """It has given up its room, and has no claim and no isolated node that another group waits for."""
        if not (self._parked and self._idle):
            return False
        group, queue = self._group, self._view.queue
        self._reconcile.poll(self._reconcile.wall)
        # One that has a pod waiting keeps its turn for the claim.
        claims = () if group.waiting else self._placement.claims
        claim_is_wanted = any(queue.wants((group.run.namespace, claim)) for claim in claims)
        return not (claim_is_wanted or (group.isolated and any(queue.waiting[id].ready for id in queue.isolated)))

    def has_given_up_its_room(self) -> bool:
        return self._parked

    def starts_sooner_elsewhere(self) -> bool:
        return starts_sooner_elsewhere(self._view, self._placement, self._node, self._reconcile)

    def has_lost_its_room_while_anchoring(self) -> bool:
        return self.is_anchoring() and not self._placement.assignment.admitted.fits(
            self._node.pool_for(self._group.model)
        )

    def is_anchoring(self) -> bool:
        """An anchor that will not go away cannot be replaced, so the group goes on without asking the scheduler."""
        anchor = self._group.anchor
        if anchor and anchor.deleting and self.anchor_is_stuck:
            return False
        return not anchor_is_accepted(self._view, self._placement, self._node)

    def is_idle(self) -> bool:
        return self._idle
