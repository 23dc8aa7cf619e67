"""What the scheduler cannot judge of a task's rules about other pods.

It does not see the tasks that have no pod yet, so `Conflicts` keeps groups apart whose later tasks would clash. And to
a pod that is pinned, a topology spread constraint has one domain and always passes, so `Skew` judges it before the pin.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from moorage.model import names
from moorage.model.constraints import REQUIRED
from moorage.model.neighbours import Labels, Spread, Term, read_labels, repulsions, spreads
from moorage.model.nodes import Node
from moorage.model.pods import Pod, Role
from moorage.model.selectors import HOSTNAME, Requirement, Selector
from moorage.model.tasks import Task
from moorage.placement.reconcile import Lack
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import is_final, untolerated
from moorage.placement.state.groups import GroupState
from moorage.placement.state.view import View

PREFERENCE, RULE, REFUSAL = 1, 1_000, 1_000_000
"""The weights against a node that would break a preference, that would break a rule, and that may refuse the group."""


def labels_of(group: GroupState, tasks: Sequence[Task]) -> list[Labels]:
    """What each task's pods will carry. A real pod shows the labels that come from the run."""
    of_tasks = {key for task in group.layout.tasks for key, _ in task.labels}
    seen = read_labels(group.pods[-1].labels) if group.pods else {names.PIPELINE_RUN: group.run.name}
    of_run = {key: value for key, value in seen.items() if key not in of_tasks}
    return [of_run | dict(task.labels) for task in tasks]


def selects(cluster: Cluster, term: Term, namespace: str, pods: Iterable[Labels]) -> bool:
    known = cluster.namespaces.get(namespace)
    return term.covers(namespace, known.labels if known else {}) and any(map(term.pods.matches, pods))


def clashes(cluster: Cluster, pod: Pod, group: GroupState) -> bool:
    """Whether required anti-affinity, either way, would keep one of the group's tasks off that pod's node."""
    if REQUIRED not in pod.constraints.other_affinity and not any(t.constraints.other_affinity for t in group.tasks):
        return False
    own, namespace, theirs = read_labels(pod.labels), group.run.namespace, labels_of(group, group.tasks)
    against_tasks = repulsions(pod.constraints, pod.namespace, own)
    against_pod, _ = _terms(namespace, group.tasks, theirs)
    return any(term.required and selects(cluster, term, namespace, theirs) for term in against_tasks) or any(
        term.required and selects(cluster, term, pod.namespace, [own]) for term in against_pod
    )


def repels(cluster: Cluster, pod: Pod, other: Pod) -> bool:
    """Whether its required anti-affinity keeps the two pods off one node."""
    if REQUIRED not in pod.constraints.other_affinity:
        return False
    terms = repulsions(pod.constraints, pod.namespace, read_labels(pod.labels))
    return any(term.required and selects(cluster, term, other.namespace, [read_labels(other.labels)]) for term in terms)


class Conflicts:
    """How much speaks against each node for some tasks of a waiting group. Most groups have nothing to count."""

    def __init__(self, view: View, group: GroupState, tasks: Sequence[Task]) -> None:
        self._view, self._group = view, group
        self._weights: dict[str, Counter[str]] = {}
        if view.ledger.with_affinity_rules or any(task.constraints.minds_neighbours for task in tasks):
            labels = labels_of(group, tasks)
            self._count_ports({port for task in tasks for port in task.constraints.ports})
            self._count_own_rules(tasks, labels)
            self._count_others_rules(labels)

    def __bool__(self) -> bool:
        return bool(self._weights)

    def add(self, node: str, weight: int, topology_key: str = HOSTNAME) -> None:
        found = self._view.cluster.node_state(node).node
        if found and topology_key in found.labels:
            self._weights.setdefault(topology_key, Counter())[found.labels[topology_key]] += weight

    def of(self, node: str) -> int:
        found = self._view.cluster.node_state(node).node
        labels = found.labels if found else {}
        return sum(weights[labels[key]] for key, weights in self._weights.items() if key in labels)

    def no_worse_than(self, node: str) -> Selector:
        found = self._view.cluster.node_state(node).node
        assert found is not None
        requirements = []
        for key, weights in self._weights.items():
            level = weights[found.labels.get(key, "")]
            if worse := sorted(value for value, weight in weights.items() if weight > level):
                requirements.append(Requirement(key, "NotIn", tuple(worse)))
        return Selector.of(*requirements)

    def _count_ports(self, ports: set[str]) -> None:
        if not ports:
            return
        for node in self._view.cluster.nodes.values():
            if not ports.isdisjoint(node.ports):
                self.add(node.name, REFUSAL)
            elif any(not ports.isdisjoint(pod.constraints.ports) for pod in node.pods.values()):
                self.add(node.name, PREFERENCE)
        for placement in self._view.ledger.with_affinity_rules.values():
            if any(not ports.isdisjoint(task.constraints.ports) for task in placement.tasks):
                self.add(placement.node, RULE)

    def _count_own_rules(self, tasks: Sequence[Task], labels: Sequence[Labels]) -> None:
        cluster, ledger, namespace = self._view.cluster, self._view.ledger, self._group.run.namespace
        repelling, spreading = _terms(namespace, tasks, labels)
        if not (repelling or spreading):
            return
        for placement in ledger.placements.values():
            theirs = labels_of(placement.group, placement.tasks)
            for term in repelling | spreading:
                if selects(cluster, term, placement.namespace, theirs):
                    self.add(placement.node, _weight(term), term.topology_key)
        # A scout shows the scheduler the anti-affinity to pods that exist, but spread counts within a namespace.
        for pod in cluster.in_namespace[namespace] if spreading else ():
            if pod.place and (pod.role is Role.OTHER or cluster.root_of(pod.owner) not in ledger.of_run):
                for term in spreading:
                    if term.pods.matches(read_labels(pod.labels)):
                        self.add(pod.place, _weight(term), term.topology_key)

    def _count_others_rules(self, labels: Sequence[Labels]) -> None:
        for placement in self._view.ledger.with_affinity_rules.values():
            repelling, spreading = _terms(
                placement.namespace, placement.tasks, labels_of(placement.group, placement.tasks)
            )
            # A soft spread is left out, since it never keeps the other group's tasks waiting.
            for term in repelling | {term for term in spreading if term.required}:
                if selects(self._view.cluster, term, self._group.run.namespace, labels):
                    self.add(placement.node, _weight(term), term.topology_key)


