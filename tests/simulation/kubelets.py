"""Kubelets and volume attachments, with the order and the delays that were measured on real nodes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from moorage.model.pods import Phase, Role
from moorage.model.tasks import Access
from tests.simulation.memory import Memory

TEARDOWN = (1.2, 1.8)
"""From the end of a pod's steps to its final phase."""
LINGERING = 30
"""The same, where a sidecar does not stop before the end of its grace period."""
HELPER_PATIENCE = 100
"""A task that has waited this long for its helper fails."""


@dataclass(frozen=True)
class Plan:
    seconds: float
    outcome: Phase = Phase.SUCCEEDED
    abrupt: bool = False
    """Whether the final phase comes with no warning, as after an eviction for memory."""
    cores: float = 0
    """What it really uses. It takes longer where the node does not have that."""
    waits: Callable[[], bool] = lambda: False
    """Whether it cannot end yet, for want of a pod that its run has started."""
    lingers: bool = False
    memory: tuple = ()


class Kubelets:
    def __init__(self, world, storage):
        self.world, self.storage = world, storage
        self.on_start = lambda pod, seconds: None
        self.memory = Memory(world)
        self.slowed = set()
        """The TaskRuns whose pod had fewer cores than it uses, or gave up waiting for its helper."""
        self.stranded = set()
        """Those whose pod reached its node after a drain had taken its volumes to another."""
        self.plans = {}
        """By UID. A pod without one never ends."""
        self._busy_until = Counter()
        self._attached = {}
        """By claim: the node that last had it, and from when on it is ready there."""
        self._last_used = Counter()
        self._blocked = []
        """The pods that wait for a volume which a pod on another node has."""
        world.listeners.append(self._see)

    def _see(self, kind, identity, old, new):
        if kind != "pods":
            return
        if new and new.node and not (old and old.node):
            self._start(new.uid)
        elif old and old.node and old.live and not (new and new.live):
            for key in self._volumes(old):
                if self._attached.get(key, ("",))[0] == old.node:
                    self._last_used[key] = self.world.now
            blocked, self._blocked = self._blocked, []
            for uid in blocked:
                self.world.after(0, self._start, uid)

    def _volumes(self, pod):
        claims = (self.world.claim(pod.namespace, name) for name in pod.claims)
        return [(claim.namespace, claim.name) for claim in claims if claim and claim.access is not Access.MANY]

    def _start(self, uid):
        world, pod = self.world, self.world.pods.get(uid)
        if pod is None or not pod.live:
            return
        keys = self._volumes(pod)
        elsewhere = [key for key in keys if self._attached.get(key, (pod.node,))[0] != pod.node]
        if any(self._is_mounted(key, self._attached[key][0]) for key in elsewhere):
            self._blocked.append(uid)
            if pod.node in world.nodes and world.nodes[pod.node].cordoned:
                self.stranded.add(pod.owner)
            return
        for key in (key for key in keys if key in elsewhere or key not in self._attached):
            detached = max(world.now, self._last_used[key] + self.storage.detach if key in elsewhere else 0)
            is_local = world.claim(*key).storage_class == "local"
            self._attached[key] = (pod.node, detached + (0 if is_local else self.storage.attach))
        if uid in self.plans:
            world.after(max([0, *(self._attached[key][1] - world.now for key in keys)]), self._run, uid)

    def _run(self, uid):
        if (pod := self.world.live.get(uid)) and pod.node in self.world.nodes:
            plan, slowdown = self.plans[uid], self._slowdown(pod)
            self.slowed |= {pod.owner} if slowdown > 1 else set()
            self.on_start(pod, plan.seconds * slowdown)
            self.memory.follow(pod, plan.memory, plan.seconds * slowdown, plan.cores / slowdown)
            self.world.after(plan.seconds * slowdown, self._end, uid)

    def _slowdown(self, pod):
        if not self.plans[pod.uid].cores:
            return 1
        running = (self.plans.get(other.uid) for other in self.world.on(pod.node) if not other.ending)
        return max(
            1, 1000 * sum(plan.cores for plan in running if plan) / self.world.nodes[pod.node].allocatable["cpu"]
        )

    def _is_mounted(self, key, node):
        namespace, name = key
        return any(pod.namespace == namespace and name in pod.claims for pod in self.world.on(node))

    def _end(self, uid, waited=0):
        plan, pod = self.plans[uid], self.world.pods.get(uid)
        if pod is None:
            return
        if plan.waits():
            if waited < HELPER_PATIENCE:
                self.world.after(2, self._end, uid, waited + 2)
                return
            plan = replace(plan, outcome=Phase.FAILED)
            self.slowed.add(pod.owner)
        if plan.abrupt or pod.role is not Role.TASK:
            self._report(pod, phase=plan.outcome)
        else:
            self._report(pod, steps=plan.outcome)
            teardown = LINGERING if plan.lingers else self.world.rng.uniform(*TEARDOWN)
            self.world.after(teardown, lambda: self._report(pod, phase=plan.outcome))

    def _report(self, pod, **status):
        """A kubelet sends its statuses one at a time."""
        world = self.world
        sent = max(world.now, self._busy_until[pod.node]) + world.rng.expovariate(100)
        self._busy_until[pod.node] = sent
        world.after(sent - world.now, self._store, pod.uid, status)

    def _store(self, uid, status):
        if (pod := self.world.pods.get(uid)) and pod.live:
            [(field, outcome)] = status.items()
            self.world.note("ended" if field == "phase" else "steps ended", pod.name, outcome.name)
            self.world.change("pods", uid, **status)

    def delete(self, uid):
        """With a grace period, so a running task keeps its room until its containers have stopped."""
        world, pod = self.world, self.world.pods.get(uid)
        if pod and pod.role is Role.TASK and pod.node and pod.live:
            if not pod.deleting:
                world.note("deleting", pod.name)
                world.change("pods", uid, deleting=True)
                world.after(world.rng.uniform(*TEARDOWN), self.remove, uid)
        else:
            self.remove(uid)

    def remove(self, uid):
        """With no grace period, so the pod gets no final phase."""
        if pod := self.world.pods.get(uid):
            self.world.note("removed", pod.name)
            self.world.remove("pods", uid)
