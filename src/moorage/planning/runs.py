"""Joins each run's prediction with its progress: which groups it has, and what is left of them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from moorage.model.pods import Phase, Pod, Role
from moorage.model.progress import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.tasks import Access, Claim, Mode, Run, Task
from moorage.planning.cluster import Cluster
from moorage.planning.graph import Graph
from moorage.planning.groups import Group, groups_of
from moorage.planning.peak import peak
from moorage.planning.revise import mispredicted, revise
from moorage.planning.settings import Settings

Predictor = Callable[[RunRecord], tuple[Run, bool]]
"""Predicts a PipelineRun, and says whether it missed an object that a lagging cache may yet bring."""
Seniority = tuple[int, float, int, str]
UNKNOWN_KIND = ""


class Layout:
    """A run's graph and groups. It outlives the run's changes, so that each peak is computed once."""

    def __init__(self, tasks: tuple[Task, ...], mode: Mode) -> None:
        self.tasks, self.mode = tasks, mode
        self.graph = Graph(tasks)
        self.groups = groups_of(self.graph, mode)
        self._peaks: dict[tuple[tuple[str, int], ...], Resources] = {}

    def peak(self, pods: Mapping[str, int]) -> Resources:
        key = tuple(item for item in pods.items() if item[1] > 0)
        if key not in self._peaks:
            if len(self._peaks) > 32:
                self._peaks.clear()
            self._peaks[key] = peak(self.graph, dict(key)).resources if key else NOTHING
        return self._peaks[key]


@dataclass(frozen=True, eq=False, slots=True)
class GroupState:
    """A group that has had a pod."""

    id: str
    run: RunRecord
    seniority: Seniority
    """Sorts higher priorities first, and then older runs."""
    isolated: bool
    layout: Layout
    tasks: tuple[Task, ...]
    """Those that are not finished, in the order of the graph."""
    left: dict[str, int]
    pods: tuple[Pod, ...]
    """Those that are live, oldest first."""
    task_of: dict[str, str]
    """By pod UID. A pod that outlives its TaskRun, for its sidecars, is not in here."""
    model: Pod
    """The newest pod, live or not."""
    anchor: Pod | None
    last_node: str
    last_end: float
    blocked: bool
    """Whether one of its TaskRuns is over quota, or a task that it waits for has not been placed."""
    guests: tuple[Pod, ...]
    """Pods of the run that are in no group and that the scheduler has refused."""
    unsure: bool
    """Whether a cache that lags may be hiding a part of the run."""

    @property
    def waiting(self) -> list[Pod]:
        """Pods that want a node."""
        return [p for p in self.pods if not (p.node or p.deleting or p.other_gates) and p.uid in self.task_of]

    def peak(self, tasks: Iterable[Task]) -> Resources:
        return self.layout.peak({task.name: self.left[task.name] for task in tasks})

    def future(self, failed: Pod | None = None) -> Resources:
        """The peak of the tasks that have no node yet, with another attempt for a pod that has `failed`."""
        placed = Counter(self.task_of.get(pod.uid) for pod in self.pods if pod.node and pod is not failed)
        return self.layout.peak({name: left - placed[name] for name, left in self.left.items()})

    def ended(self, state: "RunState | None") -> "GroupState":
        """What is left of it once the run no longer has this group."""
        uids = {pod.uid for pod in self.pods}
        pods = tuple(pod for pod in (state.pods if state else ()) if pod.uid in uids)
        anchor = next((pod for pod in (state.anchors if state else ()) if pod.group == self.id), None)
        return replace(self, tasks=(), left={}, pods=pods, task_of={}, anchor=anchor, blocked=False, guests=())


def group_id(run_uid: str, first_task: str) -> str:
    """It is stored in labels and in anchors' names. The NUL keeps `ab` + `c` apart from `a` + `bc`."""
    return hashlib.sha256(f"{run_uid}\0{first_task}".encode()).hexdigest()[:16]


def floor_of(tasks: Iterable[Task]) -> Resources:
    """The least room in which the tasks can run, one pod at a time."""
    largest = NOTHING
    for requests in {task.requests for task in tasks}:
        largest |= requests
    return largest + SLOT


@dataclass(eq=False, slots=True)
class RunState:
    run: RunRecord
    mode: Mode
    pods: list[Pod]
    """Live task pods."""
    anchors: list[Pod]
    parts: list[RunRecord]
    groups: list[GroupState] = field(default_factory=list)
    ungrouped: list[Pod] = field(default_factory=list)
    over_quota: list[tuple[RunRecord, Resources]] = field(default_factory=list)
    layout: Layout | None = None
    counted: set[str] = field(default_factory=set)


