"""What a namespace's quotas mean for tasks that have no pod yet."""

from collections.abc import Iterator, Sequence

from moorage.model.quantity import readable_pair
from moorage.model.resources import SLOT, Resources
from moorage.model.tasks import Task
from moorage.model.tenants import MUST_BE_STATED, Quota
from moorage.model.wording import listed


def charge(demand: Resources, limits: Resources) -> Resources:
    """What a pod takes of a quota, by the quota's keys. Kubernetes counts the limits of no other resource."""
    # A quota admits no pod that lacks these two limits, and a limit is never below its request.
    counted = {name: max(limits[name], demand[name]) for name in ("cpu", "memory")}
    counted["ephemeral-storage"] = limits["ephemeral-storage"]
    return demand + Resources({f"limits.{name}": amount for name, amount in counted.items()})


def quota_refusal(task: Task, quotas: Sequence[Quota]) -> str | None:
    """Why some quota would never admit the task's pod."""
    for quota in quotas:
        wanted = charge(task.requests + SLOT, task.limits.total)
        for key, hard in quota.hard.items() if _covers(quota, task) else ():
            if wanted[key] > (left := max(0, hard - quota.used[key])):
                resource = key.removeprefix("limits.")
                leaves, needs = readable_pair(left, wanted[key], resource)
                return (
                    f"Task {task.name} needs {needs} of {quota.spelling[key]}, but ResourceQuota {quota.name} leaves "
                    f"{leaves}. Lower the {'request' if key == resource else 'limit'} or raise the quota."
                )
    return None


def quota_warnings(tasks: Sequence[Task], quotas: Sequence[Quota]) -> Iterator[str]:
    """These are no proof, since the cluster may have a LimitRange that is not given."""
    for quota in quotas:
        for key in (key for key in MUST_BE_STATED if key in quota.hard):
            if unsized := [task.name for task in tasks if _covers(quota, task) and key in task.limits.unstated]:
                yield (
                    f"ResourceQuota {quota.name} refuses a pod unless each container states its {quota.spelling[key]}, "
                    f"Tekton's init containers included. Some do not in {listed(unsized)}. "
                    "Add a LimitRange with defaults to the namespace."
                )


def _covers(quota: Quota, task: Task) -> bool:
    sized = bool(task.requests["cpu"] or task.requests["memory"])
    # Tekton gives every pod a deadline, which makes it `Terminating`.
    has = {"Terminating": "", "NotBestEffort" if sized else "BestEffort": ""}
    if task.constraints.priority_class:
        has["PriorityClass"] = task.constraints.priority_class
    return all(scope.allows(has.get(scope.key)) for scope in quota.scopes)
