"""The scheduler, volumes, quotas and an autoscaler, by their documented rules and with random delays."""

import math

from msgspec.structs import replace

from moorage.model.autoscaling import Verdict
from moorage.model.nodes import Node
from moorage.model.pods import Phase, Role
from moorage.model.resources import PODS, Resources
from moorage.model.selectors import ANYWHERE, HOSTNAME, ZONE, Selector
from moorage.model.storage import Volume
from moorage.model.tasks import Access
from tests.simulation import rules
from tests.simulation.lengths import boot

PROVISION_TIME = 900
"""After this long, Cluster Autoscaler gives up a node that has not come."""
UNSTATED = Resources.parse({"cpu": "100m", "memory": "200Mi"})


def total(pods):
    return Resources.total(pod.demand for pod in pods)


def _scored(pod):
    """A task's steps leave a request out, which the score takes for a small one. Moorage's own pods state a zero."""
    unstated = {name: amount for name, amount in UNSTATED.items() if not pod.demand[name]}
    return pod.demand + Resources(unstated) if pod.role in (Role.TASK, Role.OTHER) else pod.demand


def _fullness(node, pods):
    """As coarse as the scheduler's score, which is in whole percent."""
    used = Resources.total(_scored(pod) for pod in pods)
    return sum(100 * used[name] // node.allocatable[name] for name in ("cpu", "memory")) // 2


def _cheapest(nodes, cost, tolerance=0):
    costs = [cost(node) for node in nodes]
    return [node for node, own in zip(nodes, costs, strict=True) if own <= min(costs) + tolerance]


def suits(node, constraints):
    """Written apart from the planner's own test, so that it can disagree with it."""
    tolerated = {toleration.key for toleration in constraints.tolerations}
    return (
        not node.cordoned
        and all(node.labels.get(key) == value for key, value in constraints.node_selector)
        and constraints.node_affinity.matches(node.labels)
        and all(taint.key in tolerated for taint in node.taints)
    )


def reaches(world, node, namespace, claims):
    for name in claims:
        claim = world.claim(namespace, name)
        if claim is None or claim.deleting:
            return False
        if claim.volume and not world.objects["volumes"][claim.volume].topology.matches(node.labels):
            return False
        if not claim.volume and claim.selected_node not in ("", node.name):
            return False
    return True


class Scheduler:
    """A refused pod is tried again only after an event that could help it, and after a back-off."""

    def __init__(self, world, deletion_wakes, storage):
        self.world, self.deletion_wakes, self.storage = world, deletion_wakes, storage
        self.noise = 0
        """For an assistant, a node ties with the emptiest one if it scores no more than this many points worse."""
        self.isolated = {}
        """The run of each isolated scout and anchor."""
        self.repels = {}
        """Each scout's anti-affinity."""
        self.assistants = {}
        """Whether each of Tekton's assistants must be alone on its node."""
        self.follows = {}
        """The name of the assistant that a task pod must be beside."""
        self.attach_limits = {}
        self.assumed = {}
        self.evict = lambda uid: world.remove("pods", uid)
        self.before_bind = lambda pod, node: None
        self.on_preemption = lambda pod, node, victims: None
        self._parked, self.queued = {}, set()
        world.listeners.append(self._see)

    def _see(self, kind, identity, old, new):
        if kind == "pods":
            if new and not (new.node or new.gated or new.role is Role.HOLD) and (old is None or old.gated):
                self._queue(new.uid, 0)
            counted = old and old.live and (old.node or (old.nominated and self.deletion_wakes))
            if counted and (new is None or not new.live):
                self.wake()
            if old and new and new.node and not old.node:
                self.wake(lambda uid: uid in self.follows or self.world.pods[uid].constraints.spread)
            if new is None and self.assumed.pop(old.uid, None):
                self.wake()
        elif kind in ("nodes", "claims", "volumes"):
            self.wake()

    def wake(self, helped=lambda uid: True):
        for uid in [uid for uid in self._parked if uid not in self.world.pods or helped(uid)]:
            self._queue(uid, max(0, self._parked.pop(uid) - self.world.now))

    def _queue(self, uid, delay):
        if uid not in self.queued:
            self.queued.add(uid)
            self.world.after(delay + self.world.rng.expovariate(200), self._attempt, uid)

    def _attempt(self, uid):
        world = self.world
        self.queued.discard(uid)
        pod = world.pods.get(uid)
        if pod is None or pod.node or uid in self.assumed:
            return
        nodes = [node for node in world.nodes.values() if self._admits(node, pod)]
        fitting = [node for node in nodes if self._fits(node, pod, self._residents(node))]
        if fitting:
            chosen = next((node for node in fitting if node.name == pod.nominated), None)
            self._reserve(pod, chosen or self._best(pod, fitting))
            return
        self._parked[uid] = world.now + 1
        nominated = next((node.name for node in nodes if self._preempt(node, pod)), "")
        refusal = " ".join(sorted({self._why_not(node, pod) for node in world.nodes.values()})) or "no nodes."
        if (pod.refused, pod.nominated) != (refusal, nominated):
            world.note("scheduler refuses", pod.name, refusal)
            world.change("pods", uid, refused=refusal, nominated=nominated)

    def _best(self, pod, nodes):
        """At random, but for preferences. An assistant shuns other assistants, and then takes the emptiest node."""

        if pod.uid in self.assistants:
            nodes = _cheapest(nodes, lambda node: self._fellow_assistants(node, pod))
            nodes = _cheapest(nodes, lambda node: _fullness(node, [pod, *self._residents(node)]), self.noise)
        elif pod.constraints.other_affinity:
            nodes = _cheapest(nodes, lambda node: rules.dislike(pod, node, self._placed(pod)))
        return self.world.rng.choice(nodes)

    def _fellow_assistants(self, node, pod):
        """An assistant's anti-affinity names no namespaces, so it counts only within its own."""
        return sum(other.uid in self.assistants and other.namespace == pod.namespace for other in self._residents(node))

    def _placed(self, pod):
        where = ((other, other.node or self.assumed.get(other.uid)) for other in self.world.live.values())
        nodes = self.world.nodes
        return [(other, nodes[name]) for other, name in where if other.live and name in nodes and other.uid != pod.uid]

    def would_bind_plain(self, node, pod):
        """Without the pod's pin, and without holds."""
        plain = replace(pod, pinned="") if pod.role is Role.TASK else pod
        others = [other for other in self._counted(node, plain, self._residents(node)) if other.role is not Role.HOLD]
        fits = pod.demand.fits(node.allocatable - total(others)) and not self._port_is_taken(pod, others)
        return fits and self._admits(node, plain)

    def _is_at_attach_limit(self, node, pod):
        if not pod.claims or node.name not in self.attach_limits:
            return False
        claims = {claim for each in (pod, *self._residents(node)) for claim in each.claims}
        return len(claims) > self.attach_limits[node.name]

    def _minds_neighbours(self, node, pod):
        world = self.world
        if pod.uid in self.follows and not any(other.name == self.follows[pod.uid] for other in world.on(node.name)):
            return True
        if self.assistants.get(pod.uid) and self._fellow_assistants(node, pod):
            return True
        if not (pod.constraints.spread or any(other.constraints.other_affinity for other in world.live.values())):
            return False
        placed = self._placed(pod)
        eligible = [each for each in world.nodes.values() if pod.pinned in ("", each.hostname)]
        return rules.is_repelled(pod, node, placed) or rules.is_skewed(pod, node, placed, eligible)

    def _why_not(self, node, pod):
        """The scheduler names only the first of its filters that a node fails."""
        if pod.pinned not in ("", node.hostname) or not suits(node, pod.constraints):
            return "didn't match Pod's node affinity/selector."
        counted = self._counted(node, pod, self._residents(node))
        if self._port_is_taken(pod, counted):
            return "didn't have free ports."
        if short := pod.demand - (node.allocatable - total(counted)):
            return "Too many pods." if short[PODS] else "Insufficient memory or cpu."
        if self._is_at_attach_limit(node, pod):
            return "exceed max volume count."
        return "had a volume or affinity conflict."

    def _residents(self, node):
        waiting = [self.world.pods[uid] for uid, name in self.assumed.items() if name == node.name]
        return self.world.on(node.name) + waiting

    def _admits(self, node, pod):
        world = self.world
        if pod.pinned not in ("", node.hostname) or not suits(node, pod.constraints):
            return False
        if self._is_at_attach_limit(node, pod) or self._minds_neighbours(node, pod):
            return False
        for name in pod.claims:
            claim = world.claim(pod.namespace, name)
            placed = (p for p in world.live.values() if p.node or (p.uid in self.assumed and p.uid != pod.uid))
            users = (p for p in placed if p.namespace == pod.namespace)
            if claim and claim.access is Access.ONE_POD and any(name in user.claims for user in users):
                return False
        if pod.uid in self.repels and any(map(self.repels[pod.uid], self._residents(node))):
            return False
        if pod.role is Role.SCOUT and (run := self.isolated.get(pod.uid)):
            return all(self.isolated.get(other.uid, run) == run for other in self._residents(node))
        return reaches(world, node, pod.namespace, pod.claims)

    def _fits(self, node, pod, residents):
        counted = self._counted(node, pod, residents)
        return pod.demand.fits(node.allocatable - total(counted)) and not self._port_is_taken(pod, counted)

    def _port_is_taken(self, pod, others):
        return any(port in other.constraints.ports for port in pod.constraints.ports for other in others)

    def _counted(self, node, pod, residents):
        return residents + [
            other
            for other in self.world.live.values()
            if other.nominated == node.name and other.priority >= pod.priority
            if other.uid != pod.uid and not other.node and other.uid not in self.assumed
        ]

    def _preempt(self, node, pod):
        world, residents = self.world, self._residents(node)
        staying = [other for other in residents if other.priority >= pod.priority]
        if not pod.preempts or len(staying) == len(residents) or not self._fits(node, pod, staying):
            return False
        for other in sorted((p for p in residents if p.priority < pod.priority), key=lambda p: p.demand["memory"]):
            if self._fits(node, pod, [*staying, other]):
                staying.append(other)
            else:
                world.note("preempted", other.name)
                world.soon(self.evict, other.uid)
        self.on_preemption(pod, node, [other for other in residents if other not in staying])
        for other in list(world.pods.values()):
            if other.nominated == node.name and other.priority < pod.priority:
                world.change("pods", other.uid, nominated="")
        return True

    def _reserve(self, pod, node):
        world = self.world
        unbound = [c for name in pod.claims if not (c := world.claim(pod.namespace, name)).volume]
        if not unbound:
            self._bind(pod.uid, node.name)
            return
        self.assumed[pod.uid] = node.name
        for claim in unbound:
            if not claim.selected_node:
                world.change("claims", f"{claim.namespace}/{claim.name}", selected_node=node.name)
                seconds = self.storage.provision * world.rng.uniform(0.5, 1.5)
                world.after(seconds, self._provision, f"{claim.namespace}/{claim.name}", node)
        world.after(1, self._finish_binding, pod.uid)

    def _provision(self, key, node):
        if claim := self.world.claims.get(key):
            label = {"zonal": ZONE, "local": HOSTNAME}.get(claim.storage_class)
            topology = Selector.from_labels({label: node.labels[label]}) if label else ANYWHERE
            self.world.put("volumes", f"pv-{key}", Volume(f"pv-{key}", topology, claim.storage_class))
            self.world.change("claims", key, volume=f"pv-{key}")

    def _finish_binding(self, uid):
        if uid in self.assumed:
            pod = self.world.pods[uid]
            if all((claim := self.world.claim(pod.namespace, name)) is None or claim.volume for name in pod.claims):
                self._bind(uid, self.assumed.pop(uid))
            else:
                self.world.after(1, self._finish_binding, uid)

    def _bind(self, uid, node):
        if node not in self.world.nodes:
            self._queue(uid, 1)
            return
        self.world.note("bound", self.world.pods[uid].name, node)
        self.before_bind(self.world.pods[uid], node)
        started = math.floor(self.world.now) if self.world.pods[uid].role is Role.TASK else 0
        self.world.change("pods", uid, node=node, nominated="", refused="", started=started)


class Quotas:
    """Usage rises when a pod is admitted, and falls only when the quota controller gets to it."""

    def __init__(self, world):
        self.world = world
        world.listeners.append(self._see)

    def admit(self, pod):
        quota = self.world.objects["quotas"].get(pod.namespace)
        if quota is None:
            return True
        if any(pod.demand[key] and quota.used[key] + pod.demand[key] > hard for key, hard in quota.hard.items()):
            return False
        self.world.change("quotas", pod.namespace, used=quota.used + pod.demand)
        return True

    def _see(self, kind, identity, old, new):
        if kind == "pods" and old and old.namespace in self.world.objects["quotas"] and not (new and new.live):
            self.world.soon(self._recount, old.namespace, typical=0.05)

    def _recount(self, namespace):
        pods = [pod for pod in self.world.pods.values() if pod.namespace == namespace and pod.phase is Phase.LIVE]
        self.world.change("quotas", namespace, used=total(pods))


class Autoscaler:
    """Adds up to two nodes of one kind, and says so or declines. One that is out of capacity only says so."""

    def __init__(self, world, template, delivers):
        self.world, self.template, self.added, self.delivers = world, template, 0, delivers
        self.busy_until = 0
        self._answered = set()
        world.listeners.append(self._see)

    def _see(self, kind, identity, old, new):
        if kind == "pods" and new and new.refused and new.uid not in self._answered:
            self._answered.add(new.uid)
            self.world.after(10, self._consider, new.uid)

    def _consider(self, uid):
        world, pod = self.world, self.world.pods.get(uid)
        if pod is None or pod.node:
            return
        name = f"auto{self.added}"
        node: Node = replace(self.template, name=name, labels={**self.template.labels, HOSTNAME: f"host-{name}"})
        helps = self.added < 2 and not pod.pinned and suits(node, pod.constraints) and pod.demand.fits(node.allocatable)
        world.put("verdicts", world.uid("verdict"), Verdict(uid, helps, world.now))
        if helps:
            self.added += 1
            seconds = boot(world.rng) if self.delivers else PROVISION_TIME
            self.busy_until = max(self.busy_until, world.now + seconds)
            if self.delivers:
                world.after(seconds, world.put, "nodes", name, node)
            # Another pod may take the node.
            world.after(seconds + 20, self._consider, uid)