class Runs:
    """States are worked out when asked for, so a replica that only serves webhooks pays for few."""

    def __init__(self, cluster: Cluster, settings: Settings, predict: Predictor) -> None:
        self.mispredictions = 0
        self._cluster = cluster
        self._settings = settings
        self._predict = predict
        self._states: dict[str, RunState] = {}
        self._arrival: dict[str, int] = {}
        self._arrivals = 0

    def mode_of(self, namespace: str, asked: str) -> Mode:
        known = self._cluster.namespaces.get(namespace)
        if not self._settings.namespaces.matches(known.labels if known else {}):
            return Mode.DISABLED
        return Mode(asked) if asked in tuple(Mode) else self._settings.mode

    def state(self, root: str) -> RunState | None:
        """None where nothing is left of the run."""
        if root in self._cluster.stale_runs or root not in self._states:
            self._cluster.stale_runs.discard(root)
            state = self._survey(root)
            if state and state.layout:
                self._states[root] = state
            else:
                self.forget(root)
            return state
        return self._states[root]

    def forget(self, root: str) -> None:
        self._cluster.stale_runs.discard(root)
        self._states.pop(root, None)
        self._arrival.pop(root, None)

    def _survey(self, root: str) -> RunState | None:
        cluster = self._cluster
        record = cluster.runs.get(root)
        if record and record.parent:
            return None
        named = list(self._walk(root, ""))
        if record is None or record.kind == TASK_RUN:
            named.append((root, record.name if record else root))
        pods = [pod for uid, _ in named for pod in cluster.owned_pods[uid] if pod.role is Role.TASK]
        anchors = [pod for pod in cluster.owned_pods[root] if pod.role is Role.ANCHOR]
        live = [pod for pod in pods if pod.live]
        if record is None:
            if not (sample := live or anchors):
                return None
            record = RunRecord(root, UNKNOWN_KIND, sample[0].namespace, sample[0].name, sample[0].created, done=True)
        parts = [cluster.runs[uid] for uid, _ in named if uid in cluster.runs]
        mode = self.mode_of(record.namespace, record.mode)
        state = RunState(record, mode, live, anchors, parts, ungrouped=live)
        begun = anchors or any(not pod.steered for pod in pods) or any(part.over_quota for part in parts)
        if mode is not Mode.DISABLED and begun and (live or not record.done):
            self._plan(state, named)
        return state

    def _walk(self, uid: str, prefix: str, depth: int = 0) -> Iterator[tuple[str, str]]:
        """The UID of every TaskRun and child run, with its task's name."""
        for part in self._cluster.parts[uid]:
            name = prefix + (part.pipeline_task or part.name)
            yield part.uid, name
            if part.kind == PIPELINE_RUN and depth < 32:
                yield from self._walk(part.uid, name + "/", depth + 1)

    def _plan(self, state: RunState, named: list[tuple[str, str]]) -> None:
        run, cluster = state.run, self._cluster
        is_pipeline = run.kind == PIPELINE_RUN
        prediction, missed = self._predict(run) if is_pipeline else (Run(run.name, run.namespace, ()), False)
        real = self._match(prediction, named)
        before = self._states.get(run.uid)
        self._count_mispredictions(state, before, prediction, real)
        predicted_claims = {claim.name: claim for task in prediction.tasks for claim in task.claims}

        def claim_named(name: str) -> Claim:
            found = cluster.claims.get((run.namespace, name))
            guess = predicted_claims.get(name) or Claim(name, Access.ONE_NODE)
            return guess if found is None or found.access is guess.access else Claim(name, found.access)

        tasks, task_of = revise(prediction.tasks, real, claim_named)
        # A TaskRun by itself has nothing to be kept with but its claims.
        mode = state.mode if is_pipeline else Mode.WORKSPACES
        same = before and before.layout and (before.layout.tasks, before.layout.mode) == (tasks, mode)
        state.layout = layout = before.layout if before and before.layout and same else Layout(tasks, mode)
        if run.uid not in self._arrival:
            self._arrivals += 1
            self._arrival[run.uid] = self._arrivals
        progress = _Progress(cluster, state, layout, task_of, named)
        unsure = missed or run.kind == UNKNOWN_KIND
        states = (progress.of(group, self._arrival[run.uid], unsure) for group in layout.groups)
        state.groups = [group for group in states if group]
        state.ungrouped = progress.ungrouped
        state.over_quota = [
            (part, layout.graph.tasks[task_of[part.uid]].requests + SLOT) for part in state.parts if part.over_quota
        ]

    def _match(self, prediction: Run, named: list[tuple[str, str]]) -> dict[str, dict[str, Pod | None]]:
        """The newest pod of each TaskRun, under the name of its task or of its part of a matrix."""
        parts = {(t.pipeline_task, str(index)): t.name for t in prediction.tasks for index in t.combinations}
        real: dict[str, dict[str, Pod | None]] = {}
        for uid, name in named:
            record = self._cluster.runs.get(uid)
            pods = [pod for pod in self._cluster.owned_pods[uid] if pod.role is Role.TASK and not pod.steered]
            if pods or (record and record.kind == TASK_RUN):
                index = record.name.rpartition("-")[2] if record else ""
                newest = max(pods, key=lambda pod: (pod.live, pod.created), default=None)
                real.setdefault(parts.get((name, index), name), {})[uid] = newest
        return real

    def _count_mispredictions(
        self, state: RunState, before: RunState | None, prediction: Run, real: Mapping[str, Mapping[str, Pod | None]]
    ) -> None:
        state.counted = before.counted if before else set()
        for task in prediction.tasks:
            for pod in real.get(task.name, {}).values():
                if pod and pod.live and pod.uid not in state.counted:
                    state.counted.add(pod.uid)
                    self.mispredictions += mispredicted(task, pod)


