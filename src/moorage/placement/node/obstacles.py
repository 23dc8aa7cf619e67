"""What keeps a group's pod off its node other than room: a claim, a host port, or a rule about other pods."""

from collections.abc import Mapping, Sequence

from moorage.model.pods import Pod, Role
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access
from moorage.placement.reasons import BY_ITSELF, Reason, Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.ledger import Placement
from moorage.placement.state.neighbours import Skew, older_with_the_same_spread
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import Has
from moorage.placement.state.view import View
from moorage.placement.state.volumes import unusable
from moorage.placement.timers import Timer


class Obstacles:
    def __init__(
        self, view: View, node: NodeState, pods: Mapping[str, Pod], winding_down: Sequence[Pod], reconcile: Reconcile
    ) -> None:
        """`pods` are those that have room on the node, and grow as more are admitted."""
        self._view, self._node, self._reconcile = view, node, reconcile
        self._pods, self._winding_down = pods, winding_down

    def find(self, placement: Placement, pod: Pod, exempt: bool) -> Wait | None:
        cluster, task = self._view.cluster, placement.group.task(pod).title
        for name in pod.claims:
            key = (pod.namespace, name)
            # A claim can be seen to be bound before its volume is seen, which must not cost a pod its room.
            if not pod.nominated and (why := unusable(cluster, key)):
                return Wait(Reason.CLAIM_NOT_READY, f"Claim {name} {why}.")
            if key in cluster.claims and cluster.claims[key].access is Access.ONE_POD and self._is_taken(key, pod):
                message = f"Claim {name} is ReadWriteOncePod. Task {task} starts when no other pod uses it."
                return Wait(Reason.CLAIM_IN_USE, message)
        here = (other for other in (*self._pods.values(), *self._winding_down) if other.constraints.ports)
        if taken := sorted({port for other in here for port in other.constraints.ports} & {*pod.constraints.ports}):
            message = f"Task {task} starts when another task on node {placement.node} frees port {taken[0]}."
            return Wait(Reason.WAITING_FOR_TURN, f"{message} {BY_ITSELF}")
        # The scheduler counts nominated pods for anti-affinity, so two that repel each other would both be refused.
        with_rules = (other for other in self._pods.values() if other.constraints.other_affinity and not other.node)
        if pod.constraints.other_affinity and any(other.role is Role.TASK for other in with_rules):
            message = f"Task {task} waits until another pod with affinity rules has been placed."
            return Wait(Reason.WAITING_FOR_TURN, f"{message} {BY_ITSELF}")
        return self._time_spread(placement, pod, exempt) if pod.constraints.spread else None

    def _is_taken(self, claim: ClaimKey, pod: Pod) -> bool:
        cluster = self._view.cluster
        here = (other for other in self._pods.values() if other.uid in cluster.claim_users.ids(claim))
        holders = filter(cluster.bound_for, cluster.claim_holders[claim])
        # A release can pin several pods here. Those that were refused would otherwise block each other.
        active = (other for other in holders if not (other.refused and other.pinned == self._node.hostname))
        return any(other.uid != pod.uid for other in (*active, *here))

    def _time_spread(self, placement: Placement, pod: Pod, exempt: bool) -> Wait | None:
        """It is judged as late as can be, and beside the pods that nodes have just been promised."""
        view, reconcile = self._view, self._reconcile
        promised = view.promised | {placement.node: reconcile.promised}
        unsent = {other.uid: node for node, pods in promised.items() for other in pods}
        key = Skew(view.cluster, pod, unsent, exempt).broken_on(placement.node)
        # A task's end is acted on first at its own node, so its successor would always win over an older pod.
        older = {} if key or exempt else older_with_the_same_spread(view, placement.group, pod)
        wanted_by_older = Skew(view.cluster, pod, unsent | older).broken_on(placement.node) if older else ""
        has_had_its_chance = reconcile.lasted(Timer.SPREAD_TURN, wanted_by_older, pod.uid)
        if not has_had_its_chance:
            key = key or wanted_by_older
        task = placement.group.task(pod).title
        if not key and placement.phase.has(Has.OPEN_GATES):
            return None
        if not key:
            message = f"Task {task} starts once its volumes are ready on node {placement.node}."
            return Wait(Reason.WAITING_FOR_TURN, f"{message} {BY_ITSELF}")
        # The labels of a node or of a pod can change too.
        reconcile.poll(pod.created)
        cause = f"On node {placement.node}, task {task} would break its topology spread constraint on {key}."
        return Wait(Reason.WAITING_FOR_TURN, f"{cause} It starts when other pods there end.")
