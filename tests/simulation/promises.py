"""The promises, judged from the simulated cluster alone. The modules that this imports have the details."""

import itertools
from collections import defaultdict, deque

from moorage.model.pods import Role
from moorage.model.resources import NOTHING, PODS, SLOT, Resources
from moorage.model.sizes import MI
from moorage.model.tasks import Access, Mode
from moorage.placement.reasons import Reason
from moorage.placement.writes import MakeAnchor
from tests.simulation.claims import Claims
from tests.simulation.evictions import Evictions
from tests.simulation.facts import Facts, peak, require
from tests.simulation.kubernetes import total
from tests.simulation.others import Others
from tests.simulation.passing import Passing
from tests.simulation.room import Room
from tests.simulation.starts import Starts
from tests.simulation.waits import Waits

OWN = (Role.SCOUT, Role.ANCHOR, Role.HOLD, Role.PROBE)


class Promises:
    def __init__(self, simulation):
        self.simulation, self.world = simulation, simulation.world
        self.facts = facts = Facts(simulation)
        self.room = Room(simulation, facts)
        self.starts = Starts(simulation, facts, self.room)
        self.waits = Waits(simulation, facts)
        self._since, self._before = {}, {}
        self.claims = Claims(simulation, facts)
        self.others = Others(simulation, facts)
        self.passing = Passing(simulation, facts)
        self.evictions = Evictions(simulation, facts)
        self._written = deque(maxlen=300 + 30 * len(simulation.runs))
        self._placed = defaultdict(list)

    def watch(self):
        facts = self.facts
        judges = (facts, facts.delays, self.room, self.starts, self.waits, self.passing, self.claims, self.others)
        self.world.listeners += (judge.see for judge in (*judges, self.evictions))
        self.simulation.kubelets.memory.on_eviction = self.evictions.check
        self.simulation.scheduler.before_bind = self.check_binding
        self.simulation.scheduler.on_preemption = self.check_preemption

    def check_event(self, event):
        if event.reason in (Reason.PLACED, Reason.MOVED):
            times = self._placed[event.run.uid]
            times.append(self.world.now)
            lately = sum(when > self.world.now - 20 for when in times)
            require(lately < 3 * len(self.world.nodes) + 10, f"0: {event.run.name} is placed over and over")

    def check_write(self):
        self._written.append(self.world.now)
        is_a_loop = len(self._written) == self._written.maxlen and self.world.now - self._written[0] < 20
        require(not is_a_loop, "0: the planner writes without end")

    def check_deletion(self, pod):
        is_remade = self.simulation.assistants.run_of(pod) or (pod.role is Role.TASK and not pod.node)
        require(pod.role in OWN or is_remade, f"5: pod {pod.name} was deleted")

    def check_preemption(self, pod, node, victims):
        self.others.check_preemption(pod, node, victims)
        self.room.note_preemption(node.name, victims)

    def check_binding(self, pod, name):
        facts, node = self.facts, self.world.nodes[name]
        run, group = facts.run_of(pod), facts.group_of(pod)
        if pod.role is Role.OTHER:
            self.room.check_rival(pod, node)
        if run is None or run.over:
            return
        facts.nodes_of[run].add(name)
        if run.uid in facts.slipped:
            if group and group not in self.room.stays:
                facts.excuse(run, "no replica answered the gate")
                self.room.note_binding(group, name)
            return
        self._check_claims(pod, name)
        if pod.constraints.spread:
            self.waits.check_spread(pod, node)
        if pod.role is Role.TASK:
            self.passing.check(pod, node)
        if group:
            self.room.check_task(pod, node)
            self._check_isolation(run, name)
            self.room.note_binding(group, name)
            self.starts.check(group, node)

    def _check_claims(self, pod, node):
        for other in self.world.live.values():
            if other.node not in ("", node) and other.namespace == pod.namespace:
                theirs = self.facts.run_of(other) or self.simulation.assistants.run_of(other)
                slipped = theirs and theirs.uid in self.facts.slipped
                shared = [c for c in pod.claims if c in other.claims and self.world.claim(pod.namespace, c)]
                tying = [c for c in shared if self.world.claim(pod.namespace, c).access is not Access.MANY]
                require(slipped or not tying, f"1: {pod.name} on {node} and {other.name} on {other.node} share {tying}")

    def _check_isolation(self, run, node):
        facts = self.facts
        for other in self.world.on(node):
            theirs = facts.run_of(other)
            if theirs and theirs is not run and theirs.uid not in facts.slipped and not theirs.deleted:
                both = facts.mode_of(run) is facts.mode_of(theirs) is Mode.ISOLATE
                require(not both, f"2: the isolated runs {run.case.name} and {theirs.case.name} are both on {node}")

    def patrol(self):
        """What must not last: room that no task needs, a wait with no reason, and a group with no anchor.

        Returns the seconds within which it must look again, if nothing changes.
        """
        pods, facts = self.world.live.values(), self.facts
        self._since, self._before = {}, self._since
        runs = [run for run in self.simulation.runs.values() if run.started and not run.over]
        holds, held = [pod for pod in pods if pod.role is Role.HOLD and pod.nominated], NOTHING
        for scheduler in {hold.constraints.scheduler for hold in holds}:
            held |= total(hold for hold in holds if hold.constraints.scheduler == scheduler).without(PODS)
        needed = Resources.total(self._most(run) + self._most_learned(run) for run in runs) if held else NOTHING
        too_much = self.lasts("held", not held.fits(needed))
        require(not too_much, f"3: {held} is held, but the remaining tasks need only {needed}")
        for run in runs:
            for pod in (pod for pod in pods if pod.gated and facts.run_of(pod) is run):
                silent = self.lasts((run, pod.owner), not run.record.waiting)
                require(not silent, f"4: {run.case.name} waits and does not say why")
        for pod in pods:
            is_pending = not pod.node and pod.uid not in self.simulation.scheduler.assumed
            if pod.role is Role.OTHER and is_pending and pod.uid not in self.simulation.notified:
                # Nothing shows where the scheduler has put a pod whose volume is still being made.
                unseen = {
                    node for uid, node in self.simulation.scheduler.assumed.items() if not self.world.pods[uid].pinned
                }
                nodes = (node for node in self.world.nodes.values() if node.name not in unseen)
                kept_out = any(self.simulation.scheduler.would_bind_plain(node, pod) for node in nodes)
                require(not self.lasts(pod.uid, kept_out), f"4: a hold keeps {pod.name} waiting, and it is not told")
        self.passing.patrol()
        due = min(self.waits.patrol(), self.others.patrol())
        for group, stay in self.room.stays.items():
            adrift = self.lasts(group, self._lacks_its_anchor(group, stay))
            require(not adrift, f"2: no anchor keeps {stay.node} and the volumes of {group.name} between its tasks")
        return 0 if self._since else due

    def _lacks_its_anchor(self, group, stay):
        node = self.world.nodes.get(stay.node)
        if node is None or group.namespace in self.simulation.case.quota or node.allocatable[PODS] < 10_000:
            return False  # An anchor gives way where it would take a task's quota or pod slot.
        if self.world.now < self.simulation.denied_until[MakeAnchor] + 300:
            return False  # After a denial it is tried again only after a pause.
        assistants = self.simulation.assistants
        anchors = (pod for pod in self.world.on(node.name) if pod.group and pod.role is not Role.SCOUT)
        anchored = any(pod.owner == group.run.uid or assistants.run_of(pod) is group.run for pod in anchors)
        return not anchored and bool(self.room.owed(group, node)[0])

    def _most(self, run):
        facts = self.facts
        if run.case.mispredicted or run.uid in facts.slipped:
            return Resources.total(task.requests * task.pods for task in run.case.tasks + run.case.predicted)
        exclusive = {claim for task in run.case.tasks for claim in task.claims if claim.access is Access.ONE_POD}
        groups = [facts.remaining(run, group.tasks) for group in facts.groups(run)]
        if len(exclusive) > 1:
            return Resources.total(task.requests for tasks in groups for task in tasks)
        return Resources.total(peak(run, tasks) for tasks in groups)

    def _most_learned(self, run):
        case = self.simulation.case
        tasks = self.facts.remaining(run, run.case.tasks) if case.is_understated else ()
        tasks = run.case.predicted if run.case.mispredicted and case.is_understated else tasks
        known = (*run.case.tasks, *run.case.predicted)
        sized = [task for task in tasks if any(case.may_exceed(run.case, each) for each in known)]
        # A task that is gated for its size is a group, and so has its requests held too.
        lone = Resources.total(task.requests for task in sized if not any(claim.ties for claim in task.claims))
        return lone + Resources({"memory": MI * sum(case.most_learned(run.case, task.name) for task in sized)})

    def lasts(self, key, condition, calm=False):
        if not (condition and (calm or self.simulation.calm)):
            return False
        self._since[key] = self._before.get(key, self.world.now)
        return self.world.now - self._since[key] > 20

    def could_finish(self, run):
        quota = self.simulation.case.quota.get(run.case.namespace, {})
        # Tekton's assistants take their share of it, whether or not they are gated.
        there = (pod for pod in self.world.pods.values() if pod.namespace == run.case.namespace)
        taken = total(filter(self.simulation.assistants.run_of, there))
        quota = {name: hard - taken[name] for name, hard in quota.items()}
        tasks = self.facts.remaining(run, run.case.tasks) + [t for t in run.case.predicted if t not in run.case.tasks]
        return all(
            any(self.facts.can_run(run, task, node) for node in self.world.nodes.values())
            and (task.requests + SLOT).capped(quota) == task.requests + SLOT
            for task in tasks
            if not task.optional
        )

    def check_progress(self):
        """What the scheduler does with a run that is not Moorage's is not judged here, but by the comparison."""
        stuck = [run for run in self.simulation.runs.values() if not run.over and self.simulation.replica.alive]
        # Pods of a run that can never finish keep their share of a quota.
        hopeless = {run.case.namespace for run in stuck if not self.could_finish(run)}
        hopeless &= self.simulation.case.quota.keys()
        for run in (run for run in stuck if not self._is_the_assistants(run)):
            excused = not self.could_finish(run) or run.case.namespace in hopeless or self._was_torn_apart(run)
            require(excused, f"3: {run.case.name} could finish, but waits: {run.record.waiting}")

    def _is_the_assistants(self, run):
        is_handed_back = self.simulation.case.settings.take_over and self.facts.mode_of(run) is Mode.DISABLED
        return is_handed_back or run.uid in self.facts.foreign

    def _was_torn_apart(self, run):
        """With no gate, tasks that share a claim went to two nodes. Moorage deletes no pod that has been bound."""
        tasks = [pod for pod in self.world.pods.values() if pod.role is Role.TASK and pod.live and pod.node]
        slipped = [pod for pod in tasks if self.facts.run_of(pod).uid in self.facts.slipped]
        own = (pod for pod in slipped if self.facts.run_of(pod) is run)
        pairs = ((a, b) for a, b in itertools.product(own, slipped) if a.node != b.node and a.namespace == b.namespace)
        return any({*a.claims} & {*b.claims} for a, b in pairs)

    def check_nothing_is_left(self):
        left = [pod.name for pod in self.world.pods.values() if pod.role in OWN or pod.gated]
        require(not left, f"3: {left} are left")
        self.claims.check_that_they_went()
        for run in self.simulation.runs.values():
            if not run.deleted:
                require(not run.record.waiting, f"4: {run.case.name} is over but says {run.record.waiting}")
