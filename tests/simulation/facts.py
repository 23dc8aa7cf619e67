"""What is true of the simulated runs and nodes, worked out with none of the planner's reasoning."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache

from moorage.model.pods import Phase, Role
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.tasks import Access, Mode
from tests.simulation.delays import Delays
from tests.simulation.kubernetes import reaches, suits, total


class Broken(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Broken(message)


@dataclass(frozen=True, eq=False)
class Group:
    run: object
    tasks: tuple

    @property
    def name(self):
        return f"{self.run.case.name}/{self.tasks[0].name}"

    @property
    def namespace(self):
        return self.run.case.namespace

    @property
    def priority(self):
        return self.run.case.priority


class Facts:
    def __init__(self, simulation):
        self.simulation, self.world = simulation, simulation.world
        self.slipped = set()
        """Runs with a pod that no webhook saw, or whose mode changed. Only the fifth promise is theirs."""
        self.foreign = {uid for uid, run in simulation.runs.items() if not simulation.has_opted_in(run)}
        """Runs of namespaces that are not Moorage's. Nothing may keep them waiting, and nothing else is promised."""
        self.slipped |= self.foreign
        self.nodes_of = defaultdict(set)
        """Where each run's pods were bound."""
        self.misdated = False
        """Whether a leader has begun with a wrong clock, and so cannot tell how long ago a run ended."""
        self.outages = []
        """The start and the end of each that is long enough for the watchdog."""
        self.changed = {}
        """Each node that has changed or has got another pod since the runs began, as it was, and when."""
        self.excuses = {}
        """The first that has applied to each run, in any check."""
        self.delays = Delays(simulation, self)
        self._groups = cache(_groups)
        self._run_of = cache(lambda owner: simulation.runs.get("-".join(owner.split("-")[:2])))

    def see(self, kind, identity, old, new):
        if kind == "pods" and old and old.role is Role.TASK and old.node and old.live and not old.ending:
            attempts = (each for each in self.run_of(old).all_attempts() if each.uid == old.owner)
            if (new is None or new.deleting) and not all(map(self.run_of(old).is_done, attempts)):
                self.delays.note_eviction(old)
        is_bound = kind == "pods" and new and new.node and not (old and old.node)
        is_rival = is_bound and new.role is Role.OTHER and not self.simulation.assistants.run_of(new)
        if (is_rival or (kind == "nodes" and old)) and any(run.started for run in self.simulation.runs.values()):
            node = self.world.nodes[new.node] if is_rival else old
            self.changed.setdefault(node.name, (node, self.world.now))

    def excuse(self, run, why):
        if why:
            self.excuses.setdefault(run, why)

    def run_of(self, pod):
        return self._run_of(pod.owner)

    def mode_of(self, run):
        case = self.simulation.case
        if run.uid in self.foreign:
            return Mode.DISABLED
        mode = Mode(run.case.mode or (case.assistant if case.assistant.whole_run else case.settings.mode))
        # The one assistant of a whole run mounts all its claims.
        return Mode.PIPELINERUNS if mode is Mode.WORKSPACES and case.assistant.whole_run else mode

    def asked_mode_of(self, run):
        return Mode(run.case.mode) if run.case.mode and run.uid not in self.foreign else self.mode_of(run)

    def groups(self, run):
        return self._groups(run, self.mode_of(run))

    def group_of(self, pod):
        if pod.role is Role.TASK and (run := self.run_of(pod)):
            name = pod.owner.split("-")[2]
            return next((group for group in self.groups(run) if any(task.name == name for task in group.tasks)), None)
        return None

    def pods_of(self, group):
        prefixes = tuple(f"{group.run.uid}-{task.name}-" for task in group.tasks)
        return [pod for pod in self.world.live.values() if pod.owner.startswith(prefixes)]

    def remaining(self, run, tasks):
        """A task for each pod that has yet to succeed."""
        if run.over:
            return []
        left = []
        for task in tasks:
            if task.name in run.attempts:
                for attempt in run.attempts[task.name]:
                    pod = self.world.pods.get(attempt.pod)
                    if not run.is_done(attempt) and not (pod and Phase.SUCCEEDED in (pod.phase, pod.steps)):
                        left.append(task)
            elif task.name not in run.record.skipped:
                left += [task] * task.pods
        return left

    def share_used(self, pod):
        """How much of the time from its creation to its first timeout has passed."""
        records = (self.world.objects["task_runs"].get(pod.owner), self.run_of(pod) and self.run_of(pod).record)
        ends = min((each.started + each.timeout for each in records if each and each.timeout), default=math.inf)
        return (self.world.now - pod.created) / max(ends - pod.created, 1)

    def last_node(self, group):
        stay = self.simulation.promises.room.stays.get(group)
        return {stay.node} if stay else set()

    def pool(self, node):
        """A run's helper counts from when it is nominated, since Moorage has then given it the room."""
        helpers = (p for p in self.world.live.values() if p.namespace == "builders" and p.nominated == node.name)
        return node.allocatable - total([*filter(self._lasts, self.world.on(node.name)), *helpers])

    def _lasts(self, pod):
        """A pod that missed the gate may never start, where another pod has its claim on another node."""
        if pod.role is Role.ASSISTANT:
            return self.mode_of(self.simulation.assistants.run_of(pod)) is Mode.DISABLED
        if pod.role is not Role.TASK or self.run_of(pod).uid not in self.slipped:
            return pod.role is Role.OTHER
        others = (other for other in self.world.pods.values() if other.role is Role.OTHER and other.live)
        return any(
            other.namespace == pod.namespace and other.node not in ("", pod.node) and {*other.claims} & {*pod.claims}
            for other in others
        )

    def can_run(self, run, task, node):
        """Beside the other pods that are there, and their claims and ports."""
        names = [claim.name for claim in task.claims]
        tying = {claim.name for claim in task.claims if claim.ties}
        for pod in self.world.live.values():
            if pod.node and self._lasts(pod):
                if pod.node == node.name and set(task.constraints.ports) & set(pod.constraints.ports):
                    return False
                if pod.namespace != run.case.namespace:
                    continue
                if pod.node != node.name and tying & set(pod.claims):
                    return False
                if any(claim.access is Access.ONE_POD and claim.name in pod.claims for claim in task.claims):
                    return False
        if names and self.simulation.case.attach_limits.get(node.name) == 0:
            return False
        fits = (task.requests + SLOT).fits(self.pool(node))
        return fits and suits(node, task.constraints) and reaches(self.world, node, run.case.namespace, names)

    def claim_is_wanted_elsewhere(self, group, tasks, node):
        """Whether another pod has, or was sent to get, one of the tasks' ReadWriteOnce claims on another node."""
        tying = {claim.name for task in tasks for claim in task.claims if claim.ties}
        return any(
            (pod.place or pod.pinned.removeprefix("host-")) not in ("", node)
            for pod in self.world.live.values()
            if pod.namespace == group.namespace and not tying.isdisjoint(pod.claims)
        )


