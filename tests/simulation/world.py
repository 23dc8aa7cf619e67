"""The clock and the API server's store."""

import heapq
import itertools

from msgspec.structs import replace

from moorage.kube.cache import Identity
from moorage.model.pods import Pod, Role

KINDS = (
    "pods", "nodes", "runs", "task_runs", "claims", "volumes", "classes", "namespaces", "quotas", "verdicts",
    "autoscalers", "histories",
)  # fmt: skip
EPOCH = 1_000_000.0


class World:
    def __init__(self, rng, trace=None):
        self.rng = rng
        self.now = EPOCH
        self.wall_step = 0
        self.version = 0
        self.objects = {kind: {} for kind in KINDS}
        self.versions = {}
        self.listeners = []
        self.pods, self.nodes, self.claims = (self.objects[kind] for kind in ("pods", "nodes", "claims"))
        self.live = {}
        """The pods that have no final phase."""
        self.trace = trace
        self._events = []
        self._serial = itertools.count()

    @property
    def wall(self):
        """The leader's wall clock, which can be stepped."""
        return self.now + self.wall_step

    def note(self, *words):
        if self.trace:
            self.trace(f"{self.now - EPOCH:9.3f}", *words)

    def uid(self, name):
        return f"{name}#{next(self._serial)}"

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._serial), action, arguments))

    def soon(self, action, *arguments, typical=0.01):
        self.after(self.rng.expovariate(1 / typical), action, *arguments)

    def run(self, seconds, done=lambda: False):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            if done():
                return
        self.now = end

    def put(self, kind, uid, item):
        self.version += 1
        if isinstance(item, Pod) and item.role is Role.TASK:
            item = replace(item, version=self.version)
        old, self.objects[kind][uid] = self.objects[kind].get(uid), item
        self.versions[uid] = self.version
        if kind == "pods":
            self.live.update({uid: item}) if item.live else self.live.pop(uid, None)
        self._tell(kind, Identity(uid, self.version), old, item)
        return item

    def change(self, kind, uid, **fields):
        return self.put(kind, uid, replace(self.objects[kind][uid], **fields))

    def remove(self, kind, uid):
        if uid in self.objects[kind]:
            self.version += 1
            self.live.pop(uid, None)
            self._tell(kind, Identity(uid, self.version), self.objects[kind].pop(uid), None)

    def _tell(self, kind, identity, old, new):
        for listener in self.listeners:
            listener(kind, identity, old, new)

    def claim(self, namespace, name):
        return self.claims.get(f"{namespace}/{name}")

    def on(self, node):
        return [pod for pod in self.live.values() if pod.node == node]
