"""The first half of promise 2: a group starts where its remaining tasks can run, and borrows only what it may."""

from dataclasses import dataclass

from moorage.model.pods import Role
from moorage.model.resources import SLOT, Resources
from tests.simulation.facts import largest, require
from tests.simulation.kubernetes import suits, total


@dataclass
class Wait:
    """What has been true from a group's first pod until now."""

    hosts: set
    """The nodes that could run all its tasks."""
    lenders: dict
    """What each placed group was owed, and where."""
    settled: list
    """The other pods that the leader knew to be bound."""
    most_free: dict
    """The most room that no pod has taken on each node."""


class Starts:
    def __init__(self, simulation, facts, room):
        self.simulation, self.world, self.facts, self.room = simulation, simulation.world, facts, room
        self._waits, self._started = {}, set()
        self._changed, self._bound = {}, {}
        self._claim_used = {}

    def see(self, kind, identity, old, new):
        now = self.world.now
        if kind == "nodes":
            self._changed[(new or old).name] = now
        elif kind == "pods" and (pod := new or old):
            if pod.role is Role.OTHER and pod.node:
                self._changed[pod.node] = now
                self._bound.setdefault(pod.uid, now)
            group = self.facts.group_of(pod)
            if group and old is None and group not in self._started and group not in self._waits:
                self._waits[group] = self._begin(group)
            self._note_free_room()
            if pod.role is not Role.OTHER:
                return
        elif kind != "claims":
            return
        for group, wait in self._waits.items():
            wait.hosts &= self._hosts(group)

    def _note_free_room(self):
        for node in self.world.nodes.values() if self._waits else ():
            free = node.allocatable - total(pod for pod in self.world.on(node.name) if pod.role is not Role.SCOUT)
            for wait in self._waits.values():
                wait.most_free[node.name] = wait.most_free.get(node.name, free) | free

    def _begin(self, group):
        world, handled = self.world, self.simulation.handled
        hosts = {name for name in self._hosts(group) if self._changed[name] <= handled}
        stays = ((other, stay) for other, stay in self.room.stays.items() if stay.node in world.nodes)
        lenders = {other: (stay, self.room.owed(other, world.nodes[stay.node])[0]) for other, stay in stays}
        settled = [uid for uid, when in self._bound.items() if when <= handled]
        return Wait(hosts, lenders, settled, {})

    def _hosts(self, group):
        tasks = {task for task in self.facts.remaining(group.run, group.tasks) if not task.optional}
        nodes = self.world.nodes.values()
        return {node.name for node in nodes if all(self.facts.can_run(group.run, task, node) for task in tasks)}

    def check(self, group, node):
        """At the binding of each of the group's pods, after `Room.note_binding`."""
        self._started.add(group)
        if wait := self._waits.pop(group, None):
            self._check_node(group, node, wait)
            self._check_loan(group, node, wait)

    def _check_node(self, group, node, wait):
        run, tasks = group.run, self.facts.remaining(group.run, group.tasks)
        tasks = [task for task in tasks if not task.optional] or tasks
        fits = all(suits(node, task.constraints) and task.requests.fits(node.allocatable) for task in tasks)
        # Where every node could finish the group, or none could, there is nothing to get wrong and nothing to excuse.
        excuse = self._excuse(group, tasks, node) if wait.hosts and wait.hosts != self.world.nodes.keys() else ""
        self.facts.excuse(run, excuse)
        message = f"2: {run.case.name} starts on {node.name}, not on one of {sorted(wait.hosts)}"
        require(fits or excuse or not wait.hosts, message)

    def _excuse(self, group, tasks, node):
        run = group.run
        if any(map(self.facts.delays.may_be_spent, self.facts.pods_of(group))):
            return "its budget is spent"
        if self._is_misled(run):
            return "the prediction is wrong"
        if self._changed[node.name] > self.simulation.handled and not self.facts.can_run(run, tasks[0], node):
            return "its node has changed"
        shared = {claim.name for task in tasks for claim in task.claims if claim.ties} - run.case.templates.keys()
        for other in self.simulation.runs.values():
            if other is not run and other.started and other.case.namespace == group.namespace:
                theirs = {claim.name for task in other.case.tasks for claim in task.claims}
                if shared & theirs and not (other.over and other.ended < run.began - 5):
                    return "another run has its shared claim"
        quota = self.simulation.case.quota.get(group.namespace, {})
        if largest(tasks).capped(quota) != largest(tasks):
            return "its namespace's quota is less"
        return ""

    def _is_misled(self, run):
        """Whether the prediction has other groups than the run, or lets a node pass that a real task cannot use."""
        pairs = zip(run.case.tasks, run.case.predicted, strict=True) if run.case.mispredicted else ()
        return any(
            (task.claims, task.pods) != (guess.claims, guess.pods)
            or any(
                self.facts.can_run(run, guess, node) != self.facts.can_run(run, task, node)
                for node in self.world.nodes.values()
            )
            for task, guess in pairs
        )

    def _goes_before(self, other, group):
        return other.namespace == group.namespace and other.run.began < group.run.began - 1

    def _check_loan(self, group, node, wait):
        own, excuse = self.room.owed(group, node)
        if excuse or not own or any(map(self.facts.delays.may_be_spent, self.facts.pods_of(group))):
            return
        owed = {
            other: before & self.room.owed(other, node)[0]
            for other, (stay, before) in wait.lenders.items()
            if self.room.stays[other] is stay and stay.node == node.name
            if other.run is not group.run and other.priority >= group.priority
        }
        if not any(owed.values()):
            return
        # The tasks of all these groups can preempt a pod of a lower priority, so its room is not borrowed.
        settled = (pod for pod in self.world.on(node.name) if pod.uid in wait.settled)
        pool = node.allocatable - total(pod for pod in settled if pod.priority >= group.priority)
        peaks, overcommit = own + Resources.total(owed.values()), self.simulation.case.settings.overcommit
        # Only the peaks that go first count: those of its namespace's older runs, at the least.
        first = (room for other, room in owed.items() if overcommit == 1 or self._goes_before(other, group))
        short = (own + Resources.total(first) - pool * overcommit) & own
        stood_idle = overcommit > 1 and own.fits(wait.most_free.get(node.name, node.allocatable))
        require(
            stood_idle or not short, f"2: {group.name} takes the peaks on {node.name} past {overcommit} times its room"
        )
        if any(room and other.priority > group.priority for other, room in owed.items()):
            require(not (peaks + SLOT - pool) & own, f"2: {group.name} borrows from a higher priority on {node.name}")
