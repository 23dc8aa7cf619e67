"""Words what a namespace's quotas mean for tasks that have no pod yet."""

from collections.abc import Iterator, Sequence

from moorage.model.quantity import readable_pair
from moorage.model.tasks import Task
from moorage.model.tenants import MUST_BE_STATED, Quota
from moorage.model.wording import listed
from moorage.placement.state.quotas import covers, quota_shortfalls


def quota_refusal(task: Task, quotas: Sequence[Quota]) -> str | None:
    """Why some quota would never admit the task's pod."""
    for quota, key, wanted, left in quota_shortfalls(quotas, task.as_written or task):
        resource = key.removeprefix("limits.")
        leaves, needs = readable_pair(left, wanted, resource)
        return (
            f"Task {task.name} needs {needs} of {quota.spelling[key]}, but ResourceQuota {quota.name} leaves "
            f"{leaves}. Lower the {'request' if key == resource else 'limit'} or raise the quota."
        )
    return None


def quota_warnings(tasks: Sequence[Task], quotas: Sequence[Quota]) -> Iterator[str]:
    """These are no proof, since the cluster may have a LimitRange that is not given."""
    for quota in quotas:
        for key in (key for key in MUST_BE_STATED if key in quota.hard):
            if unsized := [task.name for task in tasks if covers(quota, task) and key in task.limits.unstated]:
                yield (
                    f"ResourceQuota {quota.name} refuses a pod unless each container states its {quota.spelling[key]}, "
                    f"Tekton's init containers included. Some do not in {listed(unsized)}. "
                    "Add a LimitRange with defaults to the namespace."
                )
