"""What the end of one run costs while many wait: the real planner, with writes that take effect at once."""

import itertools
import statistics
import time

from msgspec.structs import replace

from moorage.model import names
from moorage.model.nodes import Node
from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT, Resources
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.selectors import HOSTNAME
from moorage.model.storage import Volume, VolumeClaim
from moorage.model.tasks import Claim, Run, Task
from moorage.placement import writes as w
from moorage.placement.planner import Planner
from moorage.placement.settings import Settings
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.runs import Prediction, Runs

SIZE = Resources.parse({"memory": "10Gi"})
LENGTHS, ENDS = (50, 500, 5000), 10
LIMITS = {f"{kind}_writes_per_end_{count}": 12 for kind in ("shared_claim", "own_claims") for count in LENGTHS}


class Backlog:
    """By default, runs of one task each, and one node that has room for one of them at a time."""

    def __init__(self, nodes=1):
        self.now, self.writes, self.reconciles = 0.0, 0, 0
        self.cluster, self.objects, self._predictions = Cluster(), {}, {}
        self._serial = itertools.count()
        runs = Runs(self.cluster, Settings(), lambda run: Prediction(self._predictions[run.uid]))
        self.planner = Planner(self.cluster, Settings(), runs, lambda: self.now, lambda: self.now)
        self.planner.on_reconcile = self._count
        for name in ("n", *(f"n{index}" for index in range(1, nodes))):
            self._put(name, Node(name, Resources.parse({"memory": "16Gi", "pods": 110}), {HOSTNAME: name}))
        self._put("pv", Volume("pv"))

    def _count(self, kind, seconds):
        self.reconciles += 1

    def time_reconciles(self, kind, took):
        """Appends the seconds of each from now on. The planner's own clock stands still meanwhile."""
        reconciler = self.planner._reconcilers[kind]

        def timed(*args):
            began = time.perf_counter()
            reconciler(*args)
            took.append(time.perf_counter() - began)

        self.planner._reconcilers[kind] = timed

    def _put(self, uid, item):
        self.cluster.apply(self.objects.pop(uid, None), item)
        if item:
            self.objects[uid] = item

    def _change(self, uid, **fields):
        self._put(uid, replace(self.objects[uid], **fields))

    def add(self, claim="", namespace="ci", sizes=(SIZE,)):
        """A run whose tasks have these sizes, one after another."""
        name = f"{namespace}-{next(self._serial)}"
        claim = claim or f"{name}-src"
        tasks = (Task(f"t{i}", (f"t{i - 1}",)[:i], 1, size, (Claim(claim),)) for i, size in enumerate(sizes))
        self._predictions[name] = Run(name, namespace, tuple(tasks))
        self._put(claim, VolumeClaim(claim, namespace, claim, volume="pv"))
        self._put(name, RunRecord(name, PIPELINE_RUN, namespace, name, len(self._predictions)))
        self._put(f"{name}-t", RunRecord(f"{name}-t", TASK_RUN, namespace, f"{name}-t", 0, name, "t0"))
        pod = Pod(f"{name}-p", namespace, f"{name}-p", sizes[0] + SLOT, Role.TASK, claims=(claim,), owner=f"{name}-t")
        self._put(pod.uid, replace(pod, gated=True))

    def running(self):
        [pod] = (pod for pod in self.cluster.nodes["n"].pods.values() if pod.role is Role.TASK and pod.node)
        return pod

    def end_one(self):
        pod = self.running()
        self._change(pod.uid, phase=Phase.SUCCEEDED)
        for uid in (pod.owner, self.objects[pod.owner].parent):
            self._change(uid, done=True, ended=self.now)

    def work(self, seconds=0):
        end = self.now + seconds
        while self.planner.next_round <= end:
            self.now = max(self.now, self.planner.next_round)
            for batch in filter(None, self.planner.round()):
                for write in batch.writes:
                    self._perform(write)
                self.planner.finished(batch, None)
        self.now = end

    def _perform(self, write):
        self.writes += 2 if isinstance(write, w.MakeHold | w.RequeuePods) else 1
        uid = f"own-{next(self._serial)}"
        own = Pod(uid, names.NAMESPACE, uid, getattr(write, "requests", Resources()) + SLOT)
        match write:
            case w.MakeScout():
                self._put(
                    uid, replace(own, role=Role.SCOUT, group=write.group, shape=write.shape, refused="Insufficient")
                )
            case w.MakeAnchor():
                anchor = replace(
                    own, namespace=write.run.namespace, role=Role.ANCHOR, group=write.group, node=write.node
                )
                self._put(uid, replace(anchor, owner=write.run.uid, pinned=write.node, claims=write.claims))
            case w.MakeHold():
                self._put(uid, replace(own, role=Role.HOLD, held_node=write.node, nominated=write.node))
            case w.ResizeHold():
                self._change(write.pod.uid, demand=own.demand)
            case w.Nominate():
                self._change(write.pod.uid, nominated=write.node)
            case w.Ungate():
                self._change(write.pod.uid, gated=False, pinned=write.node, node=write.node, nominated="")
            case w.DeletePod():
                self._put(write.pod.uid, None)
            case w.Annotate():
                self._change(write.run.uid, waiting=str(write.wait or ""))


def cost_of_an_end(count, claim, ends=ENDS):
    """Medians: the writes in the 3 s after it, and the reconciles and milliseconds that it causes at once."""
    backlog, costs = Backlog(), []
    for _ in range(count):
        backlog.add(claim)
    backlog.work(35)
    for _ in range(ends):
        writes, reconciles, began = backlog.writes, backlog.reconciles, time.process_time()
        backlog.end_one()
        backlog.work(0.01)
        at_once = (backlog.reconciles - reconciles, 1000 * (time.process_time() - began))
        backlog.work(3)
        costs.append((backlog.writes - writes, *at_once))
    return [statistics.median(each) for each in zip(*costs, strict=True)]


def measure():
    figures = {}
    for kind, claim in (("shared_claim", "cache"), ("own_claims", "")):
        for count in LENGTHS:
            writes, _, took = cost_of_an_end(count, claim)
            figures |= {f"{kind}_writes_per_end_{count}": writes, f"{kind}_ms_per_end_{count}": took}
    return figures
