"""A run's one budget for all the delay that Moorage causes it, since Tekton's timeouts run while a pod waits.

Moorage cannot tell what a wait would have been without it. So every second counts in which a pod of the run has had no
node. That is read from the objects' stamps, so a new leader loses only the waits of deleted pods.
"""

import math
from collections.abc import Iterator

from moorage.model.pods import Pod, Role
from moorage.model.runs import RunRecord
from moorage.model.sizes import HEADROOM, UNKNOWN
from moorage.model.times import format_duration
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.cluster import Cluster

SHARE = 0.1
"""Of the time that a run has left. Nothing says how much of that it needs to run, so Moorage takes little. A tenth of
Tekton's default hour is still enough for an autoscaler to bring a node."""
SHARE_OF_SLACK = 0.5
"""Of the time that a run's timeouts leave beside the longest that it has taken. The rest is for a slower run."""
DEFAULT_TIMEOUT = 3600.0
"""Tekton's. It stands in where there is none."""


def is_spent(cluster: Cluster, pod: Pod, reconcile: Reconcile) -> bool:
    """Whether no rule of Moorage's own may keep this waiting pod waiting any longer."""
    return reconcile.reached_stamp(budget_end(cluster, pod))


def budget_end(cluster: Cluster, pod: Pod) -> float:
    return _ends(cluster, pod)[0]


def patience_end(cluster: Cluster, pod: Pod) -> float:
    """Until when it may wait for a learned size. Going on is then expected to get a task evicted, so where the run's
    history shows more slack than its budget, that is used too."""
    return _ends(cluster, pod)[1]


def _ends(cluster: Cluster, pod: Pod) -> tuple[float, float]:
    """A TaskRun and a child pipeline have timeouts of their own, and each has its share of those."""
    root = cluster.root_of(pod.owner)
    known = cluster.budget_ends.setdefault(root, {})
    budget = patience = math.inf
    for run in cluster.lineage(pod.owner):
        if run.timeout or not run.parent:
            if run.uid not in known:
                known[run.uid] = _ends_for(cluster, run, _time_needed(cluster, root, run.uid))
            budget, patience = min(budget, known[run.uid][0]), min(patience, known[run.uid][1])
    if budget == math.inf:
        budget = patience = pod.created + SHARE * DEFAULT_TIMEOUT
    return budget, patience


def _time_needed(cluster: Cluster, root: str, uid: str) -> float:
    expected = cluster.expected.get(root)
    if expected is None:
        return 0
    return expected.seconds if uid == root else expected.sizes.get(uid, UNKNOWN).longest


def _ends_for(cluster: Cluster, run: RunRecord, needed: float) -> tuple[float, float]:
    """Waits that overlap count once."""
    waited, counted_until = 0.0, run.started
    for began, ended in sorted(_waits(cluster, run.uid)):
        began = max(began, counted_until)
        if ended == math.inf:
            left = (run.started or began) + run.timeout - began if run.timeout else DEFAULT_TIMEOUT
            slack = left + waited - HEADROOM * needed if run.timeout else left
            share = began + SHARE * left - waited
            patience = began + SHARE_OF_SLACK * slack - waited if needed else share
            return min(share, patience), patience
        waited += max(ended - began, 0)
        counted_until = max(counted_until, ended)
    return math.inf, math.inf


def _waits(cluster: Cluster, uid: str, depth: int = 0) -> Iterator[tuple[float, float]]:
    """From when to when each pod of the run has had no node."""
    pods = [pod for pod in cluster.owned_pods[uid] if pod.role is Role.TASK]
    record = cluster.runs.get(uid)
    for pod in pods:
        # A pod that is taken back is made anew, while its TaskRun's clock runs on. A retry starts that clock again,
        # which the cache can show later than the retry's pod.
        started = record.started if record else 0
        is_its_attempt = started and all(other.created < started for other in pods if other is not pod)
        began = min(pod.created, started) if is_its_attempt else pod.created
        if pod.node:
            yield began, cluster.started(pod)
        elif pod.live:
            yield began, math.inf
    if not pods and uid in cluster.deleted_waits:
        yield cluster.deleted_waits[uid]
    for part in cluster.parts[uid] if depth < 32 else ():
        yield from _waits(cluster, part.uid, depth + 1)


def time_allowed(cluster: Cluster, pod: Pod) -> float:
    """The shortest timeout of its TaskRun and of the runs above that."""
    return min((run.timeout for run in cluster.lineage(pod.owner) if run.timeout), default=DEFAULT_TIMEOUT)


def deadline(cluster: Cluster, pod: Pod) -> float:
    """When the first of those timeouts expires."""
    # Tekton makes the pod before it stores the TaskRun's start.
    ends = ((run.started or pod.created) + run.timeout for run in cluster.lineage(pod.owner) if run.timeout)
    return min(ends, default=math.inf)


def time_left(cluster: Cluster, pods: tuple[Pod, ...], wall: float) -> str:
    """A sentence about the one of these pods that times out first. Empty where none does."""
    first, owner = min(((deadline(cluster, pod), pod.owner) for pod in pods), default=(math.inf, ""))
    if first == math.inf:
        return ""
    task_run = cluster.runs[owner]
    return f"Task {task_run.pipeline_task or task_run.name} times out in {format_duration(first - wall)}."
