"""Which waiting pods get room on a node, and which of those can go now.

They are served in one pass, in the order of `turns`. A pod is admitted when it fits beside the pods that will still be
there in a moment. So it may use room that is held for any group of its priority or lower, as long as it may pass the
first pod that had to wait. It goes once the scheduler would agree, which is when the pods that are winding down have
reached their final phase.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.tasks import Access
from moorage.model.wording import learned_size
from moorage.placement.node.memory import MemoryTurns, memory_wait
from moorage.placement.node.moving import has_outgrown
from moorage.placement.node.obstacles import Obstacles
from moorage.placement.node.pending import awaited, borrowers, could_borrow, was_just_tried
from moorage.placement.node.turns import Turn, in_order
from moorage.placement.reasons import BY_ITSELF, Reason, Wait
from moorage.placement.reconcile import Lack, Reconcile
from moorage.placement.state.backfill import Reservation, reserve
from moorage.placement.state.durations import expected_end
from moorage.placement.state.fit import is_kept_out, lacks_room
from moorage.placement.state.ledger import Placement
from moorage.placement.state.memory import memory_of
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase, Has
from moorage.placement.state.view import View
from moorage.placement.state.volumes import awaits_a_volume_on
from moorage.placement.timers import Timer


class Handover:
    def __init__(
        self,
        view: View,
        node: NodeState,
        placements: Sequence[Placement],
        recalled: Container[str],
        new_anchors: Resources,
        reconcile: Reconcile,
    ) -> None:
        """`recalled` are the pods that this reconcile takes off the node."""
        self._view, self._node, self._placements, self._reconcile = view, node, placements, reconcile
        self._new_anchors = new_anchors
        self._pool = node.pool - new_anchors
        own = {placement.group.id for placement in placements}
        anchors = (anchor for placement in placements if (anchor := placement.group.anchor) and anchor.live)
        assistants = (pod for placement in placements for pod in view.cluster.assistants_in(placement.group.run.uid))
        # Holds would make way in vain, and for good, for one that something else keeps out.
        assistants = (pod for pod in assistants if pod.live and (lacks_room(pod) or not pod.refused))
        sent = [*anchors, *(pod for pod in assistants if pod.demand.fits(node.free))]
        here = [*node.pods.values(), *(pod for pod in sent if pod.pinned == node.hostname)]
        here = [pod for pod in here if pod.uid not in recalled and not (pod.role is Role.SCOUT and pod.group in own)]

        ending = {pod: reconcile.lasted(Timer.WIND_DOWN, True, pod.uid) for pod in here if pod.ending}
        self.winding_down = [pod for pod, is_stuck in ending.items() if not is_stuck]
        self.pods = {pod.uid: pod for pod in here if pod not in self.winding_down}
        """All that take room once those have gone, the admitted ones included."""
        self.waits: dict[str, Wait] = {}
        """By group."""
        self.crowded_out: Pod | None = None
        """A pod that does not fit though no task is on the node, or that is exempt and kept out by anchors."""
        self.awaited: list[Pod] = []
        """Pods that a run may be waiting for, and that get their room here."""
        self._preempting: set[str] = set()
        self._admitted: list[Pod] = []
        self._first_to_wait: Turn | None = None
        self._reservation: Reservation | None = None
        self._obstacles = Obstacles(view, node, self.pods, self.winding_down, reconcile)
        self._memory = MemoryTurns(view.cluster, node, self.pods, reconcile)
        self._waiting = [pod for placement in placements for pod in placement.waiting]

        self._unconfirmed = self._take_back_room()
        self.free_soon = self._pool - demand(self.pods.values())
        self._let_in_awaited_pods()
        for pod in self._waiting:
            if pod.uid not in self.pods and is_on_its_way(pod) and pod.demand.fits(self.free_soon):
                self._admit(pod)
        turns = in_order(view, placements, self._ungrouped(), reconcile)
        self._grouped_left = len(self._waiting)
        for turn in turns:
            self._serve(turn)

    @property
    def withdrawn(self) -> list[Pod]:
        """Nominated pods that do not fit after all."""
        return [pod for pod in self._unconfirmed if pod.uid not in self.pods]

    @property
    def free_now(self) -> Resources:
        return self.free_soon - demand(self.winding_down)

    def unmet(self, placement: Placement) -> Resources:
        """The part of the room that is held for the group that its pods will not take."""
        return placement.held - demand(pod for pod in placement.group.pods if pod.uid in self.pods and not pod.ending)

    def release(self, postpone: bool) -> "Release":
        """Sorts the admitted pods by whether the scheduler would bind them now. With `postpone`, no new one goes."""
        node, new = self._node, {pod.uid for pod in self._admitted if not is_on_its_way(pod)} - self._node.pods.keys()
        counted = {pod.uid: pod for pod in (*self.pods.values(), *self.winding_down) if pod.uid not in new}
        closed = {pod.uid for each in self._placements if not each.phase.has(Has.OPEN_GATES) for pod in each.waiting}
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

    def _take_back_room(self) -> list[Pod]:
        """The nominated pods that must have their turn again. They are withdrawn unless they are admitted.

        A gated pod keeps its room only until one appears that goes before it. The others keep theirs unless the node is
        overfull: another pod can be bound before they are nominated, and be seen only after. The scheduler would then
        refuse them and clear their nominations, which stand in for holds.
        """
        unconfirmed = [pod for pod in self._waiting if pod.gated]
        if not demand(self.pods.values()).fits(self._pool):
            grouped = {pod.uid for placement in self._placements for pod in placement.group.pods}
            lent = (p for p in self.pods.values() if p.role is Role.TASK and p.refused and p.uid not in grouped)
            unconfirmed = [*self._waiting, *lent]
        return [self.pods.pop(pod.uid) for pod in unconfirmed if pod.uid in self.pods]

    def _let_in_awaited_pods(self) -> None:
        """They go before gated tasks, which the scheduler would not have kept room for. Each is nominated, so that no
        rival gets the room, and so that only one node makes way."""
        node, reconcile = self._node, self._reconcile
        promised = demand(pod for pod in self._unconfirmed if pod.gated)
        for pod in awaited(self._view, node):
            has_had_its_chance = reconcile.lasted(Timer.UNBLOCKED, pod.nominated, pod.uid)
            if pod.nominated:
                # Its last refusal stands until it is bound, though the scheduler has given it the node.
                is_in = awaits_a_volume_on(self._view.cluster, pod, node.name)
                self.awaited += [] if has_had_its_chance or is_in else [pod]
                continue
            free = self.free_now
            needs_a_way = is_kept_out(pod, node, free - promised, promised & free)
            if needs_a_way and not was_just_tried(self._view.cluster, pod, node, reconcile):
                self.awaited.append(pod)
                self._pool -= pod.demand
                self.free_soon = self._pool - demand(self.pods.values())

    def _ungrouped(self) -> list[Pod]:
        """The tasks in no group that want a turn here."""
        view, node = self._view, self._node
        pods = [pod for pod in self._unconfirmed if pod not in self._waiting]
        if not (node.holds or self._waiting):
            return pods
        pods += borrowers(view, node, self.free_soon, self._reconcile)
        if (reserved := view.reserved_for_ungrouped) and reserved[1] == node.name:
            pod = view.cluster.in_namespace.ids(reserved[0].namespace).get(reserved[0].uid)
            pods += [pod] if pod and pod not in pods and could_borrow(view, node, pod, self._reconcile) else []
        return pods

    def _serve(self, turn: Turn) -> None:
        pod, placement = turn.pod, turn.placement
        self._grouped_left -= placement is not None
        if pod.uid in self.pods:
            self._admitted += [] if pod in self._admitted else [pod]
        elif placement is None:
            self._lend(turn)
        elif wait := self._obstacles.find(placement, pod, turn.exempt):
            self._keep_waiting(placement, wait, Lack.NOTHING if placement.phase is GroupPhase.ANCHORING else Lack.OTHER)
        elif self._is_too_large(pod, placement):
            size = learned_size(placement.group.run, [placement.group.task(pod)])
            self._reconcile.poll(pod.created)
            cause = f"{size} Node {placement.node} is too small for that, so it moves once running tasks have ended."
            self._keep_waiting(placement, Wait(Reason.MOVING, f"{cause} {BY_ITSELF}"), Lack.OTHER)
        elif not self._has_room(turn):
            self._turn_away(turn, placement)
        elif pod.gated and self._memory.keeps_waiting(turn):
            self._keep_waiting(placement, memory_wait(placement, pod), Lack.MEMORY)
        else:
            self._admit(pod)

    def _is_too_large(self, pod: Pod, placement: Placement) -> bool:
        task = placement.group.task(pod)
        exceeds = task.size.likely > memory_of(self._node) and task.size.exceeds(pod.demand["memory"])
        return exceeds and has_outgrown(self._view, placement, self._node, self._reconcile)

    def _lend(self, turn: Turn) -> None:
        """A task in no group is nominated where the holds keep it out, or where a later turn would take its room."""
        pod = turn.pod
        if pod in self._unconfirmed:
            if pod.demand.fits(self._room_for(pod, self.pods.values(), preempting=True)):
                self._admit(pod)
            return
        has_a_group_here = any(placement.group.run.uid == turn.run for placement in self._placements)
        if not (self._view.settings.overcommit > 1 or has_a_group_here or turn.exempt):
            return
        if not (pod.demand.fits(self.free_soon) and self._is_its_turn(turn, self.free_soon)):
            reserved = self._view.reserved_for_ungrouped
            if reserved and (reserved[0].uid, reserved[1]) == (pod.uid, self._node.name):
                self._reserve_for(turn)
        elif self._grouped_left or is_kept_out(pod, self._node, self.free_now):
            self._admit(pod)

    def _admit(self, pod: Pod) -> None:
        if not pod.demand.fits(self.free_soon):
            self._preempting.add(pod.uid)
        if pod.constraints.spread:
            self._reconcile.promised.append(pod)
        self._admitted.append(pod)
        self.pods[pod.uid] = pod
        self.free_soon -= pod.demand
        self._reservation = None

    def _turn_away(self, turn: Turn, placement: Placement) -> None:
        pod = turn.pod
        self._reserve_for(turn)
        anchors = (other for other in self.pods.values() if other.role is Role.ANCHOR)
        fits_without_anchors = turn.exempt and pod.demand.fits(self.free_soon + demand(anchors))
        is_alone = pod.demand.fits(self._node.pool) and not self._tasks()
        # One that fits, and only lacks its turn, gains nothing from an anchor's room.
        if (fits_without_anchors or is_alone) and not pod.demand.fits(self.free_soon):
            self.crowded_out = self.crowded_out or pod
        cause = f"Task {placement.group.task(pod).title} needs {pod.requests or 'a pod slot'} on node {placement.node}"
        message = f"{cause}, and starts when other tasks there end. To start sooner, cancel another run there."
        self._keep_waiting(placement, Wait(Reason.WAITING_FOR_TURN, message), Lack.ROOM)

    def _keep_waiting(self, placement: Placement, wait: Wait, lack: Lack) -> None:
        self.waits.setdefault(placement.group.id, wait)
        self._reconcile.lacks.setdefault(placement.group.id, lack)

    def _reserve_for(self, turn: Turn) -> None:
        """Only for the first pod that waits, and only if the ends of the tasks here would let it start."""
        room = self.free_soon + demand(self._tasks()) - self._protected(turn)
        if self._first_to_wait is None and turn.pod.demand.fits(room):
            self._first_to_wait = turn

    def _tasks(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.role is Role.TASK]

    def _has_room(self, turn: Turn) -> bool:
        pod, available = turn.pod, self.free_soon
        # The nomination of a pod that preempts would keep out an anchor, and make an assistant preempt too.
        if not (pod.demand.fits(available) or self._new_anchors or any(map(_comes_first, self.pods.values()))):
            available = self._room_for(pod, self.pods.values(), preempting=True)
        return pod.demand.fits(available) and self._is_its_turn(turn, available)

    def _is_its_turn(self, turn: Turn, available: Resources) -> bool:
        """Whether the pod can go without being in the way of a higher priority, or of an older run's waiting pod."""
        pod, first = turn.pod, self._first_to_wait
        if turn.exempt:
            return True
        if not pod.demand.fits(available - self._protected(turn)):
            return False
        if first is None or first.run == turn.run:
            return True
        cluster, wall = self._view.cluster, self._reconcile.wall
        if self._reservation is None:
            free = self.free_soon - self._protected(first)
            self._reservation = reserve(cluster, first.pod, first.pod.demand, free, self._tasks(), wall)
        if self._reservation.lets_pass(pod.demand, expected_end(cluster, pod, wall)):
            return True
        # The tasks in the way are expected to last longer as they go on.
        self._reconcile.poll(pod.created)
        return False

    def _room_for(self, pod: Pod, others: Iterable[Pod], preempting: bool) -> Resources:
        """The scheduler evicts the pods that it outranks, as it would for any pod."""
        if not (preempting and pod.preempts):
            return self._pool - demand(others)
        staying = demand(other for other in others if other.priority >= pod.priority)
        return self._node.pool_for(pod) - self._new_anchors - staying

    def _protected(self, turn: Turn) -> Resources:
        """Held room that the pod may not borrow. A group that waits for this very pod's claim must let it go first."""
        cluster, pod = self._view.cluster, turn.pod
        if turn.exempt:
            return NOTHING
        claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims if pod.pinned)
        locks = [(claim.namespace, claim.name) for claim in claims if claim and claim.access is Access.ONE_POD]
        waiting = {placement.group.id for key in locks for placement in self._view.ledger.waiting_for[key]}
        higher = (each for each in self._placements if each.priority > pod.priority and each.group.id not in waiting)
        return Resources.total(map(self.unmet, higher))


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
