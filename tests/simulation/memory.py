"""What tasks really use: a kubelet's evictions for memory, and what the metrics API reports."""

import math

from moorage.model.pods import Phase, Role
from moorage.model.sizes import MI, Death, Reading, Shortage

WINDOW = 15
"""metrics-server's, as it is shipped."""
LIGHT = 0.5
"""The cores of a task that is not bound by its processor."""


def millicores(cores):
    return round(1000 * (cores or LIGHT))


class Memory:
    def __init__(self, world):
        self.world = world
        self.using = {}
        """Mi by UID."""
        self._since, self._cpu = {}, {}
        self.evicted = set()
        """TaskRuns."""
        self.on_eviction = lambda pod: None

    def follow(self, pod, phases, seconds, cores):
        """Each phase is a share of the task's time, and the Mi that it uses then."""
        self._since[pod.uid], self._cpu[pod.uid], start = self.world.now, millicores(cores), 0
        for share, amount in phases:
            self.world.after(start, self._use, pod.uid, amount)
            start += share * seconds

    def _use(self, uid, amount):
        if (pod := self.world.live.get(uid)) and not pod.ending and pod.node in self.world.nodes:
            self.using[uid] = amount
            self._relieve(self.world.nodes[pod.node])

    def on(self, node):
        """By pod. One that is no task uses half of what it requests."""
        pods = (pod for pod in self.world.on(node.name) if not pod.ending)
        return {p: self.using.get(p.uid, 0) if p.role is Role.TASK else p.demand["memory"] // MI // 2 for p in pods}

    def _relieve(self, node):
        """Of the tasks that exceed their requests, the lowest priority goes first, and then the furthest over."""
        while sum((uses := self.on(node)).values()) * MI > node.allocatable["memory"]:
            over = {pod: use * MI - pod.demand["memory"] for pod, use in uses.items()}
            victims = [pod for pod in over if over[pod] > 0 and pod.role is Role.TASK]
            if not victims:
                return
            victim = max(victims, key=lambda pod: (-pod.priority, over[pod]))
            self.world.note("evicted", victim.name, f"{uses[victim]}Mi")
            self.evicted.add(victim.owner)
            self.on_eviction(victim)
            shortage = Shortage(Death.EVICTED, uses[victim])
            self.world.change("pods", victim.uid, phase=Phase.FAILED, shortage=shortage)

    def readings(self, namespaces):
        """A pod is reported once it has been seen twice."""
        now = self.world.now
        return [
            Reading(pod.namespace, pod.name, math.floor(now), WINDOW, self.using[pod.uid], self._cpu[pod.uid])
            for pod in self.world.live.values()
            if pod.uid in self.using and not pod.ending and pod.namespace in namespaces
            if now - self._since[pod.uid] >= WINDOW
        ]
