"""What a node's tasks are expected to use of its memory from now on, in Mi.

Each task is low, then high, then low again, as its last runs were. Only the peaks that meet are added up, and they
share one margin, since it is rare for two tasks to be unusually large at once.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from moorage.model.pods import Pod, Role
from moorage.model.sizes import HEADROOM, MI, NEGLIGIBLE, Size, Usage
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.footprint import is_doubtful
from moorage.placement.state.node import NodeState

OVERDUE = 1.25
"""A task is taken to have ended by this many times the longest that it has taken."""


class Curve(Struct, frozen=True):
    """Times are by the wall clock."""

    peak: int
    margin: int = 0
    before: int = 0
    after: int = 0
    rises: float = -math.inf
    falls: float = math.inf
    ends: float = math.inf

    def is_high(self, when: float) -> bool:
        return self.rises <= when < min(self.falls, self.ends)

    def at(self, when: float) -> int:
        if when >= self.ends:
            return 0
        return self.peak if self.is_high(when) else self.before if when < self.rises else self.after


def memory_of(node: NodeState) -> int:
    """What other pods' requests leave to its tasks."""
    return node.pool["memory"] // MI


def expected_peak(cluster: Cluster, pod: Pod, node: NodeState) -> tuple[int, int]:
    """With its margin. A task that has no size counts with its request, or with more where it is seen to use more."""
    size, usage = size_on(cluster, pod, node), cluster.usage.get(pod.uid)
    if size is None:
        return max(pod.demand["memory"] // MI, usage.memory if usage else 0), 0
    if usage is None:
        return size.typical, max(size.likely - size.typical, 0)
    peak = usage.peak if _has_settled(size, usage) else max(usage.peak, size.typical)
    likely = 0 if _has_settled(size, usage) else size.likely
    return peak, max(likely, peak, min(round(HEADROOM * peak), size.memory)) - peak


def size_on(cluster: Cluster, pod: Pod, node: NodeState) -> Size | None:
    size = cluster.size_of(pod)
    return size if size.typical and not is_doubtful(size.typical, node.allocatable["memory"] // MI) else None


def _has_settled(size: Size, usage: Usage) -> bool:
    """Whether it has shown this run's peak. One that is still as low as at its start may only be late."""
    return 0 < size.settles <= usage.age and usage.peak > 2 * size.base


def curve_of(cluster: Cluster, pod: Pod, node: NodeState, wall: float) -> Curve:
    """A pod that has no node yet is taken to start now."""
    peak, margin = expected_peak(cluster, pod, node)
    if (size := size_on(cluster, pod, node)) is None:
        return Curve(peak)
    start, usage = cluster.started(pod) if pod.node else wall, cluster.usage.get(pod.uid)
    rises, falls, ends = start + size.rises, start + (size.falls or math.inf), start + OVERDUE * size.longest
    now = max(size.base, usage.memory if usage else 0)
    if usage and start + usage.age > falls:
        if not _has_settled(size, usage):
            return Curve(peak, margin)
        return Curve(now)
    return Curve(peak, margin, now, size.base, rises, falls, ends if ends > wall else math.inf)


def most_with(newcomer: Curve, others: Sequence[Curve], wall: float) -> int:
    """The most that they all use at once while the newcomer runs."""
    curves = [newcomer, *others]
    times = {wall, *(curve.rises for curve in curves if wall < curve.rises < newcomer.ends)}
    return max(
        sum(curve.at(when) for curve in curves) + max((c.margin for c in curves if c.is_high(when)), default=0)
        for when in times
    )


def tasks_beside(pod: Pod, pods: Mapping[str, Pod]) -> list[Pod]:
    """A task does not wait for the memory of a lower priority, which a kubelet would evict first."""
    tasks = (other for other in pods.values() if other.role is Role.TASK and not other.ending)
    return [other for other in tasks if other.priority >= pod.priority and other.uid != pod.uid]


def lacks_memory(cluster: Cluster, pod: Pod, pods: Mapping[str, Pod], node: NodeState, wall: float) -> bool:
    """Whether the pod is expected to overfill the node beside those pods, though the requests may fit.

    A pod that is expected to use next to nothing never does, and nor does one that is all but alone.
    """
    own = curve_of(cluster, pod, node, wall)
    if own.peak + own.margin <= NEGLIGIBLE:
        return False
    others = tasks_beside(pod, pods)
    curves = [curve_of(cluster, other, node, wall) for other in others]
    requested = sum(each.demand["memory"] for each in (pod, *others)) // MI
    has_company = sum(curve.peak for curve in curves) > NEGLIGIBLE
    return has_company and most_with(own, curves, wall) > max(memory_of(node), requested)
