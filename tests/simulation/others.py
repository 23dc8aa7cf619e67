"""What Moorage may not do to others: keep out a run (promise 3), outlast its own end (5), or cause a preemption (6)."""

import math

from moorage.model.pods import Role
from tests.simulation.facts import require

GRACE = 8
"""For the planner to notice a pod and ask about it, and for the scheduler's pauses between two tries."""
MINUTE = 60


class Others:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self._kept_out_since, self._bound = {}, {}

    def see(self, kind, identity, old, new):
        if kind == "pods" and new and new.node:
            self._bound.setdefault(new.uid, self.world.now)

    def patrol(self):
        self._check_holds()
        if any(began + MINUTE < self.world.now < end for began, end in self.facts.outages):
            self._check_that_nothing_is_left()
        minutes = (began + MINUTE - self.world.now for began, _ in self.facts.outages)
        return 0 if self._kept_out_since else min((left for left in minutes if left >= 0), default=math.inf)

    def _check_holds(self):
        now, since, pods = self.world.now, {}, self.world.pods
        # No object shows that the scheduler has taken a task that it had refused, until that task's volume is made.
        assumed = ((pods[uid], name) for uid, name in self.simulation.scheduler.assumed.items())
        unseen = {name for pod, name in assumed if pod.role is Role.TASK and pod.refused and not pod.nominated}
        for pod in filter(self._must_get_in, self.world.live.values()):
            for node in (node for node in self.simulation.promises.waits.candidates(pod) if node.name not in unseen):
                if self.simulation.scheduler.would_bind_plain(node, pod) and self._is_held(node):
                    since[pod.uid, node.name] = began = self._kept_out_since.get((pod.uid, node.name), now)
                    require(now - began <= GRACE, f"3: the holds on {node.name} keep out {pod.uid}, which a run needs")
        self._kept_out_since = since if self.simulation.calm else {}

    def _is_held(self, node):
        return any(pod.role is Role.HOLD and pod.nominated == node.name for pod in self.world.live.values())

    def _must_get_in(self, pod):
        """Whether it is a task or an assistant of a run that is not Moorage's, or the helper of a run of Moorage's."""
        if pod.node or not pod.refused or pod.uid in self.simulation.scheduler.assumed:
            return False
        claims = (self.world.claim(pod.namespace, name) for name in pod.claims)
        if any(claim and claim.selected_node and not claim.volume for claim in claims):
            return False  # It could not start before its volume is made.
        runs = self.simulation.runs.values()
        if run := next((run for run in runs if run.helper == pod.uid), None):
            has_room = any(self.simulation.promises.room.stays.get(group) for group in self.facts.groups(run))
            return not run.over and has_room and self._holds_keep_out_for(run, pod)
        run = self.facts.run_of(pod) or self.simulation.assistants.run_of(pod)
        return bool(run) and run.uid in self.facts.foreign and not run.over

    def _holds_keep_out_for(self, run, pod):
        """Another run's holds give way only once the helper's run has used a tenth of a task's timeout."""
        room, nodes = self.simulation.promises.room, self.world.nodes
        stays = ((group, room.stays.get(group)) for group in self.facts.groups(run))
        own = (
            nodes[stay.node]
            for group, stay in stays
            if stay and stay.node in nodes and room.owed(group, nodes[stay.node])[0]
        )
        tasks = (each for each in self.world.live.values() if self.facts.run_of(each) is run and each.node)
        has_waited = any(task.role is Role.TASK and self.facts.share_used(task) > 0.1 for task in tasks)
        return has_waited or any(self.simulation.scheduler.would_bind_plain(node, pod) for node in own)

    def _check_that_nothing_is_left(self):
        for pod in self.world.live.values():
            is_own = pod.role in (Role.SCOUT, Role.ANCHOR, Role.HOLD)
            require(not (is_own or pod.gated), f"5: a minute after Moorage went down, {pod.uid} is still its doing")
            if pod.role is Role.TASK and pod.pinned and pod.live and not pod.node:
                self._check_pin(pod)

    def _check_pin(self, pod):
        """Under the assistant a task waits for its assistant's node, and for no other."""
        name = self.world.objects["task_runs"].get(pod.owner)
        there = [each for each in self.world.live.values() if name and each.name == f"{name.assistant}-0" and each.node]
        for each in there:
            is_apart = self.simulation.promises.lasts((pod.uid, each.uid), f"host-{each.node}" != pod.pinned, calm=True)
            require(not is_apart, f"5: {pod.name} is left pinned to {pod.pinned}, but its assistant is on {each.node}")

    def check_preemption(self, pod, node, victims):
        """A pod that has only just come to the node may not have brought the holds down to its priority yet."""
        require(pod.role not in (Role.SCOUT, Role.ANCHOR), f"6: {pod.uid} preempts on {node.name}")
        handled = self.simulation.handled
        known = [each for each in victims if self._bound.get(each.uid, self.world.now) <= handled and each.requests]
        known = [each for each in known if each.role in (Role.TASK, Role.OTHER)]
        is_needless = known and self.simulation.scheduler.would_bind_plain(node, pod)
        require(not is_needless, f"6: {pod.name} preempts on {node.name} only because of the holds")
