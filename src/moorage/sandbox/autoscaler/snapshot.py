"""An autoscaler's own picture of the cluster, on which it tries the scheduler's filters."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from moorage.model.constraints import REQUIRED, Constraints
from moorage.model.errors import Manifest
from moorage.model.nodes import Node
from moorage.model.resources import NOTHING, SLOT, Resources, pod_requests
from moorage.model.selectors import ANYWHERE, Selector
from moorage.placement.state.fit import refusal, untolerated
from moorage.sandbox.view import labels_of


@dataclass(eq=False)
class Passenger:
    """A pod, with what the filters need of it."""

    pod: Manifest
    reach: Selector = ANYWHERE
    """The nodes that its volumes can attach to."""

    def __post_init__(self) -> None:
        spec = self.pod["spec"]
        self.namespace: str = self.pod["metadata"]["namespace"]
        self.requests = pod_requests(spec) + SLOT
        self.constraints = Constraints.from_pod_spec(spec)
        affinity = spec.get("affinity") or {}
        self.attracts: list[Manifest] = (affinity.get("podAffinity") or {}).get(REQUIRED) or []
        self.repels: list[Manifest] = (affinity.get("podAntiAffinity") or {}).get(REQUIRED) or []


@dataclass(eq=False)
class Host:
    node: Node
    exists: bool = True
    """False for a node that is still starting, or only thought of."""
    passengers: list[Passenger] = field(default_factory=list)
    used: Resources = NOTHING

    def board(self, passenger: Passenger) -> None:
        self.passengers.append(passenger)
        self.used += passenger.requests


class Snapshot:
    def __init__(self, hosts: Iterable[Host], namespace_labels: Callable[[str], Mapping[str, str]]) -> None:
        self.hosts = list(hosts)
        self._namespace_labels = namespace_labels

    def fork(self, without: Host | None = None) -> "Snapshot":
        hosts = (Host(h.node, h.exists, list(h.passengers), h.used) for h in self.hosts if h is not without)
        return Snapshot(hosts, self._namespace_labels)

    def place(self, passenger: Passenger, among: Iterable[Host] | None = None) -> Host | None:
        """Puts the pod on the first host that passes the filters."""
        for host in self.hosts if among is None else among:
            if self.why_not(passenger, host) is None:
                host.board(passenger)
                return host
        return None

    def why_not(self, passenger: Passenger, host: Host) -> str | None:
        """The first filter that fails, in the scheduler's words."""
        node = host.node
        if untolerated(node, passenger.constraints):
            return "node(s) had untolerated taint(s)"
        if refusal(node, passenger.constraints):
            return "node(s) didn't match Pod's node affinity/selector"
        if lacking := passenger.requests - (node.allocatable - host.used):
            return f"Insufficient {min(lacking)}"
        if not passenger.reach.matches(node.labels, node.name):
            return "node(s) had volume node affinity conflict"
        if not self._is_attracted(passenger, host):
            return "node(s) didn't match pod affinity rules"
        if self._is_repelled(passenger, host):
            return "node(s) didn't match pod anti-affinity rules"
        return None

    def _is_attracted(self, passenger: Passenger, host: Host) -> bool:
        for term in passenger.attracts:
            homes = [h for h in self.hosts if any(self._selects(passenger, term, other) for other in h.passengers)]
            # The first pod of a set that attracts itself may go anywhere.
            is_first = not homes and self._selects(passenger, term, passenger)
            if not (is_first or any(_same_domain(term, host, home) for home in homes)):
                return False
        return True

    def _is_repelled(self, passenger: Passenger, host: Host) -> bool:
        return any(
            _same_domain(term, host, home) and self._selects(owner, term, target)
            for home in self.hosts
            for other in home.passengers
            for owner, target in ((passenger, other), (other, passenger))
            for term in owner.repels
        )

    def _selects(self, owner: Passenger, term: Manifest, target: Passenger) -> bool:
        named, spaces = term.get("namespaces") or (), term.get("namespaceSelector")
        if spaces is None:
            in_scope = target.namespace in (named or (owner.namespace,))
        else:
            labels = self._namespace_labels(target.namespace)
            in_scope = target.namespace in named or Selector.from_label_selector(spaces).matches(labels)
        pods = term.get("labelSelector")
        return in_scope and pods is not None and Selector.from_label_selector(pods).matches(labels_of(target.pod))


def _same_domain(term: Manifest, one: Host, other: Host) -> bool:
    domain = one.node.labels.get(term["topologyKey"])
    return domain is not None and domain == other.node.labels.get(term["topologyKey"])
