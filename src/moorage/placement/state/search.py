"""Finds nodes for a group without looking at every node."""

from collections.abc import Iterator
from itertools import chain, islice

from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.model.selectors import HOSTNAME, Selector
from moorage.placement.state.buckets import FEW, Buckets
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, misfit
from moorage.placement.state.node import NodeState

REMEMBERED = 128


class NodeSearch:
    """Keeps the nodes that suit each recent `Needs`, and all nodes by their spare room and by their free room."""

    def __init__(self, cluster: Cluster) -> None:
        self._spare, self._free, self._contended = Buckets(), Buckets(), Buckets()
        self.spare = self._spare.rooms
        self._cluster = cluster
        self._suitable: dict[Needs, dict[str, None]] = {}
        self._never: set[tuple[Needs, Resources, int, bool]] = set()
        self._pools: dict[str, Resources] = {}

    def node_changed(self, name: str) -> None:
        state = self._cluster.node_state(name)
        self._never.clear()
        for needs, names in self._suitable.items():
            if suits(state, needs):
                names[name] = None
            else:
                names.pop(name, None)

    def set_room(self, node: NodeState, spare: Resources, *, is_busy: bool, is_contended: bool) -> None:
        """A node is contended while a task there waits for room."""
        name = node.name
        free = node.free if node.node and is_busy else None
        self._spare.set(name, spare if node.node else None)
        self._free.set(name, None if is_contended else free)
        self._contended.set(name, free if is_contended else None)
        pool = self._pools.pop(name, None)
        if node.node:
            self._pools[name] = node.pool
            if self._never and pool is not node.pool:
                self._never = {key for key in self._never if not self._may_now_fit(node, key[0], key[1])}

    def _may_now_fit(self, node: NodeState, needs: Needs, size: Resources) -> bool:
        return size.fits(node.allocatable) and suits(node, needs)

    def suitable(self, needs: Needs) -> dict[str, None]:
        if (named := _named_hosts(needs.volumes & needs.in_use)) is not None:
            nodes = (self._cluster.node_state(self._cluster.by_hostname.get(host, "")) for host in named)
            return {node.name: None for node in nodes if suits(node, needs)}
        names = self._suitable.pop(needs, None)
        if names is None:
            names = {name: None for name, state in self._cluster.nodes.items() if suits(state, needs)}
            if len(self._suitable) >= REMEMBERED:
                del self._suitable[next(iter(self._suitable))]
        self._suitable[needs] = names
        return names

    def could_ever_fit(self, needs: Needs, size: Resources, pod: Pod) -> bool:
        """Whether a node would have the room once its tasks had ended, with what `pod` could preempt."""
        key = (needs, size, pod.priority, pod.preempts)
        if key in self._never:
            return False
        nodes = map(self._cluster.node_state, self.suitable(needs))
        if any(size.fits(node.pool_for(pod)) for node in nodes):
            return True
        if len(self._never) >= REMEMBERED:
            self._never.clear()
        self._never.add(key)
        return False

    def with_spare(self, needs: Needs, size: Resources, roomiest_first: bool) -> Iterator[str]:
        """Suitable nodes on which `size` is spare, in a large cluster roughly in the order asked for."""
        return self._spare.fitting(self.suitable(needs), size, roomiest_first)

    def with_free(self, needs: Needs, size: Resources) -> Iterator[str]:
        """Suitable nodes that have tasks or groups, and on which no pod takes `size` now.

        A group can seldom pass a task that waits, so only a sample of the contended nodes comes, and last.
        """
        suitable = self.suitable(needs)
        contended = self._contended.fitting(suitable, size, roomiest_first=True)
        return chain(self._free.fitting(suitable, size, roomiest_first=True), islice(contended, FEW))


def suits(node: NodeState, needs: Needs) -> bool:
    """A pod is pinned by its node's hostname label, so a node without one is never chosen."""
    return bool(node.hostname) and misfit(node, needs) is None


def _named_hosts(selector: Selector) -> list[str] | None:
    """The only hostnames that can match, where every term names some."""
    hosts: list[str] = []
    for term in selector.terms:
        named = next((r.values for r in term if r.key == HOSTNAME and r.operator == "In"), None)
        if named is None:
            return None
        hosts += named
    return hosts
