"""Finds nodes for a group without looking at every node."""

from collections.abc import Iterator
from itertools import islice

from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.model.selectors import HOSTNAME, Selector
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, misfit
from moorage.placement.state.node import NodeState

FEW = 64
"""Up to this many nodes are simply compared."""
REMEMBERED = 128
Bucket = tuple[int, int]


class NodeSearch:
    """Keeps the nodes that suit each recent `Needs`, and all nodes in buckets by their spare memory and CPU."""

    def __init__(self, cluster: Cluster) -> None:
        self.spare: dict[str, Resources] = {}
        self._cluster = cluster
        self._suitable: dict[Needs, dict[str, None]] = {}
        self._buckets: dict[Bucket, dict[str, None]] = {}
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

    def set_spare(self, node: NodeState, spare: Resources) -> None:
        name = node.name
        if (old := self.spare.pop(name, None)) is not None:
            bucket = _bucket(old)
            del self._buckets[bucket][name]
            if not self._buckets[bucket]:
                del self._buckets[bucket]
        pool = self._pools.pop(name, None)
        if node.node:
            self.spare[name], self._pools[name] = spare, node.pool
            self._buckets.setdefault(_bucket(spare), {})[name] = None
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
        suitable = self.suitable(needs)

        def fitting(names: Iterator[str]) -> Iterator[str]:
            return (n for n in names if n in suitable and n in self.spare and size.fits(self.spare[n]))

        if len(suitable) <= FEW:
            yield from fitting(iter(suitable))
            return
        memory, cpu = _bucket(size)
        buckets = sorted((b for b in self._buckets if b[0] >= memory and b[1] >= cpu), key=sum, reverse=roomiest_first)
        # A bucket can be full of nodes that fall just short, so each gets a brief look before any gets a long one.
        # The node that changed last comes last in its bucket, and is the one to go on packing.
        rests = [(iter if roomiest_first else reversed)(self._buckets[bucket]) for bucket in buckets]
        for rest in rests:
            yield from fitting(islice(rest, FEW))
        for rest in rests:
            yield from fitting(rest)


def suits(node: NodeState, needs: Needs) -> bool:
    """A pod is pinned by its node's hostname label, so a node without one is never chosen."""
    return bool(node.hostname) and misfit(node, needs) is None


def _bucket(room: Resources) -> Bucket:
    """Powers of two of mebibytes and of tenths of a core."""
    return (room["memory"] // (1000 << 20)).bit_length(), (room["cpu"] // 100).bit_length()


def _named_hosts(selector: Selector) -> list[str] | None:
    """The only hostnames that can match, where every term names some."""
    hosts: list[str] = []
    for term in selector.terms:
        named = next((r.values for r in term if r.key == HOSTNAME and r.operator == "In"), None)
        if named is None:
            return None
        hosts += named
    return hosts
