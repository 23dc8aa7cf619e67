"""A cluster with its runs and its mishaps, whoever places the runs."""

import math

from moorage.model import autoscaling
from moorage.model.constraints import Constraints, Taint
from moorage.model.pods import Pod, Role
from moorage.model.resources import SLOT, Resources
from moorage.model.selectors import HOSTNAME
from moorage.model.storage import StorageClass, VolumeClaim
from moorage.model.tasks import Mode
from moorage.model.tenants import Namespace, Quota
from tests.simulation.assistant import Assistants
from tests.simulation.cases import random_node, size
from tests.simulation.installs import ENABLED, NAMESPACES
from tests.simulation.kubelets import Kubelets, Plan
from tests.simulation.kubernetes import Autoscaler, Quotas, Scheduler, total
from tests.simulation.lengths import Cue
from tests.simulation.tekton import PipelineRun
from tests.simulation.world import World

QUIET = 450
"""With no pod running that will end, and no node on its way, whatever still waits after this long is stuck. It is above
the budget of a run with the default timeout."""


class Stage:
    """By itself, the cluster with no Moorage. A mishap is a method of its name, and `history` adds Moorage's."""

    def __init__(self, case, rng, trace):
        self.case = case
        self.world = world = World(rng, trace)
        self.scheduler, self.kubelets = (
            Scheduler(world, not case.old_scheduler, case.storage),
            Kubelets(world, case.storage),
        )
        self.scheduler.evict, self.scheduler.attach_limits = self.kubelets.delete, case.attach_limits
        self.quotas = Quotas(world)
        runs = (PipelineRun(self, run) for run in case.runs)
        self.runs = {run.uid: run for run in runs}
        self.assistants = Assistants(self)
        self.autoscaler, self._progress, self._tasks_started = None, world.now, 0
        self.kubelets.on_start = self._note_start

    def tektons_mode(self, run):
        """Where Moorage has replaced the assistant, it is compared with the mode that it gives the run."""
        case = self.case
        if case.settings.take_over or not self.has_opted_in(run):
            return case.assistant
        return Mode(run.case.mode or case.settings.mode)

    def has_opted_in(self, run):
        return self.case.settings.namespaces.matches(self.labels_of(run.case.namespace))

    def labels_of(self, namespace):
        return ENABLED if namespace in self.case.opted_in else {}

    def admit_task(self, run, pod):
        return self.assistants.steer(run, pod)

    def admit_assistant(self, run, pod):
        return pod

    def furnish(self):
        world, case = self.world, self.case
        for node in case.nodes:
            world.put("nodes", node.name, node)
        for name in NAMESPACES:
            world.put("namespaces", f"namespace/{name}", Namespace(name, self.labels_of(name)))
        for name in ("anywhere", "zonal", "local"):
            world.put("classes", name, StorageClass(name))
        for (namespace, name), (claim, kind) in case.shared.items():
            key = f"{namespace}/{name}"
            world.put("claims", key, VolumeClaim(key, namespace, name, claim.access, kind, protected=True))
        for namespace, hard in case.quota.items():
            world.put("quotas", namespace, Quota(namespace, "cap", hard))
        for index, (node, room, mounts) in enumerate(case.residents):
            claims = ("cache",) if mounts and index == 0 else ()
            self._other_pod(room, claims=claims, constraints=Constraints(((HOSTNAME, f"host-{node}"),)))
        for node, room, seconds in case.batch:
            self._other_pod(room, seconds, constraints=Constraints(((HOSTNAME, f"host-{node}"),)))
        if case.autoscaler:
            name = autoscaling.KARPENTER if case.autoscaler == "karpenter" else "simulated"
            world.put("autoscalers", "autoscaler", autoscaling.Autoscaler(name))
        if case.autoscaler not in ("", "is mute"):
            self.autoscaler = Autoscaler(world, random_node(world.rng, "template"), case.autoscaler != "never delivers")
        world.run(5)

    def begin(self):
        world = self.world
        for run in self.runs.values():
            world.after(run.case.at, run.start)
        for when, mishap in self.case.mishaps:
            if not isinstance(when, Cue):
                world.after(when, self._befall, mishap)
        self._expect(max(run.at for run in self.case.runs))
        world.listeners += [self._note_progress, self._covet]

    def wait_for_the_end(self):
        world = self.world
        while not self._all_over() and world.now < max(self._progress, self._growing_until) + QUIET:
            world.run(30)

    @property
    def _growing_until(self):
        return self.autoscaler.busy_until if self.autoscaler else 0

    def _expect(self, seconds):
        """Something is to happen by then that may let a run go on."""
        self._progress = max(self._progress, self.world.now + seconds)

    def _note_start(self, pod, seconds):
        self._expect(seconds)
        if pod.role is not Role.TASK:
            return
        for cue, mishap in self.case.mishaps:
            if isinstance(cue, Cue) and cue.task == self._tasks_started:
                self.world.after(max(0, seconds * cue.at_its_end + cue.offset), self._befall, mishap)
        self._tasks_started += 1

    def succeeded(self):
        return {uid for uid, run in self.runs.items() if run.succeeded}

    def _all_over(self):
        return all(run.over for run in self.runs.values())

    def _note_progress(self, kind, identity, old, new):
        if kind == "pods" and new and new.node and new.role in (Role.TASK, Role.OTHER):
            self._expect(0)

    def _covet(self, kind, identity, old, new):
        """Sends a pod for all the memory that a task's node will have free when that task ends."""
        if not (kind == "pods" and old and new and new.role is Role.TASK and new.node):
            return
        if self.world.rng.random() < self.case.envy if not old.node else self.case.pounces and not new.live:
            node = self.world.nodes[new.node]
            others = total(pod for pod in self.world.on(node.name) if pod.uid != new.uid)
            self._other_pod(
                Resources({"memory": (node.allocatable - others)["memory"]}), self.world.rng.uniform(5, 120)
            )

    def start_helper(self, run):
        return self._other_pod(run.case.helper.size, 20, "helper", "builders")

    def _other_pod(self, room, seconds=None, name="other", namespace="a", **fields):
        uid = self.world.uid(name)
        if seconds:
            self.kubelets.plans[uid] = Plan(seconds)
        self.world.put("pods", uid, Pod(uid, namespace, uid, room + SLOT, created=math.floor(self.world.now), **fields))
        return uid

    def _befall(self, mishap):
        rng = self.world.rng
        node = rng.choice(list(self.world.nodes.values()) or [None])
        run = rng.choice([run for run in self.runs.values() if run.started and not run.over] or [None])
        subject = {"cancel": run, "delete_run": run, "change_mode": run}.get(mishap, node)
        if subject and hasattr(self, mishap):
            self.world.note("mishap", mishap, subject.uid if subject is run else node.name)
            self._expect(0)
            getattr(self, mishap)(subject)

    def rival(self, _):
        rng = self.world.rng
        self._other_pod(size(rng.choice([2, 6, 12, 20]), rng.choice([0, 2])), rng.choice([None, 30, 300]))

    def urgent_pod(self, _):
        self._other_pod(size(self.world.rng.choice([6, 12])), 60, priority=100)

    def _disturb(self, node, **fields):
        self.world.change("nodes", node.name, **fields)
        if self.world.rng.random() < 0.6:
            self._expect(seconds := self.world.rng.choice([5, 30, 300]) * self.world.rng.random())
            self.world.after(seconds, self._restore, node.name)

    def _restore(self, name):
        if name in self.world.nodes:
            self.world.note("restored", name)
            self.world.change("nodes", name, cordoned=False, taints=())

    def cordon(self, node):
        self._disturb(node, cordoned=True)

    def taint(self, node):
        self._disturb(node, taints=(Taint("maintenance"),))

    def drain(self, node):
        self.cordon(node)
        self._evict(node.name, self.kubelets.delete, 0.1)

    def lose_node(self, node):
        self.world.remove("nodes", node.name)
        self._evict(node.name, self.kubelets.remove, 3)

    def _evict(self, node, how, typical):
        for pod in self.world.on(node):
            self.world.soon(how, pod.uid, typical=typical)

    def add_node(self, _):
        name = self.world.uid("n")
        self.world.put("nodes", name, random_node(self.world.rng, name))

    def cancel(self, run):
        run.cancel()

    def delete_run(self, run):
        run.delete()
