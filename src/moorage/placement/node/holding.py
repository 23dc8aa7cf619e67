"""How much room to hold on a node, and whether a change of its holds can wait.

Only a pod's final phase frees its room, and nothing can be done at that instant. So the room is held before:
- from the kubelet's warning that the steps have ended, which comes over a second earlier;
- for as long as a rival is pending, since a pod can also fail or be deleted with no warning.

Either way, the holds are then larger than the free room. They make way only while the scheduler is to bind a pod.

A scheduler counts only its own pods' nominations. So where a run names another one, the room is held once for each.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

from moorage.model.constraints import DEFAULT_SCHEDULER
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, PODS, SLOT, Resources
from moorage.placement.backoff import Attempt
from moorage.placement.facts import Fact
from moorage.placement.node.handover import Handover, Release, demand
from moorage.placement.node.holds import HoldChanges, Want, footprint, resize_holds, slots_are_short
from moorage.placement.node.pending import others_that_fit, rivals
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.fit import lacks_room
from moorage.placement.state.ledger import Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.view import View
from moorage.placement.state.volumes import awaits_a_volume_on
from moorage.placement.timers import Timer
from moorage.placement.writes import Level, MakeHold, Nominate, ResizeHold

SERVED_NAMES = 8


class Holding:
    def __init__(
        self,
        view: View,
        node: NodeState,
        placements: Sequence[Placement],
        handover: Handover,
        new_anchors: Resources,
        reconcile: Reconcile,
    ) -> None:
        self._view, self._node, self._placements, self._handover = view, node, placements, handover
        self._reconcile = reconcile
        self._may_hold = view.cluster.holds_work and not reconcile.is_denied(MakeHold, node.name)
        self._unmet = Resources.total(map(handover.unmet, placements))
        self._ceiling = self._lowest_victim()
        self._rivals = rivals(view.cluster, node, placements, self._ceiling) if self._may_hold else []
        named = {self._counted_by(pod) for pod in (*node.holds.values(), *(each.group.model for each in placements))}
        self._schedulers = [DEFAULT_SCHEDULER, *sorted(named - {DEFAULT_SCHEDULER})]
        self.held = NOTHING
        for name in self._schedulers:
            self.held |= footprint(hold for hold in node.holds.values() if self._counted_by(hold) == name)

        at_once = handover.release(postpone=False)
        is_risky = self._uncovers_room(at_once)
        has_waited = reconcile.lasted(Timer.WIND_DOWN, is_risky and any(placement.waiting for placement in placements))
        self.release = handover.release(postpone=True) if is_risky and not has_waited else at_once
        nominees = (*self.release.nominees, *(pod for pod in handover.awaited if not pod.nominated))
        self.nominees = [pod for pod in nominees if not reconcile.is_denied(Nominate, pod.uid)]
        others_pods = self._others_that_fit()
        self.incoming = [*self._to_be_bound(), *handover.awaited, *others_pods]
        """The pods that the holds must make way for."""
        self._asked_for = demand(self.incoming) + new_anchors
        self._free = self.release.free - demand(others_pods)
        self.changes, *others = (self._resize(name, new_anchors) for name in self._schedulers)
        for other in others:
            self.changes.extend(other)
        self._notice_profiles()

    def _lowest_victim(self) -> float:
        """A pod that a hold keeps out would preempt the node's pods of a lower priority, to fit beside that hold. So no
        hold outranks a pod there. Other pods below zero do not count: by convention they are there to be preempted."""
        handover = self._handover
        # A pod that requests nothing is preempted only for its slot.
        for_slots = slots_are_short(handover.free_now, self._unmet)
        tasks = (pod for pod in (*handover.pods.values(), *handover.winding_down) if pod.role is Role.TASK)
        others = (priority for priority in self._node.priorities(for_slots) if priority >= 0)
        return min((*(pod.priority for pod in tasks if for_slots or pod.requests), *others), default=math.inf)

    def _level(self, pod: Pod) -> Level:
        """Of the hold that keeps room for such a task."""
        if pod.priority <= self._ceiling:
            return Level(pod.priority, pod.constraints.priority_class)
        return Level(int(self._ceiling), self._view.cluster.priority_classes.get(int(self._ceiling), ""))

    def _uncovers_room(self, release: Release) -> bool:
        """Whether making way for a pod now would uncover, for a rival, the room of a pod that is winding down."""
        handover = self._handover
        unmet, free_soon = self._unmet + release.deferred, handover.free_soon + release.deferred
        free_now = free_soon - demand(handover.winding_down)
        uncovered = (unmet - free_now) & demand(handover.winding_down)
        open_soon = free_soon - (unmet & free_now)
        return bool(uncovered) and any(rival.demand.fits(open_soon) for rival in self._rivals)

    def _to_be_bound(self) -> list[Pod]:
        """One whose volume is being made there has the node already, refused before or not, or cannot start yet."""
        cluster, name = self._view.cluster, self._node.name
        return [pod for pod in self.release.going if pod.gated or not awaits_a_volume_on(cluster, pod, name)]

    def _others_that_fit(self) -> list[Pod]:
        """One that the scheduler does not bind in time must be refused for some other reason as well."""
        # A hold takes a pod slot of its own.
        needed = self._unmet | SLOT if any(placement.held for placement in self._placements) else NOTHING
        handover = self._handover
        counted, free, found = {*handover.pods, *(pod.uid for pod in handover.awaited)}, handover.free_now, list[Pod]()
        for pod in others_that_fit(self._view.cluster, self._node, free - needed, counted):
            fits = pod.demand.fits(free - needed)
            has_had_its_chance = self._reconcile.lasted(Timer.UNBLOCKED, fits, pod.uid)
            if fits and not has_had_its_chance:
                free -= pod.demand
                found.append(pod)
        return found

    def _counted_by(self, pod: Pod) -> str:
        """The scheduler that counts the pod's nomination, and whose holds count against it."""
        name = pod.constraints.scheduler
        is_own = name == DEFAULT_SCHEDULER or not self._reconcile.knows(Fact.PROFILE, name)
        return name if is_own else DEFAULT_SCHEDULER

    def _kept_out_by(self, pod: Pod) -> str:
        """Whose holds must make way for it. A name that has none here may be a profile of the default scheduler."""
        return name if (name := self._counted_by(pod)) in self._schedulers else DEFAULT_SCHEDULER

    def _notice_profiles(self) -> None:
        """A second name can be a profile of the default scheduler, which then counts both sets of holds."""
        refused = [pod for pod in self.incoming if lacks_room(pod)] if len(self._schedulers) > 1 else []
        has_lasted = self._reconcile.lasted(Timer.COUNTED_TWICE, refused)
        # A pod in no group loses its nomination with each refusal, so its tries are counted instead.
        loans = (self._reconcile.failures(Attempt.LOAN, pod.uid).get(self._node.name) for pod in refused)
        if has_lasted or any(loan and loan.count > 1 for loan in loans):
            for name in self._schedulers[1:]:
                self._reconcile.note(Fact.PROFILE, name)
            self._reconcile.requeue_after(0)

    def _resize(self, scheduler: str, new_anchors: Resources) -> HoldChanges:
        node, cluster = self._node, self._view.cluster
        # A nominated pod keeps its room by itself.
        standing = {pod.uid: pod for pod in self._handover.pods.values() if pod.uid in node.pods and not pod.ending}
        standing.update((pod.uid, pod) for pod in self.nominees)
        standing = {uid: pod for uid, pod in standing.items() if pod.node or self._counted_by(pod) == scheduler}
        is_wanted = scheduler == DEFAULT_SCHEDULER or any(
            self._counted_by(b.group.model) == scheduler for b in self._placements
        )
        wants = self._wants({} if self._rivals else standing, scheduler) if self._may_hold and is_wanted else []
        room = node.allocatable if self._rivals else node.pool - demand(standing.values())
        # The scheduler looks only at the resources that a pod asks for, and at no hold that the pod outranks.
        highest = max((want.level.priority for want in wants), default=0)
        hindered = (pod for pod in self.incoming if self._kept_out_by(pod) == scheduler and pod.priority <= highest)
        asked_for = demand(hindered) + new_anchors
        room = room.capped({name: self._free[name] for name in asked_for})
        slots = slots_are_short(self._free, self._unmet)
        resizes = cluster.resizes and not self._reconcile.is_denied(ResizeHold, node.name)
        holds = [hold for hold in node.holds.values() if self._counted_by(hold) == scheduler]
        return resize_holds(node.name, holds, wants, room, slots=slots, resizes=resizes, added=cluster.added_to_holds)

    def _wants(self, standing: dict[str, Pod], scheduler: str) -> list[Want]:
        wants = []
        for level in (
            list(same) for _, same in groupby(self._placements, lambda b: self._level(b.group.model).priority)
        ):
            lacks = {b.group: b.held - demand(pod for pod in b.group.pods if pod.uid in standing) for b in level}
            if groups := [group for group, lack in lacks.items() if lack] or [b.group for b in level if b.held]:
                runs = list(dict.fromkeys(str(group.run) for group in groups))[:SERVED_NAMES]
                room = Resources.total(lacks.values())
                wants.append(Want(room, self._level(groups[0].model), ",".join(runs), scheduler))
        return wants

    def can_wait(self) -> bool:
        """Whether the holds as they are keep all that is needed and are in nobody's way, with no nomination.

        A pod that then goes loses nothing if a rival takes the free room first: it is refused, and is handed the held
        room. Room that is winding down counts as held for now, unless a rival is already waiting for it.
        """
        if len(self._schedulers) > 1 or any(pod.refused or not (pod.gated or pod.pinned) for pod in self.nominees):
            return False
        if self.nominees and slots_are_short(self._free, self._unmet):
            return False
        still_taken = NOTHING if self._rivals else demand(self._handover.winding_down)
        if not self._shortfall().fits(still_taken):
            return False
        upcoming = self._upcoming()
        excess = self.held + Resources.total(upcoming) - self._free
        return not hinders(excess, [self._asked_for, *upcoming])

    def _shortfall(self) -> Resources:
        wanted = dict(self.changes.targets)
        for pod in self.nominees:
            priority = self._level(pod).priority
            wanted[priority] = wanted.get(priority, NOTHING) + pod.requests
        holds = self._node.holds.values()
        return Resources.total(
            room - footprint(hold for hold in holds if hold.priority == priority) for priority, room in wanted.items()
        )

    def overlap(self, leaving: Resources) -> Resources:
        """New holds and nominations come before the old ones go, so for a moment the node looks overfull by this."""
        return self.held + self.changes.added + leaving - self._free

    def disturbs(self, leaving: Resources) -> bool:
        """Whether that moment could make the scheduler refuse a pod that it is about to try."""
        if not (self.changes.added or self.nominees):
            return False
        upcoming = self._upcoming()
        sent = (p for p in self.incoming if p.role is not Role.OTHER and not (p.gated or p.refused))
        return hinders(self.overlap(leaving + Resources.total(upcoming)), [*upcoming, *(pod.demand for pod in sent)])

    def _upcoming(self) -> list[Resources]:
        """Ungrouped tasks of the runs here that the scheduler is about to try, and that will fit beside the holds."""
        left = self._free - Resources.total(self.changes.targets.values()).without(PODS)
        by_run = {placement.group.run.uid: placement.group.upcoming for placement in self._placements}
        return [size for sizes in by_run.values() for size in sizes if size.fits(left)]


def hinders(excess: Resources, demands: Iterable[Resources]) -> bool:
    return any(excess & each for each in demands)
