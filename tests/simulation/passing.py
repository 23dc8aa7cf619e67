"""No task waits without bound while younger ones pass it. The only excuse is a change of leader.

The oldest waiting task may wait for the tasks that came before it. Once those have left a node, a run that has come
since may start a task there only beside the room that it needs, or with its budget spent.
"""

from moorage.model.pods import Role
from moorage.model.tasks import Mode
from tests.simulation.facts import require
from tests.simulation.kubernetes import total

NOTICE = 5
"""Seconds for the planner to see which task is the oldest."""


class Passing:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self._oldest, self._since, self._passed_on = None, 0, set()
        self._leader = None
        self._homes, self._given_room, self._ended = set(), {}, []

    def see(self, kind, identity, old, new):
        if kind == "pods" and (new or old).role is Role.TASK:
            if new and (new.place or new.pinned):
                self._given_room.setdefault(new.uid, self.simulation.handled)
            if old and old.node and old.live and not (new and new.live):
                self._ended.append((old, self.world.now))

    def patrol(self):
        oldest = self._find_oldest() if self.simulation.calm else None
        # A new leader chooses anew which node to drain.
        if (oldest and oldest.uid) != self._oldest or self._leader is not self.simulation.replica:
            self._leader = self.simulation.replica
            self._oldest, self._since, self._passed_on = oldest and oldest.uid, self.world.now, set()
        if oldest:
            self._note_homes(oldest)

    def _note_homes(self, oldest):
        """A pod that is no task can rule out the node that was draining. The wait then starts again on another."""
        homes = self.simulation.promises.waits.homes(oldest)
        if homes != self._homes:
            self._homes, self._since, self._passed_on = homes, self.world.now, set()

    def _find_oldest(self):
        """None where namespaces or priorities, or the tasks of one run, also have a say in who goes first."""
        facts = self.facts
        pods = (pod for pod in self.world.live.values() if pod.role is Role.TASK and not pod.node)
        waiting = sorted((pod for pod in pods if facts.run_of(pod).uid not in facts.foreign), key=self._age)
        if not waiting or len({(pod.namespace, pod.priority) for pod in waiting}) > 1:
            return None
        if len(waiting) > 1 and self._age(waiting[1]) < self._age(waiting[0]) + 1:
            return None
        run = facts.run_of(waiting[0])
        return None if run.uid in facts.slipped or facts.mode_of(run) is Mode.ISOLATE else waiting[0]

    def _age(self, pod):
        return self.facts.run_of(pod).began

    def check(self, pod, node):
        """At the binding of a task of Moorage's."""
        facts, oldest = self.facts, self.world.live.get(self._oldest)
        if oldest is None or oldest.node or (pod.namespace, pod.priority) != (oldest.namespace, oldest.priority):
            return
        self._note_homes(oldest)
        # Moorage has a hand only on a pod that it has gated, or that a hold keeps out.
        if self._age(pod) < self._since + NOTICE or facts.delays.may_be_spent(pod) or not (pod.gated or pod.pinned):
            return
        tasks = [other for other in self.world.on(node.name) if other.role is Role.TASK]
        # It was given its room before it was bound, by as long as its volume took.
        lately = [other for other, when in self._ended if other.node == node.name and when > self._given_room[pod.uid]]
        if any(self._age(other) < self._since + NOTICE for other in (*tasks, *lately)):
            return
        if not (oldest.demand + total([pod, *(other for other in tasks if not other.ending)])).fits(facts.pool(node)):
            self._passed_on.add(node.name)
            is_left_a_node = not self._homes or self._homes - self._passed_on
            require(is_left_a_node, f"3: {oldest.name} is passed again and again, now by {pod.name}")