class _Progress:
    """What is left of each task, from the run's TaskRuns and pods."""

    def __init__(
        self, cluster: Cluster, state: RunState, layout: Layout, task_of: dict[str, str], named: list[tuple[str, str]]
    ) -> None:
        self._state, self._layout = state, layout
        self._pods: dict[str, list[Pod]] = {}
        self._ended: dict[str, float] = {}
        self._open: dict[str, str] = {}
        self._unplaced: set[str] = set()
        unfinished: Counter[str] = Counter()
        finished: Counter[str] = Counter()
        behind = self._behind(set(task_of.values()))
        for uid, name in task_of.items():
            record = cluster.runs.get(uid)
            pods = [pod for pod in cluster.owned_pods[uid] if pod.role is Role.TASK and not pod.steered]
            self._pods.setdefault(name, []).extend(pods)
            live = [pod for pod in pods if pod.live]
            # A pod that failed may be retried, so only its TaskRun can tell.
            succeeded = not live and any(pod.phase is Phase.SUCCEEDED for pod in pods)
            if succeeded or name in behind or (record and record.done) or (state.run.done and not live):
                finished[name] += 1
                self._ended[name] = max(self._ended.get(name, 0), record.ended if record else 0)
                continue
            unfinished[name] += 1
            self._open.update((pod.uid, name) for pod in live)
            if (record and record.over_quota) or any(not pod.node for pod in live):
                self._unplaced.add(name)
        self._over_quota = {task_of[part.uid] for part in state.parts if part.over_quota}
        passed = behind | self._closed(cluster, named)
        self._left = {
            task.name: unfinished[task.name] if task.name in passed else task.pods - finished[task.name]
            for task in layout.graph.order
        }
        grouped = {task.name for group in layout.groups for task in group.tasks}
        inside = {pod.uid for name in grouped for pod in self._pods.get(name, ())}
        self.ungrouped = [pod for pod in state.pods if pod.uid not in inside]

    def _behind(self, started: set[str]) -> set[str]:
        """Tasks before one that has started. They are over, whatever a cache that lags says of them."""
        behind: set[str] = set()
        for task in reversed(self._layout.graph.order):
            if task.name in started or task.name in behind:
                behind.update(task.after)
        return behind

    def _closed(self, cluster: Cluster, named: list[tuple[str, str]]) -> set[str]:
        """Tasks that Tekton will not start any more."""
        run, order = self._state.run, self._layout.graph.order
        if run.done:
            return {task.name for task in order}
        over = set(run.skipped)
        for uid, name in named:
            if (child := cluster.runs.get(uid)) and child.kind == PIPELINE_RUN:
                over.update([name] if child.done else (f"{name}/{task}" for task in child.skipped))
        children = tuple(name + "/" for name in over)
        return {t.name for t in order if t.pipeline_task in over or t.name.startswith(children)}

    def of(self, group: Group, arrival: int, unsure: bool) -> GroupState | None:
        run, graph = self._state.run, self._layout.graph
        id = group_id(run.uid, group.tasks[0].name)
        anchor = next((pod for pod in self._state.anchors if pod.group == id), None)
        pods = sorted((pod for task in group.tasks for pod in self._pods.get(task.name, ())), key=_age)
        model = pods[-1] if pods else anchor
        if model is None:
            return None
        tasks = tuple(task for task in group.tasks if self._left[task.name] > 0)
        names = {task.name for task in group.tasks}
        live = tuple(pod for pod in pods if pod.live)
        return GroupState(
            id=id,
            run=run,
            seniority=(-model.priority, run.created, arrival, id),
            isolated=self._layout.mode is Mode.ISOLATE,
            layout=self._layout,
            tasks=tasks,
            left={task.name: self._left[task.name] for task in tasks},
            pods=live,
            task_of={pod.uid: self._open[pod.uid] for pod in live if pod.uid in self._open},
            model=model,
            anchor=anchor,
            last_node=next((pod.node for pod in reversed(pods) if pod.node), ""),
            last_end=max((self._ended.get(name, 0) for name in names), default=0),
            blocked=bool(names & self._over_quota)
            or any(graph.precedes(name, task.name) for name in self._unplaced - names for task in tasks),
            guests=tuple(p for p in self.ungrouped if p.refused and not (p.node or p.steered or p.deleting)),
            unsure=unsure,
        )


def _age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name