def _groups(run, mode):
    tasks = [task for task in run.case.tasks if task.pods and mode is not Mode.DISABLED]
    if mode.whole_run:
        return [Group(run, tuple(tasks))] if tasks else []
    groups = []
    for task in tasks:
        if mine := {claim.name for claim in task.claims if claim.ties}:
            joined = [group for group in groups if mine & {c.name for other in group for c in other.claims}]
            groups = [g for g in groups if g not in joined] + [(*(t for g in joined for t in g), task)]
    return [Group(run, group) for group in groups]


def ancestors(run):
    return _ancestors(run.case.tasks)


@lru_cache(maxsize=64)
def _ancestors(tasks):
    before = {}
    for task in tasks:
        before[task.name] = set(task.after).union(*(before[name] for name in task.after))
    return before


def peak(run, pods):
    """By trying every set of tasks that can run at once. `pods` has a task for each pod."""
    return _peak(run.case.tasks, tuple(pods))


@lru_cache(maxsize=256)
def _peak(tasks, pods):
    before, sets = _ancestors(tasks), [()]
    for task in dict.fromkeys(pods):
        unordered = (s for s in sets if not any(t.name in before[task.name] or task.name in before[t.name] for t in s))
        sets += [(*chosen, task) for chosen in unordered]
    best = NOTHING
    for chosen in sets:
        exclusive = [claim for task in chosen for claim in task.claims if claim.access is Access.ONE_POD]
        if len(exclusive) == len(set(exclusive)):
            one = {task for task in chosen if any(c.access is Access.ONE_POD for c in task.claims)}
            best |= Resources.total(t.requests * (1 if t in one else pods.count(t)) for t in chosen)
    return best


def largest(tasks):
    most = NOTHING
    for task in tasks:
        most |= task.requests
    return most
