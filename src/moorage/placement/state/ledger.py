"""The ledger: which group is on which node, and how much room is kept for it.

A group is assigned its node before any write is sent, so two groups never get the same room. Assignments can be read
back from the cluster, and everything else about a placed group is derived from its assignment.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, fields
from operator import attrgetter

from msgspec import Struct

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access, Mode, Task
from moorage.placement.reconcile import Lack
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.footprint import EMPTY, Footprint
from moorage.placement.state.groups import GroupState, in_turns
from moorage.placement.state.index import Index
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.quotas import anchor_demand


class Assignment(Struct, frozen=True):
    node: str
    limit: Resources | None = None
    """Set where the group was given less than its peak. Its pods carry this, for the next leader."""
    admitted: Resources = NOTHING
    """The room that the node was chosen for."""
    run_unseen: bool = False
    """Whether the group was placed after its run had been waited for in vain."""
    idle_after: str = ""
    """For a group that a new leader finds between two tasks: the UID of its last pod."""


@dataclass(frozen=True, eq=False, slots=True)
class Placement:
    """A placed group at one moment."""

    assignment: Assignment
    group: GroupState
    phase: GroupPhase
    tasks: tuple[Task, ...] = ()
    """The group's next tasks that can run here."""
    need: Resources = NOTHING
    """The room that is kept for the group, its running pods included."""
    overhead: Resources = NOTHING
    """What its anchor and its hold's pod slot take. Nothing where it goes without an anchor."""
    lacks: Lack = Lack.NOTHING
    """Why the node's last reconcile kept a pod of it waiting."""
    anchor_is_stuck: bool = False
    upcoming: Footprint = EMPTY
    """Of those of its tasks here that have not started."""
    learned: Resources = NOTHING
    """The memory that is kept for the group's learned sizes. It includes that of `need`, and no request counts it."""

    def is_like(self, other: "Placement") -> bool:
        return _fields(self) == _fields(other)

    @property
    def held(self) -> Resources:
        """The room that other pods are kept from."""
        return self.room if self.group.run.holds else NOTHING

    @property
    def room(self) -> Resources:
        return self.need | self.learned if self.learned else self.need

    @property
    def node(self) -> str:
        return self.assignment.node

    @property
    def namespace(self) -> str:
        return self.group.run.namespace

    @property
    def priority(self) -> int:
        return self.group.model.priority

    @property
    def claims(self) -> frozenset[str]:
        """Those that are attached to this node for its tasks."""
        return frozenset(claim.name for task in self.tasks for claim in task.claims if claim.access.attaches)

    @property
    def waiting(self) -> list[Pod]:
        """The group's waiting pods that can run here."""
        if not self.group.waiting:
            return []
        names = {task.name for task in self.tasks}
        return [pod for pod in self.group.waiting if self.group.task_of[pod.uid] in names]

    def unused(self, node: NodeState) -> Resources:
        """The part of its need that its pods do not take now."""
        return self.need - Resources.total(pod.demand for pod in self.group.pods if pod.uid in node.pods)


_fields = attrgetter(*(field.name for field in fields(Placement)))
_need, _room = attrgetter("need"), attrgetter("room")
_what_others_see = attrgetter("need", "overhead", "lacks", "upcoming", "learned")


