"""What a namespace's quotas allow its tasks and Moorage's own pods. The controller and `plan` both ask it."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.model.resources import SLOT, Resources
from moorage.model.tasks import Task
from moorage.model.tenants import LimitRange, Quota
from moorage.placement.state.cluster import Cluster

# Enough for a pause container. Policies often ask for limits, so they are always set.
ANCHOR_LIMITS = Resources.parse({"cpu": "50m", "memory": "32Mi"})
_EPHEMERAL_LIMIT = Resources.parse({"ephemeral-storage": "16Mi"})


def least_requests(ranges: Sequence[LimitRange], limits: Resources) -> Resources:
    """What a container with these limits must request."""
    requests = Resources()
    for bounds in ranges:
        requests |= bounds.least
        requests |= Resources({name: -(-limits[name] * 1000 // ratio) for name, ratio in bounds.ratio.items()})
    return requests


def anchor_size(ranges: Sequence[LimitRange]) -> tuple[Resources, Resources]:
    """Requests and limits. It requests nothing unless a LimitRange insists."""
    limits = ANCHOR_LIMITS
    for bounds in ranges:
        limits |= bounds.least
        if "ephemeral-storage" in bounds.defaulted:
            limits |= _EPHEMERAL_LIMIT
    for bounds in ranges:
        limits = limits.capped(bounds.most)
    return least_requests(ranges, limits), limits


def anchor_demand(cluster: Cluster, namespace: str) -> Resources:
    return anchor_size(cluster.limit_ranges[namespace])[0] + SLOT if namespace in cluster.limit_ranges else SLOT


def quota_ceiling(cluster: Cluster, namespace: str) -> dict[str, int]:
    """The most that the namespace's pods can request together."""
    ceiling: dict[str, int] = {}
    for quota in cluster.quotas[namespace]:
        if not quota.scoped:
            for key, hard in quota.hard.items():
                # No request exceeds its limit.
                name = key.removeprefix("limits.")
                ceiling[name] = min(hard, ceiling.get(name, hard))
    return ceiling


def anchor_crowds_quota(cluster: Cluster, namespace: str, peak: Resources, counted: Resources) -> bool:
    """Whether an anchor could keep a pod out. `counted` is the part of the peak that the quota has counted."""
    quotas = cluster.quotas[namespace]
    if not quotas:
        return False
    requests, limits = anchor_size(cluster.limit_ranges[namespace])
    anchor = charge(requests + SLOT, limits)
    to_come = anchor + charge(peak - counted, peak - counted)
    return any(
        namespace in cluster.over_quota or quota.used[key] + to_come[key] > hard
        for quota in quotas
        for key, hard in quota.hard.items()
        if anchor[key]
    )


def quota_shortfalls(quotas: Iterable[Quota], task: Task) -> Iterator[tuple[Quota, str, int, int]]:
    """Each quota that would refuse the task's pod now, with the key, what the pod needs of it, and what is left."""
    wanted = charge(task.requests + SLOT, task.limits.total)
    for quota in (quota for quota in quotas if covers(quota, task)):
        for key, hard in quota.hard.items():
            if wanted[key] > (left := max(0, hard - quota.used[key])):
                yield quota, key, wanted[key], left


def charge(demand: Resources, limits: Resources) -> Resources:
    """What a pod takes of a quota, by the quota's keys. Kubernetes counts the limits of no other resource."""
    # A quota admits no pod that lacks these two limits, and a limit is never below its request.
    counted = {name: max(limits[name], demand[name]) for name in ("cpu", "memory")}
    counted["ephemeral-storage"] = limits["ephemeral-storage"]
    return demand + Resources({f"limits.{name}": amount for name, amount in counted.items()})


def covers(quota: Quota, task: Task) -> bool:
    sized = bool(task.requests["cpu"] or task.requests["memory"])
    # Tekton gives every pod a deadline, which makes it `Terminating`.
    has = {"Terminating": "", "NotBestEffort" if sized else "BestEffort": ""}
    if task.constraints.priority_class:
        has["PriorityClass"] = task.constraints.priority_class
    return all(scope.allows(has.get(scope.key)) for scope in quota.scopes)
