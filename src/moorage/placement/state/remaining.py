"""What is left of each task, from the run's TaskRuns and pods."""

from collections import Counter

from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT
from moorage.model.runs import PIPELINE_RUN
from moorage.model.tasks import Mode, Task
from moorage.placement.pipeline.groups import Group
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.groups import GroupState, Layout, RunState, group_id


class Progress:
    def __init__(
        self,
        cluster: Cluster,
        state: RunState,
        layout: Layout,
        task_of: dict[str, str],
        named: list[tuple[str, str]],
        assistants: list[Pod],
    ) -> None:
        self._cluster, self._state, self._layout = cluster, state, layout
        self._assistants = assistants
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
            succeeded = all(pod.ending for pod in live) and any(Phase.SUCCEEDED in (p.phase, p.steps) for p in pods)
            if succeeded or name in behind or (record and record.done) or (state.run.done and not live):
                finished[name] += 1
                self._ended[name] = max(self._ended.get(name, 0), record.ended if record else 0)
                continue
            unfinished[name] += 1
            self._open.update((pod.uid, name) for pod in live)
            if (record and record.over_quota) or any(not pod.place for pod in live):
                self._unplaced.add(name)
        self._over_quota = {task_of[part.uid] for part in state.parts if part.over_quota}
        passed = behind | self._closed(named)
        self.left = {
            task.name: unfinished[task.name] if task.name in passed else task.pods - finished[task.name]
            for task in layout.graph.order
        }
        grouped = {task.name for group in layout.groups for task in group.tasks}
        inside = {pod.uid for name in grouped for pod in self._pods.get(name, ())}
        self.ungrouped = [pod for pod in state.pods if pod.uid not in inside]
        self._upcoming = tuple(
            task.requests + SLOT for task in layout.graph.order if task.name not in grouped and self._is_upcoming(task)
        )

    def _is_upcoming(self, task: Task) -> bool:
        tried = sum(bool(pod.node or pod.refused) for pod in self._pods.get(task.name, ()) if pod.uid in self._open)
        if self.left[task.name] <= tried or task.name in self._over_quota:
            return False
        return not any(self.left[name] > 0 for name in task.after)

    def _behind(self, started: set[str]) -> set[str]:
        """Tasks before one that has started. They are over, whatever a cache that lags says of them."""
        behind: set[str] = set()
        for task in reversed(self._layout.graph.order):
            if task.name in started or task.name in behind:
                behind.update(task.after)
        return behind

    def _closed(self, named: list[tuple[str, str]]) -> set[str]:
        """Tasks that Tekton will not start any more."""
        run, order = self._state.run, self._layout.graph.order
        if run.done:
            return {task.name for task in order}
        over = set(run.skipped)
        if run.stopping:
            over.update(task.pipeline_task for task in order if not task.final and "/" not in task.name)
        for uid, name in named:
            if (child := self._cluster.runs.get(uid)) and child.kind == PIPELINE_RUN:
                over.discard(name)
                over.update([name] if child.done else (f"{name}/{task}" for task in child.skipped))
        children = tuple(name + "/" for name in over)
        return {t.name for t in order if t.pipeline_task in over or t.name.startswith(children)}

    def of(self, group: Group, arrival: int, unsure: bool) -> GroupState | None:
        run, graph = self._state.run, self._layout.graph
        id = group_id(run.uid, group.tasks[0].name)
        anchor = next((pod for pod in self._state.anchors if pod.group == id), None)
        pods = sorted((pod for task in group.tasks for pod in self._pods.get(task.name, ())), key=_age)
        tasks = tuple(task for task in group.tasks if self.left[task.name] > 0)
        # One that is deleted is made again. So it is left to Tekton once the group is done.
        assistant = next((pod for pod in self._assistants if pod.group == id and tasks), None)
        model = pods[-1] if pods else anchor or assistant
        if model is None:
            return None
        names = {task.name for task in group.tasks}
        live = tuple(pod for pod in pods if pod.live)
        return GroupState(
            id=id,
            run=run,
            order=(-model.priority, run.created, arrival, id),
            isolated=self._layout.mode is Mode.ISOLATE,
            layout=self._layout,
            tasks=tasks,
            left={task.name: self.left[task.name] for task in tasks},
            pods=live,
            task_of={pod.uid: self._open[pod.uid] for pod in live if pod.uid in self._open},
            model=model,
            anchor=anchor or assistant,
            last_bound=max((pod for pod in reversed(pods) if pod.node), key=self._cluster.started, default=None),
            last_end=max((self._ended.get(name, 0) for name in names), default=0),
            blocked=bool(names & self._over_quota)
            or any(graph.precedes(name, task.name) for name in self._unplaced - names for task in tasks),
            upcoming=self._upcoming,
            unsure=unsure,
            folders=self._state.folders,
        )


def sent_assistants(cluster: Cluster, root: str) -> list[Pod]:
    """Those that were sent to a group's node. Like an anchor, one shows where its group is when no task pod does."""
    return [pod for pod in cluster.assistants_in(root) if pod.group and pod.pinned]


def _age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name
