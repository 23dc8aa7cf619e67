"""Tekton's timeouts run while a pod waits, so the longer it has waited, the fewer of Moorage's own rules stop it."""

import math
from enum import IntEnum

from msgspec import Struct

from moorage.model.pods import Pod
from moorage.model.times import format_duration
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.cluster import Cluster
from moorage.placement.timers import Timer


class Urgency(IntEnum):
    NONE = 0
    WAITED = 1
    """Its group has been in the queue for a few seconds, so it may borrow past `--overcommit`."""
    HURRIED = 2
    """It takes any room that no pod is using, on a node that could ever finish its group."""
    OVERDUE = 3
    """Any node will do that can run the pod itself."""


SHARES = {Urgency.HURRIED: 0.1, Urgency.OVERDUE: 0.5}
"""Of a task's time. Nothing says how much of it the task needs to run, so Moorage takes little. A tenth of Tekton's
default hour is still enough for an autoscaler to bring a node."""


class Allowance(Struct, frozen=True):
    """The time that Tekton gives a task, by the wall clock."""

    start: float
    deadline: float


def allowance(cluster: Cluster, pod: Pod) -> Allowance | None:
    """Until the first timeout of its TaskRun or of a run above that. None where there is none."""
    own = cluster.runs.get(pod.owner)
    # Tekton makes the pod before it stores the TaskRun's start.
    start = (own and own.started) or pod.created
    deadlines = [(run.started or start) + run.timeout for run in cluster.lineage(pod.owner) if run.timeout]
    return Allowance(start, min(deadlines)) if deadlines else None


def deadline(cluster: Cluster, pod: Pod) -> float:
    return time.deadline if (time := allowance(cluster, pod)) else math.inf


def by_deadline(cluster: Cluster, pods: list[Pod]) -> list[Pod]:
    """Where a group's tasks must take turns, this order lets them all end in time if any does."""
    if len(pods) < 2:
        return pods
    return sorted(pods, key=lambda pod: deadline(cluster, pod))


def urgency_of(cluster: Cluster, pod: Pod, reconcile: Reconcile) -> Urgency:
    reached = Urgency.NONE
    if time := allowance(cluster, pod):
        for level, share in SHARES.items():
            seconds = share * (time.deadline - time.start)
            if reconcile.lasted(Timer.TIMEOUT, True, f"{pod.uid} {time.start}", seconds=seconds, stamp=time.start):
                reached = level
    return reached


def time_left(cluster: Cluster, pods: tuple[Pod, ...], wall: float) -> str:
    """A sentence about the one of these pods that times out first. Empty where none does."""
    deadlines = ((time.deadline, pod.owner) for pod in pods if (time := allowance(cluster, pod)))
    first, owner = min(deadlines, default=(0, ""))
    if not first:
        return ""
    task_run = cluster.runs[owner]
    return f"Task {task_run.pipeline_task or task_run.name} times out in {format_duration(first - wall)}."
