"""Corrects a prediction with the pods that Tekton really made. The real pod always wins."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import and_

from msgspec.structs import replace

from moorage.model.constraints import Constraints, Toleration
from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, Resources
from moorage.model.tasks import Claim, Task

Shape = tuple[Resources, tuple[Claim, ...], Constraints]


def mispredicted(task: Task, pod: Pod) -> bool:
    return (
        task.pods == 0
        or task.requests != pod.requests
        or {claim.name for claim in task.claims} != set(pod.claims)
        or task.constraints.node_selector != pod.constraints.node_selector
    )


def revise(
    predicted: Sequence[Task], real: Mapping[str, Mapping[str, Pod | None]], claim_named: Callable[[str], Claim]
) -> tuple[tuple[Task, ...], dict[str, str]]:
    """The tasks as they are now known, and the name of the task that each TaskRun is.

    `real` has, by task name, the newest pod of each TaskRun by UID. A name that was not predicted becomes a task that
    can overlap with any other. Where a task's pods differ from each other, it is split.
    """
    names = {task.name for task in predicted}
    admit = _Admission([(task, pod) for task in predicted for pod in real.get(task.name, {}).values() if pod])
    tasks: list[Task] = []
    task_of: dict[str, str] = {}
    splits: dict[str, tuple[str, ...]] = {}
    for task in [*predicted, *(Task(name) for name in real if name not in names)]:
        task_runs = real.get(task.name)
        if not task_runs:
            tasks.append(admit(task))
            continue
        shapes: dict[Shape, list[str]] = {}
        for uid, pod in task_runs.items():
            task_of[uid] = task.name
            if pod:
                shape = (pod.requests, tuple(map(claim_named, pod.claims)), pod.constraints)
                shapes.setdefault(shape, []).append(uid)
        pods = max(task.pods, len(task_runs))
        first = replace(admit(task), pods=pods, skipped="", conditional=False, as_written=None)
        parts = [replace(first, requests=r, claims=c, constraints=k) for r, c, k in shapes] or [first]
        for serial, uids in enumerate(list(shapes.values())[1:], 1):
            parts[serial] = replace(parts[serial], name=f"{task.name}[+{serial}]", pods=len(uids))
            parts[0] = replace(parts[0], pods=parts[0].pods - len(uids))
            task_of.update(dict.fromkeys(uids, parts[serial].name))
        if len(parts) > 1:
            splits[task.name] = tuple(part.name for part in parts)
        tasks += parts
    if splits:
        tasks = [replace(t, after=tuple(n for name in t.after for n in splits.get(name, (name,)))) for t in tasks]
    return tuple(tasks), task_of


class _Admission:
    """Adds to a prediction what the cluster's admission plugins and policies added to every real pod so far."""

    def __init__(self, pairs: Sequence[tuple[Task, Pod]]) -> None:
        added = {(task.constraints, pod.constraints) for task, pod in pairs}
        selectors = [set(real.node_selector) - set(guess.node_selector) for guess, real in added]
        tolerations = [set(real.tolerations) - set(guess.tolerations) for guess, real in added]
        self._selector = dict(set.intersection(*selectors)) if added else {}
        self._tolerations = set.intersection(*tolerations) if added else set()
        containers = {pod.added for _, pod in pairs}
        self._containers = reduce(and_, containers) if containers else NOTHING
        self._known: dict[tuple[Constraints, Resources], Constraints] = {}

    def __call__(self, task: Task) -> Task:
        key = (task.constraints, task.requests)
        if key not in self._known:
            # The plugin ExtendedResourceToleration, which managed clusters run, lets a GPU pod onto GPU nodes.
            devices = {Toleration(name, "Exists", "", "NoSchedule") for name in task.requests if "/" in name}
            self._known[key] = replace(
                task.constraints,
                node_selector=tuple(sorted((self._selector | dict(task.constraints.node_selector)).items())),
                tolerations=tuple(sorted({*task.constraints.tolerations, *self._tolerations, *devices})),
            )
        if self._known[key] == task.constraints and not self._containers:
            return task
        return replace(task, constraints=self._known[key], requests=task.requests + self._containers, as_written=task)