class Ledger:
    def __init__(self, cluster: Cluster) -> None:
        self.placements: dict[str, Placement] = {}
        """By group."""
        self.on_node: Index[str, Placement] = Index()
        self.with_claim: Index[ClaimKey, Placement] = Index()
        self.waiting_for: Index[ClaimKey, Placement] = Index()
        """By the claims of their waiting pods."""
        self.spread_out: Index[str, Placement] = Index()
        """By namespace, those with a waiting pod that has a spread constraint."""
        self.of_run: Index[str, Placement] = Index()
        self.in_namespace: Index[str, Placement] = Index()
        self.priorities: Index[int, Placement] = Index()
        self.with_affinity_rules: dict[str, Placement] = {}
        """Those with a task that minds its neighbours, by group."""
        self._cluster = cluster
        self._kept: dict[str, Resources] = {}
        self._kept_with_sizes: dict[str, Resources] = {}

    def put(self, placement: Placement) -> None:
        old = self.placements.get(placement.group.id)
        self.placements[placement.group.id] = placement
        self._change(old, placement)

    def remove(self, placement: Placement) -> None:
        self._change(self.placements.pop(placement.group.id), None)

    def _change(self, old: Placement | None, new: Placement | None) -> None:
        """Keeps the indexes, and notes what others must look at again."""
        placement, changes = new or old, self._cluster.changes
        assert placement is not None
        id, namespace, present = placement.group.id, placement.namespace, new is not None
        self.on_node.set(placement.node, id, placement, present)
        self.of_run.set(placement.group.run.uid, id, placement, present)
        self.in_namespace.set(namespace, id, placement, present)
        self.spread_out.set(
            namespace, id, placement, present and any(p.constraints.spread for p in placement.group.waiting)
        )
        if old:
            self.priorities.drop(old.priority, id)
        self.priorities.set(placement.priority, id, placement, present)
        self.with_affinity_rules.pop(id, None)
        if new and any(task.constraints.minds_neighbours for task in new.tasks):
            self.with_affinity_rules[id] = new

        claims_before, claims = (each.claims if each else frozenset() for each in (old, new))
        for claim in sorted(claims_before | claims):
            self.with_claim.set((namespace, claim), id, placement, claim in claims)
        changes.claims.update(dict.fromkeys((namespace, claim) for claim in sorted(claims_before ^ claims)))

        for each in filter(None, (old, new)):
            for claim in {claim for pod in each.group.waiting for claim in pod.claims}:
                self.waiting_for.set((namespace, claim), id, placement, each is new)

        for totals, part in ((self._kept, _need), (self._kept_with_sizes, _room)):
            kept_before, kept_now = (part(each) if each else NOTHING for each in (old, new))
            if kept_now != kept_before:
                if kept := totals.pop(namespace, NOTHING) - kept_before + kept_now:
                    totals[namespace] = kept
                changes.kept[namespace] = None
        before, after = (each and _what_others_see(each) for each in (old, new))
        if before != after:
            changes.rooms[placement.node] = None

    def in_turn(self, node: str) -> list[Placement]:
        """The node's groups, in the order in which their pods get room."""
        placements = self.on_node.ids(node)
        return [placements[group.id] for group in in_turns(placement.group for placement in placements.values())]

    def in_queue_order(self, waiting: Iterable[GroupState]) -> list[GroupState]:
        """Groups that have no node, in the order in which they get one."""
        return in_turns(waiting, lambda namespace: len(self.in_namespace.ids(namespace)))

    def kept_for_others(self, group: GroupState) -> Resources:
        """The room that is kept for the other groups of its namespace."""
        own = self.placements.get(group.id)
        return self._kept.get(group.run.namespace, NOTHING) - (own.need if own else NOTHING)

    def kept_for_others_with_sizes(self, group: GroupState) -> Resources:
        own = self.placements.get(group.id)
        return self._kept_with_sizes.get(group.run.namespace, NOTHING) - (own.room if own else NOTHING)

    def wanted_on(self, claim: ClaimKey, but_group: str = "", but_pods: Container[Pod | None] = ()) -> dict[str, str]:
        """The nodes on which a claim is in use or about to be, each with one who uses it there."""
        others = (each for each in self.with_claim[claim] if each.group.id != but_group)
        if claim in self._cluster.claims and self._cluster.claims[claim].access is Access.ONE_POD:
            # No anchor can mount it, so it is free until a task asks for it.
            others = (each for each in others if each.group.id in self.waiting_for.ids(claim))
        nodes = {each.node: f"run {each.group.run.name}" for each in others}
        for pod in self._cluster.claim_holders[claim]:
            if (node := self._cluster.bound_for(pod)) and pod not in but_pods:
                nodes.setdefault(node, f"pod {pod.name}")
        return nodes

    def overhead(self, namespace: str) -> Resources:
        """What a group takes beside its tasks: its anchor, and a slot for a hold."""
        return anchor_demand(self._cluster, namespace) + SLOT

    def committed(
        self, node: NodeState, ignore: Container[Placement] = (), but_scouts_of: Container[str] = ()
    ) -> Resources:
        """What Tekton's and Moorage's pods take on a node, with what is kept for its groups, but for `ignore`."""
        placements = self.on_node.ids(node.name)
        parts = [
            pod.demand
            for pod in node.pods.values()
            if pod.role is Role.TASK or (pod.group not in placements and pod.group not in but_scouts_of)
        ]
        for placement in placements.values():
            parts.append(placement.overhead)
            if placement not in ignore:
                parts.append(placement.unused(node))
        return Resources.total(parts)

    def spare(self, node: NodeState) -> Resources:
        """The room that nothing takes or needs."""
        return node.pool - self.committed(node) if node.pods or node.name in self.on_node else node.pool

    def spare_for(self, pod: Pod, node: NodeState, but_scouts_of: Container[str]) -> Resources:
        """The same, with the room of the groups that the pod outranks, and of the pods that it could preempt."""
        outranked = [placement for placement in self.on_node[node.name] if placement.priority < pod.priority]
        tasks = (other for other in node.pods.values() if other.role is Role.TASK and pod.preempts)
        victims = Resources.total(other.demand for other in tasks if other.priority < pod.priority)
        return node.pool_for(pod) - (self.committed(node, outranked, but_scouts_of) - victims)

    def runs_on(self, node: str) -> int:
        """How many groups it has, with those that Tekton's assistant has placed."""
        return len(self.on_node.ids(node)) + len(self._cluster.node_state(node).assistants)

    def isolation_bars(self, group: GroupState, node: str) -> bool:
        """An assistant stands for a run that is not Moorage's. Tekton isolates only within a namespace."""
        if not group.isolated:
            return False
        cluster = self._cluster
        theirs = cluster.node_state(node).assistants.values() if cluster.assistant_mode is Mode.ISOLATE else ()
        runs = [cluster.run_of_assistant(pod) for pod in theirs if pod.namespace == group.run.namespace]
        runs += (placement.group.run.uid for placement in self.on_node[node] if placement.group.isolated)
        return any(uid != group.run.uid for uid in runs)

    def read_back(self, group: GroupState, with_holds: bool) -> Assignment | None:
        """The assignment that the cluster shows for the group, if any."""
        bound = [pod for pod in group.pods if pod.node]
        for pod in reversed(bound or group.pods):
            if node := self._cluster.bound_for(pod):
                return Assignment(node, group.limit_on(node))
        if not group.tasks:
            return None
        anchor, idle_after = group.anchor, "" if group.pods else group.model.uid
        if anchor and anchor.live and anchor.node and not anchor.deleting:
            return Assignment(anchor.node, group.limit_on(anchor.node), idle_after=idle_after)
        # Between two tasks, a group that goes without an anchor shows only in the room that is held where it last ran.
        if with_holds and self._cluster.node_state(group.last_node).holds:
            return Assignment(group.last_node, group.limit_on(group.last_node), idle_after=idle_after)
        return None
