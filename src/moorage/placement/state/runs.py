"""Joins each run's prediction with its progress: which groups it has, and what is left of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from moorage.model.assistant import assistant_name, claim_of_assistant
from moorage.model.pods import Pod, Role
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.sizes import UNKNOWN, Size, Sizing
from moorage.model.tasks import Access, Claim, Mode, Run
from moorage.placement.settings import Settings
from moorage.placement.state.cluster import Cluster, Expected
from moorage.placement.state.groups import UNKNOWN_KIND, Layout, RunState
from moorage.placement.state.learned import (
    after_attempts,
    learned_for,
    task_name,
    time_needed,
    with_lone_tasks,
    with_sizes,
)
from moorage.placement.state.remaining import Progress, sent_assistants
from moorage.placement.state.revise import mispredicted, revise


class Prediction(NamedTuple):
    run: Run
    missed: bool = False
    """Whether it missed an object that a lagging cache may yet bring."""
    pending: bool = False
    """Whether a better one is being made, which is worth waiting for."""
    refusal: str = ""
    """Why the run is too costly to predict, with the remedy."""

    @classmethod
    def empty(cls, run: RunRecord) -> "Prediction":
        """With no tasks predicted, groups are made of the pods that exist."""
        return cls(Run(run.name, run.namespace, ()))


Predictor = Callable[[RunRecord], Prediction]


def mode_of(cluster: Cluster, settings: Settings, namespace: str, asked: str) -> Mode:
    """`asked` is the run's annotation."""
    if not cluster.is_selected(settings, namespace):
        return Mode.DISABLED
    return Mode(asked) if asked in tuple(Mode) else cluster.policy.followed or settings.mode


def sizing_of(cluster: Cluster, settings: Settings, run: RunRecord) -> Sizing:
    """For an outermost run."""
    if mode_of(cluster, settings, run.namespace, run.mode) is Mode.DISABLED:
        return Sizing.OFF
    return settings.sizes.within(run.sizing)