def _terms(namespace: str, tasks: Sequence[Task], labels: Sequence[Labels]) -> tuple[set[Term], set[Term]]:
    """Those of anti-affinity, and those of topology spread."""
    pairs = [(task.constraints, own) for task, own in zip(tasks, labels, strict=True)]
    repelling = {term for constraints, own in pairs for term in repulsions(constraints, namespace, own)}
    return repelling, {spread.term for constraints, own in pairs for spread in spreads(constraints, namespace, own)}


def _weight(term: Term) -> int:
    return RULE if term.required else PREFERENCE


class Skew:
    """A waiting pod's hard topology spread constraints, counted over the nodes that it could go to without a pin."""

    def __init__(self, cluster: Cluster, pod: Pod, unsent: Mapping[str, str] | None, exempt: bool = False) -> None:
        """`unsent` has, by UID, the node of each pod that has been given room and does not show that yet. With None,
        only the pods that are bound count. An `exempt` pod goes before the gated ones that have no such rule."""
        self._cluster, self._pod, self._unsent, self._exempt = cluster, pod, unsent, exempt
        self._labels = read_labels(pod.labels) if pod.constraints.spread else {}
        self._hard = [each for each in spreads(pod.constraints, pod.namespace, self._labels) if each.term.required]
        self._full = [(spread.term.topology_key, self._full_domains(spread)) for spread in self._hard]

    def broken_on(self, node: str) -> str:
        """The topology key of a constraint that the pod would break there. Empty where it breaks none."""
        found = self._cluster.node_state(node).node
        labels = found.labels if found else {}
        return next((key for key, full in self._full if key not in labels or labels[key] in full), "")

    def _full_domains(self, spread: Spread) -> set[str]:
        cluster, term = self._cluster, spread.term
        nodes = (state.node for state in cluster.nodes.values() if state.node)
        domain_of = {node.name: node.labels[term.topology_key] for node in nodes if self._counts(spread, node)}
        bound, coming = Counter(dict.fromkeys(domain_of.values(), 0)), Counter[str]()
        for other in cluster.in_namespace[self._pod.namespace]:
            if other.uid == self._pod.uid or other.deleting or not term.pods.matches(read_labels(other.labels)):
                continue
            comes_later = is_final(other) or (self._exempt and other.gated and not other.constraints.spread)
            if comes_later or (self._unsent is None and not other.node):
                continue
            node = cluster.bound_for(other) or (self._unsent or {}).get(other.uid, "")
            if node in domain_of:
                (bound if other.node else coming)[domain_of[node]] += 1
            elif other.role is Role.TASK and not (node or other.gated or other.other_gates or other.refused):
                # The scheduler is about to put it somewhere.
                coming.update(bound.keys())
        # Pods that are on their way may be bound before this one or after it, so they only count against it.
        emptiest = heapq.nsmallest(2, bound, key=bound.__getitem__)
        own = term.pods.matches(self._labels)

        def skew(domain: str) -> int:
            here = bound[domain] + coming[domain]
            least = min([here, *(bound[other] for other in emptiest if other != domain)])
            return here + own - (least if len(bound) >= spread.min_domains else 0)

        return {domain for domain in bound if skew(domain) > spread.max_skew}

    def _counts(self, spread: Spread, node: Node) -> bool:
        constraints = self._pod.constraints
        if spread.within_affinity and not constraints.selector.matches(node.labels, node.name):
            return False
        if spread.within_tolerations and untolerated(node, constraints):
            return False
        return all(each.term.topology_key in node.labels for each in self._hard)


def skew_for_a_new_node(view: View, pod: Pod) -> Skew:
    """With the first pods of the groups that have just been given a node, since those are about to go."""
    placed = view.ledger.in_namespace[pod.namespace] if pod.constraints.spread else ()
    placements = (each for each in placed if each.group.last_node != each.node and each.lacks is Lack.NOTHING)
    return Skew(view.cluster, pod, {other.uid: each.node for each in placements for other in each.waiting[:1]})


def older_with_the_same_spread(view: View, group: GroupState, pod: Pod) -> dict[str, str]:
    """By UID, the node of each gated pod that the scheduler would try before this one, and that has room there."""
    return {
        other.uid: each.node
        for each in view.ledger.spread_out[pod.namespace]
        for other in each.waiting
        if other.gated and other.constraints.spread == pod.constraints.spread
        if (-other.priority, other.created, each.group.order) < (-pod.priority, pod.created, group.order)
        if other.demand.fits(view.cluster.node_state(each.node).free)
    }
