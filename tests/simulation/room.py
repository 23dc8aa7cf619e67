"""The second half of promise 2: while a group makes progress, pods that are not Tekton's do not take its room.

Every excuse here is a row of "Where the promises end" in docs/limits.md, and is counted under its name.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, PODS, SLOT, Resources
from moorage.model.tasks import Access
from tests.simulation.facts import ancestors, largest, peak, require
from tests.simulation.kubernetes import total
from tests.simulation.rules import is_repelled

BLOCKED = 2.5
"""A little less than the three seconds after which a group that cannot go on gives up its room."""
PREEMPTED = "a pod of higher priority has just had the room"


@dataclass
class Stay:
    """A group's time on a node."""

    node: str
    since: float
    in_turns: bool
    ahead: frozenset
    """The pods that the scheduler had given a node before, and that were waiting for their volumes."""
    idle_since: float = math.inf
    blocked_since: float = math.inf
    lapsed: str = ""
    """Why the group may have given up its room. That lasts until its next pod is bound."""


@dataclass(frozen=True)
class Freed:
    """Room that a pod has left."""

    pod: Pod
    node: str
    when: float
    handled: float
    """What the leader had had the time to act on by then."""
    warned: float


class Room:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self.stays = {}
        """By group."""
        self._freed, self._warned, self._refused, self._let_in = [], {}, {}, defaultdict(float)
        self._preempted = defaultdict(float)
        self._roomy, self._sent, self._bound = {}, {}, {}
        self._overdue = {}
        """When a running task of each run was last past half of its time."""

    def note_preemption(self, node, victims=()):
        self._preempted[node] = self.world.now
        for stay in filter(None, (self.stays.get(self.facts.group_of(pod)) for pod in victims)):
            stay.lapsed = PREEMPTED

    def note_way_made_in_vain(self, node):
        """The holds have shrunk to let in a pod that was deleted before its gate could be lifted."""
        self._let_in[node] = self.world.now

    def note_overdue(self, pods):
        for pod in pods:
            if pod.role is Role.TASK and pod.live and pod.node and self.facts.share_used(pod) > 0.5:
                self._overdue[self.facts.run_of(pod)] = self.world.now

    def see(self, kind, identity, old, new):
        now = self.world.now
        if kind == "pods":
            self.note_overdue([old] if old else [])
            if new and new.ending:
                self._warned.setdefault(new.uid, now)
            if new and new.refused:
                self._refused.setdefault(new.uid, now)
                stay = self.stays.get(self.facts.group_of(new))
                if stay and stay.node in self.world.nodes and self._is_repelled(new, self.world.nodes[stay.node]):
                    stay.lapsed = "it has to move"
            if old and old.place and old.role is not Role.HOLD and not (new and new.place == old.place):
                warned = self._warned.pop(old.uid, math.inf)
                self._freed.append(Freed(old, old.place, now, self.simulation.handled, warned))
                if old.priority > 0 and old.role is Role.OTHER:
                    self.note_preemption(old.place)
            if old and old.group and old.node and old.role is not Role.SCOUT and new is None:
                self._note_moves(old.node)
            if old and old.role is Role.HOLD and new is None:
                self._note_moves(old.held_node, unless_nominated=True)
            if new and new.role is Role.OTHER and new.nominated in self.world.nodes:
                for group, stay in self.stays.items():
                    if stay.node == new.nominated:
                        self._note_if_it_has_to_move(group, stay)
            if new and new.role is Role.TASK and not new.gated:
                self._sent.setdefault(new.uid, now)
            if new and new.role is Role.TASK and old is None and (group := self.facts.group_of(new)):
                self._roomy.setdefault(group, self._has_peak(group))
            if new and new.node and not (old and old.node):
                self._let_in[new.node] = self._bound[new.uid] = now
                for group in self._roomy:
                    self._roomy[group] &= self._has_peak(group) if new.role is Role.OTHER else self._roomy[group]
                # That pod was judged as it was bound. It may be gone again before the next look at these groups.
                for group, stay in self.stays.items():
                    if new.role is Role.OTHER and stay.node == new.node:
                        self._note_if_it_has_to_move(group, stay)
        if kind in ("pods", "task_runs", "nodes", "claims"):
            for group, stay in self.stays.items():
                if not (group.run.over or stay.lapsed):
                    self._follow(group, stay, kind, old, new)

    def _note_moves(self, name, unless_nominated=False):
        """An anchor has gone, or a hold just before it. A group that waits there may be leaving for a node that has
        room for its next task, as far as the leader knows: it has seen a pod there, or sent it."""

        def is_known(pod):
            return pod.pinned or self._bound[pod.uid] <= self.simulation.handled

        free = {
            node.name: node.allocatable - total(filter(is_known, self.world.on(node.name)))
            for node in self.world.nodes.values()
        }
        for group, stay in self.stays.items():
            pods = self.facts.pods_of(group) if stay.node == name and name in free else []
            if pods and not any(pod.place if unless_nominated else pod.node for pod in pods):
                has_another = any(
                    pod.demand.fits(room) for pod in pods for other, room in free.items() if other != name
                )
                stay.lapsed = stay.lapsed or ("it has to move" if has_another else "")

    def _note_if_it_has_to_move(self, group, stay):
        node, tasks = self.world.nodes[stay.node], self.facts.remaining(group.run, group.tasks)
        if stay.lapsed:
            return
        # The scheduler counts a nominated pod as if it were there.
        coming = total(pod for pod in self._pods_on(node.name) if pod.role is Role.OTHER and not pod.node)
        is_full = coming and not largest(tasks).fits(self.facts.pool(node) - coming)
        if is_full or not all(self.facts.can_run(group.run, task, node) for task in tasks):
            stay.lapsed = "it has to move"

    def _is_repelled(self, pod, node):
        placed = [(other, self.world.nodes.get(other.node)) for other in self.world.live.values() if other.live]
        return is_repelled(pod, node, [(other, there) for other, there in placed if there])

    def _has_peak(self, group):
        """The nodes that have room for all its peak, beside other pods that are there or have just left."""
        tasks = self.facts.remaining(group.run, group.tasks)
        whole, handled = peak(group.run, tasks) + SLOT * (len(tasks) + 2), self.simulation.handled
        gone = [freed for freed in self._freed if freed.when > handled and freed.pod.role is Role.OTHER]
        return {
            node.name
            for node in self.world.nodes.values()
            if whole.fits(self.facts.pool(node) - total(freed.pod for freed in gone if freed.node == node.name))
        }

    def _follow(self, group, stay, kind, old, new):
        now = self.world.now
        if kind == "nodes" and (new or old).name == stay.node:
            stay.lapsed = "its node has changed"
        elif now - stay.idle_since > self.simulation.case.settings.idle_hold - 1.5:
            stay.lapsed = "it has been idle for --idle-hold"
        elif now - stay.blocked_since > BLOCKED:
            stay.lapsed = "it cannot go on"
        pods = self.facts.pods_of(group)
        idle = all(not pod.place and self._is_locked_out(pod) for pod in pods if not pod.ending)
        stay.idle_since = min(stay.idle_since, now) if idle else math.inf
        blocked = idle and (any(not pod.ending for pod in pods) or self._waits_for_a_stuck_task(group))
        stay.blocked_since = min(stay.blocked_since, now) if blocked else math.inf

    def _is_locked_out(self, pod):
        claims = (self.world.claim(pod.namespace, name) for name in pod.claims)
        exclusive = {claim.name for claim in claims if claim and claim.access is Access.ONE_POD}
        others = (other for other in self.world.live.values() if other.namespace == pod.namespace and other.place)
        return bool(exclusive) and any(not exclusive.isdisjoint(other.claims) for other in others)

    def _waits_for_a_stuck_task(self, group):
        run, before = group.run, ancestors(group.run)
        awaited = set().union(*({task.name} | before[task.name] for task in group.tasks))
        for attempt in run.all_attempts():
            if attempt.task.name in awaited and not run.is_done(attempt):
                pod = self.world.pods.get(attempt.pod)
                if self.world.objects["task_runs"][attempt.uid].over_quota or (pod and pod.live and not pod.node):
                    return True
        return False

    def note_binding(self, group, node):
        stay = self.stays.get(group)
        if stay is None or stay.node != node or stay.lapsed:
            in_turns = node not in self._roomy.get(group, ()) or (stay is not None and stay.in_turns)
            self.stays[group] = Stay(node, self.world.now, in_turns, frozenset(self.simulation.scheduler.assumed))
            self._note_if_it_has_to_move(group, self.stays[group])

    def owed(self, group, node):
        """The room that the group may count on there, and why that is less than its peak where it is."""
        run, stay, facts = group.run, self.stays[group], self.facts
        tasks = facts.remaining(run, group.tasks)
        if (
            not tasks
            or run.cancelled
            or run.timed_out
            or any(a.failed > a.task.retries and not a.task.optional for a in run.all_attempts())
        ):
            return NOTHING, ""
        if run.uid in facts.slipped:
            return NOTHING, "no replica answered the gate"
        if not run.case.holds:
            return NOTHING, "the run asks for no hold"
        if run.case.mispredicted:
            return NOTHING, "the prediction is wrong"
        self._follow(group, stay, "", None, None)
        self._note_if_it_has_to_move(group, stay)
        if not stay.lapsed and facts.claim_is_wanted_elsewhere(group, tasks, node.name):
            stay.lapsed = "a shared claim is in use on another node"
        if stay.lapsed:
            return NOTHING, stay.lapsed
        whole = peak(run, tasks)
        owed, excuse = (whole & largest(tasks), "it takes turns") if stay.in_turns else (whole, "")
        if quota := self.simulation.case.quota.get(group.namespace):
            left = {name: hard - self._most_for_others(group)[name] for name, hard in quota.items()}
            owed, excuse = owed.capped(left), excuse or "its namespace's quota is less"
        return owed, excuse if owed != whole else ""

    def _most_for_others(self, group):
        runs = (run for run in self.simulation.runs.values() if run.started and run.case.namespace == group.namespace)
        return Resources.total(
            task.requests * task.pods
            for run in runs
            if not (run.over and run.ended < self.simulation.handled)
            for task in {*run.case.tasks, *run.case.predicted}
            if run is not group.run or task not in group.tasks
        )

    def check_rival(self, rival, node):
        groups = [g for g, stay in self.stays.items() if stay.node == node.name and g.priority >= rival.priority]
        groups = [g for g in groups if self.facts.remaining(g.run, g.tasks) and rival.uid not in self.stays[g].ahead]
        # A run's helper and another run's assistant are no rivals: promise 3 lets them in.
        if not groups or rival.namespace == "builders" or self.simulation.assistants.run_of(rival):
            return
        amounts, excuses = zip(*(self.owed(group, node) for group in groups), strict=True)
        pool = self.facts.pool(node)
        loose = self._not_yet_held(rival, node.name, pool - Resources.total(amounts))
        handled = self.simulation.handled
        just_freed = total(freed.pod for freed in self._freed if freed.node == node.name and freed.when > handled)
        anchors = (p for p in self.world.live.values() if p.role is Role.ANCHOR and p.pinned == node.hostname)
        wanting_slots = total({*self._pods_on(node.name), *anchors})
        if self._preempted[node.name] > handled:
            amounts, excuses = (), [PREEMPTED]
        elif self._may_be_awaited(rival):
            amounts, excuses = (), ["a task may be waiting for the pod"]
        elif node.allocatable[PODS] <= (wanting_slots + (loose | just_freed))[PODS]:
            amounts, excuses = (), ["pod slots are short"]
        owed = Resources.total(amounts) & pool
        taken = (owed - (pool - rival.demand)) & rival.requests
        if taken and taken.fits(loose):
            excuses, taken = ["the room was freed with too little warning"], NOTHING
        for group, excuse in zip(groups, itertools.cycle(excuses)):
            self.facts.excuse(group.run, excuse)
        require(not taken, f"2: {rival.name} takes {taken} of the room of the groups on {node.name}")

    def _may_be_awaited(self, rival):
        """By a task that has used half of its time, of a run that began before the pod. A clock that is ahead takes
        every task for such a one."""
        self.note_overdue(self.world.live.values())
        is_late = (run.began < rival.created + 1 and when >= rival.created for run, when in self._overdue.items())
        return self.world.wall_step > 0 or any(is_late)

    def check_task(self, pod, node):
        """A task may use room that is held for its own priority or a lower one, but not for a higher one."""
        stays = {g: stay for g, stay in self.stays.items() if stay.node == node.name and g.priority > pod.priority}
        if not stays or self.facts.delays.may_be_spent(pod) or self._preempted[node.name] > self.simulation.handled:
            return
        # One that was sent there before the other group came has taken nothing from it.
        owed = Resources.total(self.owed(g, node)[0] for g, stay in stays.items() if stay.since < pod.created)
        lower = (other for other in self.world.on(node.name) if other.role is Role.TASK and not other.ending)
        lower = (other for other in lower if self.facts.run_of(other).uid not in self.facts.foreign)
        left = self.facts.pool(node) - total(other for other in lower if other.priority <= pod.priority)
        # Nor is it to blame for a pod that came while it was on its way.
        others = (other for other in self.world.on(node.name) if other.role is Role.OTHER)
        left += total(other for other in others if self._bound[other.uid] > self._sent.get(pod.uid, math.inf))
        taken = (owed - (left - pod.demand)) & pod.requests
        message = f"2: {pod.name} takes {taken} of the room of a higher priority on {node.name}"
        require(taken.fits(self._not_yet_held(pod, node.name)), message)

    def _pods_on(self, node):
        return [pod for pod in self.world.live.values() if pod.place == node and pod.role is not Role.HOLD]

    def _not_yet_held(self, rival, node, unneeded=NOTHING):
        """Room that has just been freed, and that the leader had no reason or no chance to hold beforehand."""
        handled, pending = self.simulation.handled, self._refused.get(rival.uid, math.inf)
        on_its_way = (p for p in self.world.live.values() if p.pinned == f"host-{node}" and not (p.node or p.gated))
        # The holds also make way for a pending pod that fits beside what the groups need, until the scheduler retries.
        woken = (self.world.live.get(uid) for uid in self.simulation.scheduler.queued - {rival.uid})
        is_making_way = any(on_its_way) or any(
            p and p.refused and p.requests and p.requests.fits(unneeded) for p in woken
        )
        let_in = self.world.now if is_making_way else self._let_in[node]

        def was_covered(freed):
            if not freed.pod.node:
                return freed.when <= handled or not self._was_not_moorages_doing(freed)
            # A pending pod is no rival while another pod is in its way, and the leader must have seen that one go.
            made_way = max((f.when for f in self._freed if f.node == node and f.pod.role is Role.OTHER), default=0)
            warned, wanted = freed.warned <= freed.handled, max(pending, made_way) <= freed.handled
            # While a pod is let onto the node, the holds leave the room that it needs open.
            return freed.when <= handled or ((warned or wanted) and let_in <= freed.handled)

        # They also leave open the room of an assistant that the scheduler has yet to bind.
        assistants = (p for p in self.world.live.values() if p.role is Role.ASSISTANT and not p.node)
        coming = total(pod for pod in assistants if pod.pinned == f"host-{node}")
        return coming + total(freed.pod for freed in self._freed if freed.node == node and not was_covered(freed))

    def _was_not_moorages_doing(self, freed):
        return (freed.pod.uid, freed.when) not in self.simulation.withdrawn