class Runs:
    """States are worked out when asked for, so a replica that only serves the webhook pays for none."""

    def __init__(self, cluster: Cluster, settings: Settings, predict: Predictor) -> None:
        self.mispredictions = 0
        self._cluster = cluster
        self._settings = settings
        self._predict = predict
        self._states: dict[str, RunState] = {}
        self._arrival: dict[str, int] = {}
        self._arrivals = 0

    def mode_of(self, namespace: str, asked: str) -> Mode:
        return mode_of(self._cluster, self._settings, namespace, asked)

    def size_of_new_pod(self, task_run: str, pipeline_run: str, pipeline_task: str) -> Size:
        """For the webhook, which may not have seen the pod's TaskRun yet. The first two are UIDs."""
        cluster = self._cluster
        nearest = pipeline_run or task_run
        run = cluster.runs.get(cluster.root_of(nearest))
        if run is None or sizing_of(cluster, self._settings, run) is not Sizing.USE:
            return UNKNOWN
        name = "/".join(filter(None, (task_name(cluster, nearest), pipeline_run and pipeline_task)))
        return after_attempts(learned_for(cluster, run).get(name, UNKNOWN), cluster.owned_pods[task_run])

    def state(self, root: str) -> RunState | None:
        """None where nothing is left of the run."""
        if root in self._cluster.stale_runs or root not in self._states:
            state = self._survey(root)
            self._cluster.stale_runs.discard(root)
            if state and state.layout:
                self._states[root] = state
            else:
                self.forget(root)
            return state
        return self._states[root]

    def forget(self, root: str) -> None:
        self._cluster.stale_runs.discard(root)
        self._cluster.expected.pop(root, None)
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
        if mode is Mode.WORKSPACES and self._settings.take_over and _has_one_assistant(record, parts):
            mode = Mode.PIPELINERUNS
        state = RunState(record, mode, live, anchors, parts, ungrouped=live)
        assistants = sent_assistants(cluster, root)
        begun = anchors or assistants or any(not pod.steered for pod in pods) or any(part.over_quota for part in parts)
        if mode is not Mode.DISABLED and begun and (live or not record.done):
            state.folders = self._folders(root, pods)
            self._plan(state, named, assistants)
        return state

    def _folders(self, root: str, pods: list[Pod]) -> dict[str, str]:
        """The first node counts. It is remembered, since the pods of a node that is lost are deleted with it."""
        bound = sorted((pod for pod in pods if pod.node and pod.claims), key=lambda pod: -pod.created)
        used = {
            name: pod.node for pod in bound for name in pod.claims if self._cluster.is_folder((pod.namespace, name))
        }
        return used | self._states[root].folders if root in self._states else used

    def _walk(self, uid: str, prefix: str, depth: int = 0) -> Iterator[tuple[str, str]]:
        """The UID of every TaskRun and child run, with its task's name."""
        for part in self._cluster.parts[uid]:
            name = prefix + (part.pipeline_task or part.name)
            yield part.uid, name
            if part.kind == PIPELINE_RUN and depth < 32:
                yield from self._walk(part.uid, name + "/", depth + 1)

    def _plan(self, state: RunState, named: list[tuple[str, str]], assistants: list[Pod]) -> None:
        run, cluster = state.run, self._cluster
        is_pipeline = run.kind == PIPELINE_RUN
        prediction, missed, pending, state.refusal = self._predict(run) if is_pipeline else Prediction.empty(run)
        if _has_one_assistant(run, state.parts):
            prediction = _with_assistants_claims(prediction)
        real = self._match(prediction, named)
        before = self._states.get(run.uid)
        self._count_mispredictions(state, before, prediction, real)
        predicted_claims = {claim.name: claim for task in prediction.tasks for claim in task.claims}

        def claim_named(name: str) -> Claim:
            found = cluster.claims.get((run.namespace, name))
            guess = predicted_claims.get(name) or Claim(name, Access.ONE_NODE)
            return (
                guess if found is None or found.access is guess.access else structs.replace(guess, access=found.access)
            )

        tasks = prediction.tasks
        if any(claim_named(name) is not claim for name, claim in predicted_claims.items()):
            tasks = tuple(structs.replace(t, claims=tuple(claim_named(c.name) for c in t.claims)) for t in tasks)
        tasks, task_of = revise(tasks, real, claim_named)
        # A TaskRun by itself has nothing to be kept with but its claims.
        mode = state.mode if is_pipeline else Mode.WORKSPACES
        uses_sizes = sizing_of(cluster, self._settings, run) is Sizing.USE
        if uses_sizes:
            state.learned = (before.learned if before else {}) or learned_for(cluster, run)
            tasks = with_sizes(cluster, run, state.learned, tasks, task_of)
        if not mode.whole_run:
            tasks, task_of = with_lone_tasks(cluster, tasks, task_of)
        same = before and before.layout and (before.layout.tasks, before.layout.mode) == (tasks, mode)
        state.layout = layout = before.layout if before and before.layout and same else Layout(tasks, mode)
        if run.uid not in self._arrival:
            self._arrivals += 1
            self._arrival[run.uid] = self._arrivals
        progress = Progress(cluster, state, layout, task_of, named, assistants)
        cluster.expected.pop(run.uid, None)
        cluster.budget_ends.pop(run.uid, None)
        if uses_sizes:
            sizes = {uid: layout.graph.tasks[name].size for uid, name in task_of.items()}
            # Without a prediction, the tasks that have no pod yet are not known.
            is_known = state.learned and (prediction.tasks or not is_pipeline)
            cluster.expected[run.uid] = Expected(sizes, time_needed(layout.graph, progress.left) if is_known else 0)
        unsure = missed or run.kind == UNKNOWN_KIND
        states = (progress.of(group, self._arrival[run.uid], unsure) for group in layout.groups)
        state.groups = [replace(group, predicting=True) if pending else group for group in states if group]
        state.ungrouped = progress.ungrouped
        state.over_quota = [(part, layout.graph.tasks[task_of[part.uid]]) for part in state.parts if part.over_quota]

    def _match(self, prediction: Run, named: list[tuple[str, str]]) -> dict[str, dict[str, Pod | None]]:
        """The newest pod of each TaskRun, under the name of its task or of its part of a matrix."""
        started = {name for _, name in named}
        split = (task for task in prediction.tasks if task.combinations and task.pipeline_task in started)
        parts = {(task.pipeline_task, str(index)): task.name for task in split for index in task.combinations}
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


def _has_one_assistant(run: RunRecord, parts: list[RunRecord]) -> bool:
    """Such an assistant mounts all the run's claims, so they must all be on one node."""
    names = {part.assistant for part in parts} - {""}
    return bool(names) and assistant_name(run.name) in names


def _with_assistants_claims(run: Run) -> Run:
    def renamed(claim: Claim) -> Claim:
        return structs.replace(claim, name=claim_of_assistant(claim.name, run.name)) if claim.workspace else claim

    tasks = (structs.replace(task, claims=tuple(map(renamed, task.claims))) for task in run.tasks)
    return structs.replace(run, tasks=tuple(tasks))
