"""What is expected of a node's memory and CPU, from its tasks and from the later tasks of its groups.

It guides the choice of a node. When each task may start there is for `state.memory`, which knows the times.
"""

from collections.abc import Iterable

from msgspec import Struct

from moorage.model.pods import Pod, Role
from moorage.model.sizes import GUESS
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.footprint import GUESSED_CPU, Footprint
from moorage.placement.state.ledger import Placement
from moorage.placement.state.memory import expected_peak, memory_of, size_on
from moorage.placement.state.node import NodeState


class Load(Struct, frozen=True):
    """The fields are those of a footprint."""

    usual: int = 0
    margin: int = 0
    ranked: int = 0
    cpu: int = 0

    def __add__(self, other: "Load | Footprint") -> "Load":
        margin = max(self.margin, other.margin)
        return Load(self.usual + other.usual, margin, self.ranked + other.ranked, self.cpu + other.cpu)

    def __or__(self, other: Footprint) -> "Load":
        """For tasks that come after these."""
        margin = max(self.margin, other.margin)
        return Load(max(self.usual, other.usual), margin, max(self.ranked, other.ranked), max(self.cpu, other.cpu))

    def fits(self, node: NodeState) -> bool:
        return self.usual + self.margin <= memory_of(node)

    def share_of(self, node: NodeState) -> float:
        return (self.ranked + self.margin) / (memory_of(node) or 1) + self.cpu / (node.pool["cpu"] or 1)


def load_of(cluster: Cluster, node: NodeState, placements: Iterable[Placement]) -> Load:
    running = {pod.uid: pod for pod in node.pods.values() if pod.role is Role.TASK and pod.node and not pod.ending}
    # Each of Tekton's own assistants stands for a run of which nothing is known.
    load = Load(ranked=GUESS * len(node.assistants), cpu=GUESSED_CPU * len(node.assistants))
    for placement in placements:
        own = (running.pop(pod.uid) for pod in placement.group.pods if pod.uid in running)
        load += sum((_of_pod(cluster, pod, node) for pod in own), Load()) | placement.upcoming
    return sum((_of_pod(cluster, pod, node) for pod in running.values()), load)


def _of_pod(cluster: Cluster, pod: Pod, node: NodeState) -> Load:
    (peak, margin), size = expected_peak(cluster, pod, node), size_on(cluster, pod, node)
    cpu = cluster.size_of(pod).cpu or pod.demand["cpu"] or GUESSED_CPU
    if size is None:
        return Load(peak, 0, max(peak, GUESS), cpu)
    usual = size.average(peak)
    return Load(usual, peak + margin - usual, usual, cpu)
