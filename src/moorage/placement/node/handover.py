"""Which waiting pods get room on a node, and which of those can go now.

Groups are served in order. A pod is admitted when it fits beside the pods that will still be there in a moment, so it
may use room that is held for any group of its priority or lower, unless that group is waiting for it. It goes once the
scheduler would agree, which is when the pods that are winding down have reached their final phase.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access
from moorage.placement.backoff import Attempt
from moorage.placement.node.assistants import assistants_to_send
from moorage.placement.node.pending import awaited, borrowers, borrowers_in, is_placed_by_others, was_just_tried
from moorage.placement.reasons import Reason, Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.fit import is_kept_out, lacks_room
from moorage.placement.state.ledger import Berth
from moorage.placement.state.neighbours import Skew, older_with_the_same_spread
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import Has
from moorage.placement.state.urgency import Urgency, by_deadline, deadline, urgency_of
from moorage.placement.state.view import View
from moorage.placement.state.volumes import unusable
from moorage.placement.timers import Timer

BORROWERS_AT_ONCE = 16
SPREAD_RECHECK = 1.0


class Handover:
    def __init__(
        self,
        view: View,
        node: NodeState,
        berths: Sequence[Berth],
        recalled: Container[str],
        new_anchors: Resources,
        reconcile: Reconcile,
    ) -> None:
        """`recalled` are the pods that this reconcile takes off the node."""
        self._view, self._node, self._berths, self._reconcile = view, node, berths, reconcile
        self._new_anchors = new_anchors
        self._pool = node.pool - new_anchors
        own = {berth.group.id for berth in berths}
        anchors = (anchor for berth in berths if (anchor := berth.group.anchor) and anchor.live)
        assistants = (pod for berth in berths for pod in view.cluster.assistants_in(berth.group.run.uid))
        # Holds would make way in vain, and for good, for one that something else keeps out.
        assistants = (pod for pod in assistants if pod.live and (lacks_room(pod) or not pod.refused))
        sent = [*anchors, *(pod for pod in assistants if pod.demand.fits(node.free))]
        here = [*node.pods.values(), *(pod for pod in sent if pod.pinned == node.hostname)]
        here = [pod for pod in here if pod.uid not in recalled and not (pod.role is Role.SCOUT and pod.group in own)]

        self.winding_down = [pod for pod in here if pod.ending and not reconcile.lasted(Timer.WIND_DOWN, True, pod.uid)]
        self.pods = {pod.uid: pod for pod in here if pod not in self.winding_down}
        """All that take room once those have gone, the admitted ones included."""
        self.free_soon = self._pool - demand(self.pods.values())
        self.waits: dict[str, Wait] = {}
        """By group."""
        self.crowded_out: Pod | None = None
        """A pod that does not fit though no task is on the node."""
        self.awaited: list[Pod] = []
        """Pods that a run may be waiting for, and that get their room here."""
        self._in_doubt: list[Pod] = []
        self._preempting: set[str] = set()
        self._admitted: list[Pod] = []
        self._starved: list[Pod] = []
        """Pods that wait for room which is theirs by right, and that younger ones must leave it to."""

        self._doubt_nominations()
        self._doubt_order()
        self._let_in_awaited_pods()
        self._doubt_idle_nominations()
        self._lend_to_older_runs_of_others()
        self._lend_to_more_pressed_pods()
        self._admit_waiting_pods()
        self._lend_to_ungrouped_pods()
        # They come last and take only free room, since one may have a priority that lets it preempt.
        for pod in assistants_to_send(view, node, berths, self.free_now, reconcile):
            self.pods[pod.uid] = pod
            self.free_soon -= pod.demand

    @property
    def withdrawn(self) -> list[Pod]:
        """Nominated pods that do not fit after all."""
        return [pod for pod in self._in_doubt if pod.uid not in self.pods]

    @property
    def free_now(self) -> Resources:
        return self.free_soon - demand(self.winding_down)

    def unmet(self, berth: Berth) -> Resources:
        """The part of the room that is held for the group that its pods will not take."""
        return self._unmet_of(berth.held, berth)

    def _unmet_of(self, room: Resources, berth: Berth) -> Resources:
        return room - demand(pod for pod in berth.group.pods if pod.uid in self.pods and not pod.ending)

    def release(self, postpone: bool) -> "Release":
        """Sorts the admitted pods by whether the scheduler would bind them now. With `postpone`, no new one goes."""
        node, new = self._node, {pod.uid for pod in self._admitted if not is_on_its_way(pod)} - self._node.pods.keys()
        counted = {pod.uid: pod for pod in (*self.pods.values(), *self.winding_down) if pod.uid not in new}
        closed = {pod.uid for berth in self._berths if not berth.phase.has(Has.OPEN_GATES) for pod in berth.waiting}
        unbound = (pod for pod in counted.values() if not pod.node and pod.role is not Role.SCOUT)
        going = [pod for pod in unbound if not (pod.gated and pod.role is Role.TASK)]
        standing: list[Pod] = []
        early: list[Pod] = []
        for pod in self._admitted:
            if pod in going:
                continue
            others = [other for other in counted.values() if other.uid != pod.uid]
            if pod.demand.fits(self._room_for(pod, others, pod.uid in self._preempting)) and not postpone:
                counted[pod.uid] = pod
                (standing if pod.gated and pod.uid in closed else going).append(pod)
            elif pod.gated:
                early.append(pod)
        # The scheduler counts nominated pods, so one that does not fit yet would keep out those that go now.
        if not any(pod.role is Role.TASK or _is_coming_assistant(pod) for pod in going):
            standing, early = standing + early, []
        nominees = [pod for pod in (*going, *standing) if pod.role is Role.TASK and pod.uid not in node.pods]
        return Release(going, nominees, self._pool - demand(counted.values()), demand(early))

    def _doubt_nominations(self) -> None:
        """Another pod can be bound before they are nominated, and be seen only after. The scheduler would refuse them
        and clear their nominations, which stand in for holds."""
        if demand(self.pods.values()).fits(self._pool):
            return
        grouped = {pod.uid for berth in self._berths for pod in berth.group.pods}
        lent = [pod for pod in self.pods.values() if pod.role is Role.TASK and pod.refused and pod.uid not in grouped]
        self._doubt([*(pod for berth in self._berths for pod in berth.waiting), *lent])

    def _doubt_order(self) -> None:
        """Parallel tasks appear one by one, so one can have got room while a more pressed one was unseen."""
        for berth in self._berths:
            after_a_waiting_pod = dropwhile(
                lambda pod: pod.uid in self.pods, by_deadline(self._view.cluster, berth.waiting)
            )
            self._doubt([pod for pod in after_a_waiting_pod if pod.gated])

    def _let_in_awaited_pods(self) -> None:
        """They go before gated tasks, which the scheduler would not have kept room for. Each is nominated, so that no
        rival gets the room, and so that only one node makes way."""
        node, reconcile = self._node, self._reconcile
        for pod in awaited(self._view, node):
            if pod.nominated:
                self.awaited += [] if reconcile.lasted(Timer.UNBLOCKED, True, pod.uid) else [pod]
                continue
            waiting = (other for berth in self._berths for other in berth.waiting)
            gated = [other for other in waiting if other.gated and other.uid in self.pods]
            if is_kept_out(pod, node, self.free_now, demand(gated)) and not was_just_tried(pod, node, reconcile):
                self._doubt([] if pod.demand.fits(self.free_now) else gated)
                self.awaited.append(pod)
                self._pool -= pod.demand
                self.free_soon = self._pool - demand(self.pods.values())

    def _doubt_idle_nominations(self) -> None:
        """A pod that waits for its anchor keeps room as a hold does, for as long as a volume takes. So it lends too."""
        anchoring = (berth for berth in self._berths if not berth.phase.has(Has.OPEN_GATES))
        idle = [pod for berth in anchoring for pod in berth.waiting if pod.gated and pod.uid in self.pods]

        def needs_their_room(pod: Pod) -> bool:
            return pod.demand.fits(self.free_now + demand(idle)) and not pod.demand.fits(self.free_now)

        pods = (pod for pod in self._borrowers(needs_their_room) if is_placed_by_others(self._view, pod))
        if idle and (pod := next(pods, None)):
            self._doubt(idle)
            self._admit(pod)

    def _doubt(self, pods: Sequence[Pod]) -> None:
        """Takes back the room of those that have some. They are withdrawn unless they are admitted again."""
        if doubted := [self.pods.pop(pod.uid) for pod in pods if pod.uid in self.pods]:
            self._in_doubt += doubted
            self.free_soon = self._pool - demand(self.pods.values())

    def _lend_to_older_runs_of_others(self) -> None:
        """The scheduler would give them the next room that comes free, before the tasks that wait here."""
        waiting = (pod for berth in self._berths for pod in berth.waiting if pod.uid not in self.pods)
        first = min(((-pod.priority, pod.created) for pod in waiting), default=None)
        if first is None:
            return

        def is_due(pod: Pod) -> bool:
            comes_free = pod.demand.fits(self.free_soon) and not pod.demand.fits(self.free_now)
            return comes_free or is_kept_out(pod, self._node, self.free_now)

        for pod in self._borrowers(is_due):
            if (-pod.priority, pod.created) <= first and is_placed_by_others(self._view, pod):
                self._admit(pod)

    def _borrowers(self, may_fit: Callable[[Pod], bool]) -> Iterator[Pod]:
        pods = (pod for pod in borrowers(self._view, self._node, may_fit) if pod.uid not in self.pods)
        return (pod for pod in pods if not was_just_tried(pod, self._node, self._reconcile))

    def _lend_to_more_pressed_pods(self) -> None:
        """A run's tasks take turns by their deadlines, whether or not they are in its group."""
        cluster = self._view.cluster
        for berth in self._berths:
            gated = [pod for pod in berth.waiting if pod.gated]
            for pod in borrowers_in(self._view, self._node, berth.group) if gated else ():
                later = [other for other in gated if deadline(cluster, other) > deadline(cluster, pod)]
                nominated = [other for other in later if other.uid in self.pods]
                fits = pod.demand.fits(self.free_now + demand(nominated) - self._protected(pod))
                # The first try can fail only because the scheduler came before the holds had shrunk.
                tried = self._reconcile.paused(Attempt.LENDER, pod.uid).get(self._node.name)
                if later and fits and pod.uid not in self.pods and not (tried and tried.is_repeated):
                    self._doubt(nominated)
                    self._admit(pod)

    def _admit_waiting_pods(self) -> None:
        for berth in self._berths:
            for pod in berth.waiting:
                if pod.uid not in self.pods and is_on_its_way(pod) and pod.demand.fits(self.free_soon):
                    self._admit(pod)
        for berth in self._berths:
            older = list(self._starved)
            for pod in by_deadline(self._view.cluster, berth.waiting):
                if pod.uid in self.pods:
                    self._admitted += [] if pod in self._admitted else [pod]
                elif wait := self._other_reason(berth, pod):
                    self.waits.setdefault(berth.group.id, wait)
                elif self._has_room(pod, older):
                    self._admit(pod)
                else:
                    self._turn_away(berth, pod)

    def _lend_to_ungrouped_pods(self) -> None:
        """A task that is in no group gets held room, where that is what keeps it off the node."""
        grouped = {pod.uid for berth in self._berths for pod in berth.waiting}
        for pod in self._in_doubt:
            if pod.uid not in grouped and pod.demand.fits(self._room_for(pod, self.pods.values(), preempting=True)):
                self._admit(pod)

        view, runs, lent = self._view, {berth.group.run.uid for berth in self._berths}, 0
        for pod in self._borrowers(lambda pod: is_kept_out(pod, self._node, self.free_now)) if self._node.holds else ():
            lends = view.settings.overcommit > 1 or view.cluster.root_of(pod.owner) in runs
            is_its_turn = lends and self._takes_its_turn(pod, self.free_now, self._starved)
            if is_its_turn or is_placed_by_others(view, pod) or self._is_hurried(pod):
                self._admit(pod)
                lent += 1
            if lent == BORROWERS_AT_ONCE:
                break

    def _admit(self, pod: Pod) -> None:
        if not pod.demand.fits(self.free_soon):
            self._preempting.add(pod.uid)
        if pod.constraints.spread:
            self._reconcile.back_off(Attempt.SPREAD, pod.namespace, pod.uid, self._node.name)
        self._admitted.append(pod)
        self.pods[pod.uid] = pod
        self.free_soon -= pod.demand

    def _turn_away(self, berth: Berth, pod: Pod) -> None:
        if pod.demand.fits(self._node.pool):
            if pod.demand.fits(self._unmet_of(berth.need, berth)) and not berth.stalled:
                self._starved.append(pod)
            if not any(other.role is Role.TASK for other in self.pods.values()):
                self.crowded_out = self.crowded_out or pod
        cause = f"Task {berth.group.task_of[pod.uid]} needs {pod.requests or 'a pod slot'} on node {berth.node}"
        wait = Wait(Reason.WAITING_FOR_TURN, f"{cause}, and starts when other tasks there end.")
        self.waits.setdefault(berth.group.id, wait)

    def _other_reason(self, berth: Berth, pod: Pod) -> Wait | None:
        """What keeps the pod waiting, other than room."""
        cluster, task = self._view.cluster, berth.group.task_of[pod.uid]
        for name in pod.claims:
            key = (pod.namespace, name)
            if why := unusable(cluster, key):
                return Wait(Reason.CLAIM_NOT_READY, f"Claim {name} {why}.")
            if cluster.claims[key].access is Access.ONE_POD and self._is_taken(key, pod):
                message = f"Claim {name} is ReadWriteOncePod. Task {task} starts when no other pod uses it."
                return Wait(Reason.CLAIM_IN_USE, message)
        here = (other for other in (*self.pods.values(), *self.winding_down) if other.constraints.ports)
        if taken := sorted({port for other in here for port in other.constraints.ports} & {*pod.constraints.ports}):
            message = f"Task {task} starts when another task on node {berth.node} frees port {taken[0]}."
            return Wait(Reason.WAITING_FOR_TURN, message)
        # The scheduler counts nominated pods for anti-affinity, so two that repel each other would both be refused.
        choosy = (other for other in self.pods.values() if other.constraints.other_affinity and not other.node)
        if pod.constraints.other_affinity and any(choosy):
            message = f"Task {task} waits until another pod with affinity rules has been placed."
            return Wait(Reason.WAITING_FOR_TURN, message)
        return self._spread_reason(berth, pod) if pod.constraints.spread else None

    def _is_taken(self, claim: ClaimKey, pod: Pod) -> bool:
        cluster = self._view.cluster
        here = (other for other in self.pods.values() if other.uid in cluster.claim_users.ids(claim))
        holders = filter(cluster.bound_for, cluster.claim_holders[claim])
        # A release can pin several pods here. Those that were refused would otherwise block each other.
        active = (other for other in holders if not (other.refused and other.pinned == self._node.hostname))
        return any(other.uid != pod.uid for other in (*active, *here))

    def _spread_reason(self, berth: Berth, pod: Pod) -> Wait | None:
        """It is judged as late as can be, and beside the pods that other nodes have just been promised."""
        reconcile = self._reconcile
        unsent = {uid: entry.note for uid, entry in reconcile.paused(Attempt.SPREAD, pod.namespace).items()}
        key = Skew(self._view.cluster, pod, unsent).broken_on(berth.node) or self._left_to_older(berth, pod, unsent)
        if not key and berth.phase.has(Has.OPEN_GATES):
            return None
        # Pods on other nodes count too.
        reconcile.requeue_after(SPREAD_RECHECK)
        task, key = berth.group.task_of[pod.uid], key or "nodes"
        cause = f"On node {berth.node}, task {task} would break its topology spread constraint on {key}."
        return Wait(Reason.WAITING_FOR_TURN, f"{cause} It starts when other pods there end.")

    def _left_to_older(self, berth: Berth, pod: Pod, unsent: dict[str, str]) -> str:
        """The topology key under which an older pod waits for the same place. A task's end is acted on first at its
        own node, so its successor would otherwise always win."""
        older = older_with_the_same_spread(self._view, berth.group, pod)
        if not older or self._is_hurried(pod):
            return ""
        key = Skew(self._view.cluster, pod, unsent | older).broken_on(berth.node)
        return "" if self._reconcile.lasted(Timer.SPREAD_TURN, key, pod.uid) else key

    def _has_room(self, pod: Pod, starved: Sequence[Pod]) -> bool:
        available = self.free_soon
        # The nomination of a pod that preempts would keep out an anchor, and make an assistant preempt too.
        if not (pod.demand.fits(available) or self._new_anchors or any(map(_comes_first, self.pods.values()))):
            available = self._room_for(pod, self.pods.values(), preempting=True)
        return pod.demand.fits(available) and (self._takes_its_turn(pod, available, starved) or self._is_hurried(pod))

    def _takes_its_turn(self, pod: Pod, available: Resources, starved: Sequence[Pod]) -> bool:
        """Whether the pod can go without being in the way of a higher priority, or of an older pod that waits."""
        fits = pod.demand.fits(available - self._protected(pod))
        return fits and all(self._leaves_room_for(older, pod) for older in starved)

    def _is_hurried(self, pod: Pod) -> bool:
        return urgency_of(self._view.cluster, pod, self._reconcile) >= Urgency.HURRIED

    def _room_for(self, pod: Pod, others: Iterable[Pod], preempting: bool) -> Resources:
        """The scheduler evicts the pods that it outranks, as it would for any pod."""
        if not (preempting and pod.preempts):
            return self._pool - demand(others)
        staying = demand(other for other in others if other.priority >= pod.priority)
        return self._node.pool_for(pod) - self._new_anchors - staying

    def _protected(self, pod: Pod) -> Resources:
        """Held room that the pod may not borrow. A group that waits for this very pod's claim must let it go first."""
        cluster = self._view.cluster
        claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims if pod.pinned)
        locks = [(claim.namespace, claim.name) for claim in claims if claim and claim.access is Access.ONE_POD]
        waiting = {berth.group.id for key in locks for berth in self._view.ledger.waiting_for[key]}
        higher = (berth for berth in self._berths if berth.priority > pod.priority and berth.group.id not in waiting)
        return Resources.total(map(self.unmet, higher))

    def _leaves_room_for(self, older: Pod, pod: Pod) -> bool:
        """Backfill: the older pod must still fit once the tasks from before it have ended."""
        lasting = demand(p for p in self.pods.values() if p.role is not Role.TASK or p.created >= older.created)
        left = self._node.pool - lasting - pod.demand
        return (older.demand - left) & pod.demand == NOTHING


@dataclass(frozen=True, slots=True)
class Release:
    going: list[Pod]
    """Task pods, anchors and assistants that the scheduler may bind at any moment, once their gates are lifted."""
    nominees: list[Pod]
    """Task pods that have their room, and are not nominated to the node yet."""
    free: Resources
    """What the scheduler sees as free beside all of them, but for those that wait for a pod to wind down."""
    deferred: Resources
    """The room of those, where they cannot be nominated yet. Only holds keep it."""


def demand(pods: Iterable[Pod]) -> Resources:
    return Resources.total(pod.demand for pod in pods)


def is_on_its_way(pod: Pod) -> bool:
    """Whether it was let go to the node, and the scheduler has not answered yet."""
    return bool(pod.pinned) and not (pod.gated or pod.refused)


def _is_coming_assistant(pod: Pod) -> bool:
    return pod.role is Role.ASSISTANT and not (pod.node or pod.refused)


def _comes_first(pod: Pod) -> bool:
    return _is_coming_assistant(pod) or (pod.role is Role.ANCHOR and not pod.node)
