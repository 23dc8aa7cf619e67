"""How long a task is expected to take."""

from moorage.model.pods import Pod
from moorage.placement.state.budget import deadline, time_allowed
from moorage.placement.state.cluster import Cluster

FIRST_GUESS = 0.05
"""Of its timeout, which makes three minutes of Tekton's default hour."""


def expected_duration(cluster: Cluster, pod: Pod, ran: float = 0) -> float:
    """Learned, or else a guess. Most tasks are short and a few are very long, so one that has outrun the guess will
    run as long again. One that is past its usual time is most likely about to end, and gets as much as it is late."""
    if usual := cluster.size_of(pod).seconds:
        return max(usual, 2 * ran - usual)
    return max(first_guess(cluster, pod), 2 * ran)


def first_guess(cluster: Cluster, pod: Pod) -> float:
    return FIRST_GUESS * time_allowed(cluster, pod)


def expected_end(cluster: Cluster, pod: Pod, wall: float) -> float:
    """When its room will be free. A pod that has no node yet is taken to start now."""
    if pod.ending:
        return wall
    start = cluster.started(pod) if pod.node else wall
    # A task can outlive its timeout, while Tekton is down or this clock is ahead. It too gets as much as it is late.
    timed_out = wall + abs(deadline(cluster, pod) - wall)
    return max(wall, min(start + expected_duration(cluster, pod, wall - start), timed_out))
