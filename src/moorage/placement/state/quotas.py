"""Keeps Moorage's own pods within what a namespace allows."""

from collections.abc import Sequence

from moorage.model.resources import SLOT, Resources
from moorage.model.tenants import LimitRange, Quota
from moorage.placement.state.cluster import Cluster

# Enough for a pause container. Policies often ask for limits, so they are always set.
ANCHOR_LIMITS = Resources.parse({"cpu": "50m", "memory": "32Mi"})
_EPHEMERAL_LIMIT = Resources.parse({"ephemeral-storage": "16Mi"})


def anchor_size(ranges: Sequence[LimitRange]) -> tuple[Resources, Resources]:
    """Requests and limits. It requests nothing unless a LimitRange insists."""
    requests, limits = Resources(), ANCHOR_LIMITS
    for bounds in ranges:
        requests |= bounds.least
        if "ephemeral-storage" in bounds.defaulted:
            limits |= _EPHEMERAL_LIMIT
    limits |= requests
    for bounds in ranges:
        limits = limits.capped(bounds.most)
    for bounds in ranges:
        requests |= Resources({name: -(-limits[name] * 1000 // ratio) for name, ratio in bounds.ratio.items()})
    return requests, limits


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
    anchor = _charge(requests + SLOT, limits)
    to_come = anchor + _charge(peak - counted, peak - counted)
    return any(
        namespace in cluster.over_quota or quota.used[key] + to_come[key] > hard
        for quota in quotas
        for key, hard in quota.hard.items()
        if anchor[key]
    )


def quota_admits(quotas: Sequence[Quota], demand: Resources) -> bool:
    charge = _charge(demand, demand)
    return all(
        quota.scoped or quota.used[key] + charge[key] <= hard
        for quota in quotas
        for key, hard in quota.hard.items()
        if charge[key]
    )


def _charge(demand: Resources, limits: Resources) -> Resources:
    return demand + Resources({f"limits.{name}": amount for name, amount in limits.items()})
