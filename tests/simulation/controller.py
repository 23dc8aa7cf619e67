"""Drives the real planner through caches that lag, and makes its writes as the API server would take them."""

import json
import math
from collections import Counter, deque

from msgspec.structs import replace

from moorage.controller import policy
from moorage.kube.cache import Cache, Identity
from moorage.model import names
from moorage.model.constraints import Constraints
from moorage.model.pods import Pod, Role
from moorage.model.resources import SLOT
from moorage.model.sizes import Sizing
from moorage.model.tasks import Run
from moorage.placement import writes as w
from moorage.placement.learning.observer import Observer
from moorage.placement.planner import Planner
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.runs import Prediction, Runs
from tests.simulation.memory import WINDOW
from tests.simulation.world import KINDS


class Refused(Exception):
    def __init__(self, outcome, message=""):
        self.outcome, self.message = outcome, message


def lift_gate(world, uid, hostname, **fields):
    """An assistant that is let go without a pin is read as any other pod."""
    if world.pods[uid].role is Role.ASSISTANT and not hostname:
        fields |= {"role": Role.OTHER, "serves": ""}
    world.change("pods", uid, gated=False, pinned=hostname, **fields)


class Replica:
    def __init__(self, simulation):
        self.simulation, self.world = simulation, simulation.world
        self.cluster = Cluster()
        self.cluster.deletion_wakes = self.cluster.resizes = not simulation.case.old_scheduler
        self.settings = simulation.case.settings
        self.follow_policy()
        self.runs = Runs(self.cluster, self.settings, self._predict)
        self.planner = self.observer = None
        self.alive = True
        self.caches = {kind: Cache(self._apply) for kind in KINDS}
        self.stalled_until = Counter()
        self.leads_since = math.inf
        self._deliveries = deque()
        """When each change happened, and when its watch brings it."""
        self._alarm, self._round = math.inf, None
        for kind, cache in self.caches.items():
            for uid, item in self.world.objects[kind].items():
                cache.saw(Identity(uid, self.world.versions[uid]), item)
            cache.version = self.world.version
        self.world.listeners.append(self._see)

    def _predict(self, run):
        return Prediction(Run(run.name, run.namespace, self.simulation.runs[run.uid].case.predicted))

    def follow_policy(self):
        flag = self.simulation.case.assistant
        self.cluster.note_policy(flag, policy.in_force(self.simulation.lease, self.settings, flag))

    def stop(self):
        self.alive = False
        self.world.listeners.remove(self._see)

    def lead(self):
        """As the controller does, it first waits for its cache of pods to catch up."""
        if self.alive:
            self.world.after(max(0, self.stalled_until["pods"] - self.world.now) + 1e-6, self._lead)

    def _lead(self):
        world, simulation = self.world, self.simulation
        if not self.alive:
            return
        simulation.facts.misdated |= bool(world.wall_step)
        simulation.lease = policy.annotate(simulation.lease, self.settings, world.now, simulation.case.assistant)
        self.follow_policy()
        # Each new leader probes the scheduler, and so sees a fresh stamp of the API server's.
        probe = Pod("probe", names.NAMESPACE, "probe", SLOT, Role.PROBE, created=world.now // 1)
        self.cluster.apply(None, probe)
        self.cluster.apply(probe, None)
        self.planner = Planner(self.cluster, self.settings, self.runs, lambda: world.now, lambda: world.wall)
        if self.settings.sizes is not Sizing.OFF:
            self.observer = Observer(self.cluster, self.settings, lambda: world.wall, simulation.teach)
            self.observer.begin()
            if simulation.case.has_metrics:
                world.after(WINDOW, self._measure)
        self.leads_since = world.now
        self._poke()

    def _measure(self):
        if self.alive:
            self.world.after(WINDOW, self._measure)
            if readings := self.simulation.kubelets.memory.readings(self.observer.namespaces):
                self.observer.read(readings)
                self._poke()

    def _see(self, kind, identity, old, new):
        """Each watch keeps its order, but lags by itself."""
        world = self.world
        due = max(world.now + world.rng.expovariate(1 / self.simulation.case.lag), self.stalled_until[kind]) + 1e-6
        self.stalled_until[kind] = due
        world.after(due - world.now, self._deliver, kind, identity, new)
        self._deliveries.append((world.now, due))

    def had_seen_until(self, when):
        """All that happened until the time returned had reached it by `when`, which may only grow."""
        while self._deliveries and self._deliveries[0][1] <= when:
            self._deliveries.popleft()
        return min(when, math.nextafter(self._deliveries[0][0], 0)) if self._deliveries else when

    def _deliver(self, kind, identity, item):
        cache = self.caches[kind]
        cache.saw(identity, item) if item else cache.saw_deleted(identity.uid)
        cache.version = identity.version

    def _apply(self, old, new):
        self.cluster.apply(old, new)
        if self.observer and self.alive:
            self.observer.see(old, new)
        self._poke()

    def _poke(self, when=0):
        when = max(when, self.world.now) + 0.001
        if self.planner and self.alive and when < self._alarm:
            self._alarm = when
            self.world.after(when - self.world.now, self._work, when)

    def _work(self, alarm):
        if not self.alive or alarm != self._alarm:
            return
        self._alarm = math.inf
        self._round = self._round or self.planner.round()
        for batch in self._round:
            if batch:
                self.world.soon(self._write, batch, self._perform(batch), typical=0.005)
            if self.world.rng.random() < 0.1:  # The cluster can change in the middle of a round.
                self._poke()
                return
        self._round = None
        self._poke(self.planner.next_round)

    def _write(self, batch, progress):
        """One request. Between any two, anything can happen."""
        if not self.alive:
            return
        try:
            next(progress)
        except StopIteration as end:
            self.planner.finished(batch, end.value)
            self._poke()
        else:
            self.world.soon(self._write, batch, progress, typical=0.005)

    def _perform(self, batch):
        """Yields after each request, and returns the failure. The requests of a step arrive in any order."""
        for step in batch.steps:
            unsent, failures = {index: self.requests(write) for index, write in enumerate(step)}, {}
            while unsent:
                index = self.world.rng.choice(list(unsent))
                try:
                    self.send(step[index], unsent[index].pop(0))
                except Refused as refusal:
                    self.world.note("  failed:", refusal.outcome.name)
                    failures[index] = w.Failure(step[index], refusal.outcome, refusal.message)
                if index in failures or not unsent[index]:
                    del unsent[index]
                yield
            if failures:
                return failures[min(failures)]
        return None

    def send(self, write, request):
        world = self.world
        self.simulation.writes += 1
        self.simulation.promises.check_write()
        world.note("write", _summary(write))
        if world.now < self.simulation.denied_until[type(write)]:
            raise Refused(w.Outcome.DENIED, "a policy says no")
        flaky = world.now < self.simulation.flaky_until and world.rng.random() < 0.3
        if flaky and world.rng.random() < 0.5:
            raise Refused(w.Outcome.UNSURE)
        kind, uid = request() or (None, None)
        if flaky:
            raise Refused(w.Outcome.UNSURE)
        if kind and uid in world.objects[kind]:
            self.caches[kind].stored(Identity(uid, world.versions[uid]), world.objects[kind][uid])
        elif kind:
            self.caches[kind].deleted(uid)

    def requests(self, write):
        """A function for each request that the write takes. It returns the kind and UID of what it changed."""
        if isinstance(write, w.MakeHold):
            pod = self._own_pod("hold", Role.HOLD, write, held_node=write.node, priority=write.level.priority)
            pod = replace(pod, constraints=Constraints(scheduler=write.scheduler))
            return [lambda: self._create(pod), lambda: self._nominate(w.Nominate(pod, write.node))]
        return [lambda: getattr(self, "_" + type(write).__name__.lower())(write)]

    def _own_pod(self, name, role, write, namespace=names.NAMESPACE, **fields):
        uid = self.world.uid(name)
        fields["labels"] = json.dumps({names.GROUP: fields["group"]} if "group" in fields else {}).encode()
        return Pod(
            uid, namespace, uid, write.requests + SLOT, role, preempts=False, created=self.world.now // 1, **fields
        )

    def _create(self, pod, write=None):
        if write and write.isolated:
            self.simulation.scheduler.isolated[pod.uid] = write.run.uid
        self.world.put("pods", pod.uid, pod)
        return "pods", pod.uid

    def _current(self, pod, unchanged=False):
        current = self.world.pods.get(pod.uid)
        if current is None or (unchanged and pod.version not in (0, current.version)):
            raise Refused(w.Outcome.STALE)
        return current

    def _makescout(self, write):
        constraints = Constraints(
            node_affinity=write.selector, tolerations=write.tolerations, other_affinity=write.affinity
        )
        fields = {"group": write.group, "shape": write.shape, "serves": str(write.run), "constraints": constraints}
        pod = self._own_pod("scout", Role.SCOUT, write, **fields)
        self.simulation.scheduler.repels[pod.uid] = lambda other: (
            (write.repels_exclusion_pods and other.group == write.group)
            or (write.repels_anchors and other.role in (Role.ANCHOR, Role.ASSISTANT))
        )
        return self._create(pod, write)

    def _makeanchor(self, write):
        if write.assistant:
            uid = self._current(write.assistant).uid
            self.simulation.scheduler.isolated |= {uid: write.run.uid} if write.isolated else {}
            lift_gate(self.world, uid, write.hostname, group=write.group, limit=write.limit)
            return "pods", uid
        if self._anchor_of(write.group):
            raise Refused(w.Outcome.STALE)
        constraints = Constraints(tolerations=write.model.constraints.tolerations)
        fields = {"group": write.group, "owner": write.run.uid, "pinned": write.hostname, "claims": write.claims}
        pod = self._own_pod(f"anchor-{write.run.name}", Role.ANCHOR, write, write.run.namespace, **fields)
        if not self.simulation.quotas.admit(pod):
            raise Refused(w.Outcome.DENIED, "exceeded quota")
        return self._create(replace(pod, constraints=constraints, limit=write.limit), write)

    def _anchor_of(self, group):
        return next((pod for pod in self.world.pods.values() if pod.role is Role.ANCHOR and pod.group == group), None)

    def _nominate(self, write):
        if self._current(write.pod, unchanged=True).node:
            raise Refused(w.Outcome.STALE)
        if not write.node:
            self.simulation.withdrawn.add((write.pod.uid, self.world.now))
        self.world.change("pods", write.pod.uid, nominated=write.node, limit=write.limit)
        return "pods", write.pod.uid

    def _resizehold(self, write):
        self.world.change("pods", self._current(write.pod).uid, demand=write.requests + SLOT)
        return "pods", write.pod.uid

    def _ungate(self, write):
        if write.pod.uid not in self.world.pods:
            self.simulation.promises.room.note_way_made_in_vain(write.node)
        self._current(self.caches["pods"].items.get(write.pod.uid, write.pod), unchanged=True)
        lift_gate(self.world, write.pod.uid, write.hostname, limit=write.limit)
        return "pods", write.pod.uid

    def _deletepod(self, write):
        if write.pod.uid in self.world.pods:
            self.simulation.promises.check_deletion(self._current(write.pod, write.if_unchanged))
            self.simulation.withdrawn.add((write.pod.uid, self.world.now))
            self.world.remove("pods", write.pod.uid)
        return "pods", write.pod.uid

    def _deleteanchor(self, write):
        if anchor := self._anchor_of(write.group):
            self.world.remove("pods", anchor.uid)

    def _requeuepods(self, write):
        self.simulation.scheduler.wake()

    def _annotate(self, write):
        kind = "runs" if write.run.kind == "PipelineRun" else "task_runs"
        if write.run.uid not in self.world.objects[kind]:
            raise Refused(w.Outcome.STALE)
        self.world.change(kind, write.run.uid, waiting=str(write.wait or ""))
        return kind, write.run.uid

    def _record(self, write):
        self.simulation.promises.check_event(write)

    def _notify(self, write):
        self.simulation.notified.add(write.pod.uid)

    def _wake(self, write):
        self.simulation.runs[write.task_run.parent].wake(write.task_run.uid)

    def _review(self, write):
        self.cluster.may_start_pods[write.reach] = (write.reach.account, write.reach.namespace) == (
            "builder",
            "builders",
        )

    def _markclaim(self, write):
        if write.claim.uid not in self.world.claims:
            raise Refused(w.Outcome.STALE)
        self.world.change("claims", write.claim.uid, goes_with=write.run_uid)
        return "claims", write.claim.uid

    def _deleteclaim(self, write):
        if write.claim.uid in self.world.claims:
            self.simulation.promises.claims.check_deletion(self.world.claims[write.claim.uid])
            self.world.change("claims", write.claim.uid, deleting=True)
        return "claims", write.claim.uid

    def _unprotect(self, write):
        self.world.remove("claims", write.claim.uid)
        return "claims", write.claim.uid


def _summary(write):
    shown = ("node", "requests", "claims", "reason", "message", "wait")
    subjects = [each.name for name in ("run", "pod", "claim", "assistant") if (each := getattr(write, name, None))]
    return " ".join([type(write).__name__, *subjects, *(str(getattr(write, n)) for n in shown if hasattr(write, n))])
