"""Joins a run with what has been learned of its pipeline."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from moorage.model.pods import Pod
from moorage.model.runs import TASK_RUN, RunRecord
from moorage.model.sizes import BUMP, HEADROOM, MI, UNKNOWN, Size
from moorage.model.tasks import Task
from moorage.placement.pipeline.graph import Graph
from moorage.placement.state.cluster import Cluster


def learned_for(cluster: Cluster, run: RunRecord) -> Mapping[str, Size]:
    """By task, as the record is now."""
    history = cluster.histories.ids(run.namespace).get(run.subject.record_name) if run.subject else None
    return history.sizes if history else {}


def task_name(cluster: Cluster, task_run: str) -> str:
    """As a history has it: `build`, or `child/build` in a child pipeline."""
    *parts, root = cluster.lineage(task_run)
    if root.kind == TASK_RUN and root.subject:
        return root.subject.pipeline
    return "/".join(part.pipeline_task or part.name for part in reversed(parts))


def after_attempts(size: Size, pods: Iterable[Pod]) -> Size:
    """For a task that has had these pods in this run. A retry goes by what the attempt before it has shown."""
    for pod in pods:
        if pod.shortage and pod.shortage.memory:
            size = size.at_least(round(BUMP * pod.shortage.memory))
    return size


def within(size: Size, request: int, limit: int) -> Size:
    """A task that has never used more than it requests is taken at its word."""
    return size.at_most(request if size.memory <= HEADROOM * request + 1 else limit)


def with_sizes(
    cluster: Cluster, run: RunRecord, learned: Mapping[str, Size], tasks: Sequence[Task], task_of: Mapping[str, str]
) -> tuple[Task, ...]:
    """`task_of` has the task of each TaskRun."""
    pods: dict[str, list[Pod]] = {}
    for uid, name in task_of.items():
        pods.setdefault(name, []).extend(pod for pod in cluster.owned_pods[uid] if pod.node or pod.gated)

    def sized(task: Task) -> Task:
        own = pods.get(task.name, ())
        name = run.subject.pipeline if run.subject and run.kind == TASK_RUN else task.pipeline_task
        stated = 0 if "limits.memory" in task.limits.unstated else task.limits.total["memory"] // MI
        limit = own[-1].memory_limit if own else stated
        size = within(after_attempts(learned.get(name, UNKNOWN), own), task.requests["memory"] // MI, limit)
        return task if size is UNKNOWN else replace(task, size=size)

    return tuple(map(sized, tasks))


def with_lone_tasks(
    cluster: Cluster, tasks: Sequence[Task], task_of: Mapping[str, str]
) -> tuple[tuple[Task, ...], dict[str, str]]:
    """Each TaskRun whose pod was gated only for its size becomes a task by itself, which is then a group by itself."""
    marked: dict[str, list[str]] = {}
    for uid, name in task_of.items():
        newest = max(cluster.owned_pods[uid], key=lambda pod: (pod.live, pod.created), default=None)
        if newest and newest.lone:
            marked.setdefault(name, []).append(uid)
    task_of, parts = dict(task_of), dict[str, list[Task]]()
    for task in tasks if marked else ():
        if task.name in marked and not any(claim.ties for claim in task.claims):
            names = {uid: f"{task.name}[{uid}]" for uid in marked[task.name]}
            task_of |= names
            parts[task.name] = [replace(task, name=name, pods=1, lone=True) for name in names.values()]
    if not parts:
        return tuple(tasks), task_of
    split: list[Task] = []
    for task in tasks:
        own = parts.get(task.name, [])
        after = (*task.after, *(part.name for name in task.after for part in parts.get(name, ())))
        split += (replace(each, after=after) for each in (replace(task, pods=task.pods - len(own)), *own))
    return tuple(split), task_of


def time_needed(graph: Graph, left: Mapping[str, int]) -> float:
    """The longest way through the tasks that are left, each at the longest that it has taken. 0 where one has not
    been timed."""
    ends: dict[str, float] = {}
    for task in graph.order:
        is_left = left[task.name] > 0
        # One that has a condition and no time has never run.
        if task.custom or (is_left and not (task.size.longest or task.conditional)):
            return 0
        ends[task.name] = max((ends[name] for name in task.after), default=0) + (task.size.longest if is_left else 0)
    return max(ends.values(), default=0)
