"""The rest of promise 6, which needs no comparison: a pod's own rules hold, and no run is delayed past its budget."""

import json
import math
from collections import Counter

from msgspec.structs import replace

from moorage.model.pods import Role
from moorage.model.tasks import Mode
from tests.simulation.facts import require
from tests.simulation.kubernetes import reaches, suits
from tests.simulation.rules import matches

GRACE = 5
"""For the scheduler's pauses between two tries."""
RETRY = 30
"""For a node that has refused the run before, to be tried again after the others."""


class Waits:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self._open_since, self._known_when_sent, self._bound, self._gone = {}, {}, {}, []
        self._refused = set()

    def see(self, kind, identity, old, new):
        if kind == "pods" and new and new.pinned and new.refused and "Insufficient" not in new.refused:
            run = self.facts.run_of(new) or self.simulation.assistants.run_of(new)
            self._refused.add((run, new.pinned.removeprefix("host-")))
        if kind != "pods" or (new or old).role is not Role.TASK:
            return
        if new and (new.place or not new.gated):
            self._known_when_sent.setdefault(new.uid, self.simulation.handled)
        if new and new.node:
            self._bound.setdefault(new.uid, self.world.now)
        if old and old.node and old.live and not (new and new.live and not new.deleting):
            self._gone.append((old, self.world.now))

    def check_spread(self, pod, node):
        """Over all nodes, as for a pod with no pin. What changed while the pod was on its way does not count."""
        since = self._known_when_sent[pod.uid]
        live = [other for other in self.world.live.values() if other.node and not other.deleting]
        # Moorage has itself sent the pinned pods that have such a rule, so it knows of them at once.
        settled = [o for o in live if (o.pinned and o.constraints.spread) or self._bound.get(o.uid, 0) <= since]
        lately = live + [other for other, when in self._gone if when > since]
        # The scheduler counts a pod from when it has chosen its node, while its volume is still being made.
        lately += (replace(self.world.pods[uid], node=name) for uid, name in self.simulation.scheduler.assumed.items())
        for rule in json.loads(pod.constraints.spread or "[]"):
            domain = {name: each.labels[rule["topologyKey"]] for name, each in self.world.nodes.items()}
            here = sum(domain[other.node] == domain[node.name] and matches(rule, other, pod) for other in settled)
            counts = Counter(domain[other.node] for other in lately if matches(rule, other, pod))
            skew = here + 1 - min(counts[value] for value in domain.values())
            require(skew <= rule["maxSkew"], f"6: {pod.name} on {node.name} makes a skew of {skew}")

    def patrol(self):
        """Returns the seconds until the next budget is spent."""
        now, since, due = self.world.now, {}, math.inf
        for pod in self.world.live.values():
            run = self.facts.run_of(pod)
            if pod.role is not Role.TASK or pod.node or run.over or run.uid in self.facts.foreign:
                continue
            if pod.uid in self.simulation.scheduler.assumed:
                continue  # It has its node, and waits for its volume.
            if (left := self.facts.delays.time_to_spend(pod)) > 0:
                due = min(due, left)
                continue
            for node in self._open_nodes(pod):
                since[pod.uid, node] = began = self._open_since.get((pod.uid, node), now)
                grace = GRACE + RETRY * ((run, node) in self._refused)
                require(now - began <= grace, f"6: {pod.name} has spent its budget, but is kept off {node}")
        self._open_since = since if self.simulation.calm else {}
        return 0 if self._open_since else due

    def _open_nodes(self, pod):
        """Those on which the scheduler would bind it but for Moorage, and on which it could then start."""
        facts, world, scheduler = self.facts, self.world, self.simulation.scheduler
        group = facts.group_of(pod)
        # Under the assistant too, a group waits for the volumes that its assistant mounts.
        names = {*pod.claims, *(claim.name for task in (group.tasks if group else ()) for claim in task.claims)}
        claims = [world.claim(pod.namespace, name) for name in names]
        is_being_made = any(claim and claim.selected_node and not claim.volume for claim in claims)
        if is_being_made or facts.mode_of(facts.run_of(pod)) is Mode.ISOLATE:
            return []
        # No object shows that the scheduler counts a pod whose volume is being made, so a spread cannot rely on it.
        if pod.constraints.spread and any(world.pods[uid].namespace == pod.namespace for uid in scheduler.assumed):
            return []
        # Tasks that wait together go to one node, so a claim that is in use decides for them all.
        waiting = (other for other in world.live.values() if other.role is Role.TASK and not other.node)
        together = [other for other in waiting if group and facts.group_of(other) == group]
        nodes = [node for node in self.candidates(pod) if all(node in self.candidates(other) for other in together)]
        if group and any(self._could_finish(group, node) for node in world.nodes.values()):
            nodes = [node for node in nodes if self._could_finish(group, node)]
        elif group and self.simulation.case.autoscaler:
            return []
        return [node.name for node in nodes if scheduler.would_bind_plain(node, pod) and not self._is_promised(node)]

    def _is_promised(self, node):
        """A task with a spread constraint has its room while its volume is made, but no nomination to show for it."""
        live, assumed = self.world.live, self.simulation.scheduler.assumed
        claims = {name for uid, there in assumed.items() if there == node.name for name in live[uid].claims}
        return any(pod.gated and pod.constraints.spread and not claims.isdisjoint(pod.claims) for pod in live.values())

    def homes(self, pod):
        """The nodes on which it could start, and its group finish, if the other tasks there were gone."""
        facts, run, group = self.facts, self.facts.run_of(pod), self.facts.group_of(pod)
        own = next(attempt.task for attempt in run.all_attempts() if attempt.uid == pod.owner)
        tasks = [own, *(facts.remaining(run, group.tasks) if group else ())]
        if any(task.constraints.minds_neighbours for task in tasks):
            return set()
        there = (other for name in facts.last_node(group) for other in self.world.on(name))
        has_left = not any(run in (facts.run_of(other), self.simulation.assistants.run_of(other)) for other in there)
        nodes = self.candidates(pod, may_move=has_left)
        return {node.name for node in nodes if all(facts.can_run(run, task, node) for task in tasks)}

    def candidates(self, pod, may_move=False):
        """Under the assistant too, a group that has a node waits for that one, and so does a claim that is in use."""
        tying = {
            name for name in pod.claims if (claim := self.world.claim(pod.namespace, name)) and claim.access.attaches
        }
        users = [o for o in self.world.live.values() if o.namespace == pod.namespace and not tying.isdisjoint(o.claims)]
        fixed = {other.place or other.pinned.removeprefix("host-") for other in users} - {""}
        # A gated task has its claim where its group runs, as it would if the group's anchor had mounted that.
        fixed = fixed or {node for other in users if other.gated and pod.gated for node in self._runs_on(other)}
        fixed |= self._runs_on(pod) | (set() if may_move else self.facts.last_node(self.facts.group_of(pod)))
        return [node for node in self.world.nodes.values() if fixed <= {node.name}]

    def _runs_on(self, pod):
        group = self.facts.group_of(pod)
        return {other.node for other in self.facts.pods_of(group) if other.node} if group else set()

    def _could_finish(self, group, node):
        tasks = [task for task in self.facts.remaining(group.run, group.tasks) if not task.optional]
        # Of a task that has no pod yet, the planner knows only the prediction.
        unseen = {task.name for task in tasks} - group.run.attempts.keys()
        tasks += (task for task in group.run.case.predicted if task.name in unseen)
        claims = {claim.name for task in tasks for claim in task.claims}
        fits = all(suits(node, task.constraints) and task.requests.fits(node.allocatable) for task in tasks)
        return fits and reaches(self.world, node, group.namespace, claims)
