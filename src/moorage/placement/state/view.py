"""All that a decision may read: the cluster, the settings, the placed groups and the waiting ones."""

from collections.abc import Iterable, Sequence

from moorage.model.pods import Pod
from moorage.model.resources import SLOT, Resources
from moorage.model.runs import RunRecord
from moorage.model.selectors import ANYWHERE, Selector
from moorage.model.tasks import Access, Claim, Mode, Task
from moorage.placement.reconcile import Lack, Reconcile
from moorage.placement.settings import Settings
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Cause, Needs, misfit
from moorage.placement.state.groups import UNKNOWN_KIND, GroupState
from moorage.placement.state.ledger import Ledger, Placement
from moorage.placement.state.load import Load, load_of
from moorage.placement.state.node import NodeState
from moorage.placement.state.queue import Queue
from moorage.placement.state.runs import mode_of
from moorage.placement.state.search import NodeSearch
from moorage.placement.state.steering import can_follow, node_rules
from moorage.placement.state.volumes import on_node, scratch_topology, storage_space, topology
from moorage.placement.timers import SECONDS, Timer

UNSEEN_RUN_SECONDS = 10.0
"""A pod's run does exist, or the pod is about to be collected, so a longer wait for that costs nothing."""
BROKEN_WATCH_SECONDS = 60.0
"""A watch that is broken may stay so."""


class View:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.cluster, self.settings = cluster, settings
        self.ledger = Ledger(cluster)
        self.queue = Queue(cluster, self.ledger)
        self.search = NodeSearch(cluster)
        self.awaited: dict[str, str] = {}
        """The pending pods that a run may be waiting for: the namespace of each, by its UID."""
        self.reserved_for_ungrouped: tuple[Pod, str] | None = None
        """The oldest task in no group that waits for room, and the one node on which it has an expected start."""
        self.promised: dict[str, list[Pod]] = {}
        """By node, `Reconcile.promised` of its last reconcile."""
        self.unanswered_anchors: set[str] = set()
        """The groups whose anchor may exist, though it has not been seen."""
        self._loads: dict[str, Load] = {}

    def count_room(self, node: NodeState) -> Resources:
        """Brings the search up to date with the node, and returns its spare room."""
        spare, placements = self.ledger.spare(node), self.ledger.on_node[node.name]
        is_contended = any(placement.lacks is Lack.ROOM for placement in placements)
        self.search.set_room(node, spare, is_busy=bool(placements or node.pods), is_contended=is_contended)
        self._loads.pop(node.name, None)
        return spare

    def load(self, name: str) -> Load:
        """As of the last count of that node's room."""
        if name not in self._loads:
            self._loads[name] = load_of(self.cluster, self.cluster.node_state(name), self.ledger.on_node[name])
        return self._loads[name]

    def has_new_load(self, name: str) -> bool:
        """After a task there was measured. Most readings change nothing that anybody has asked about."""
        before = self._loads.pop(name, None)
        return before is not None and before != self.load(name)

    def is_placed_by_others(self, pod: Pod) -> bool:
        """Whether it is a task of a run that is not Moorage's, which none of Moorage's rules may delay."""
        run = self.cluster.runs.get(self.cluster.root_of(pod.owner))
        return pod.steered or self.mode_of(pod.namespace, run.mode if run else "") is Mode.DISABLED

    def mode_of(self, namespace: str, asked: str) -> Mode:
        return mode_of(self.cluster, self.settings, namespace, asked)

    def is_in_the_way(self, assistant: Pod, placement: Placement | None = None) -> bool:
        """Whether it has a claim that only one pod can have, or one that its group does not need now and that another
        waits for or has elsewhere."""
        for claim in filter(None, (self.cluster.claims.get((assistant.namespace, name)) for name in assistant.claims)):
            key, is_needed = (claim.namespace, claim.name), placement and claim.name in placement.claims
            is_wanted = claim.access.attaches and (self.queue.wants(key) or len(self.ledger.wanted_on(key)) > 1)
            if claim.access is Access.ONE_POD or (is_wanted and not is_needed):
                return True
        return False

    def needs(self, group: GroupState, task: Task, in_use: bool = True) -> Needs:
        """What a node must be to be chosen. With `in_use`, a claim that is mounted or promised somewhere fixes it."""
        needs, cluster = self._needs_to_stay(group, task, in_use), self.cluster
        for rules in node_rules(cluster, group) if cluster.assistants else ():
            allowed = Needs(frozenset([rules]))
            nodes = (cluster.node_state(name).node for name in self.search.suitable(allowed))
            if can_follow(task.constraints, task.requests, rules, filter(None, nodes)):
                needs &= allowed
        new = scratch_topology(cluster, group.run.namespace, task)
        # A node that an autoscaler has yet to add reports no capacity, so there it only ranks the nodes.
        if not cluster.autoscalers:
            new &= storage_space(cluster, group.run.namespace, task)
        return needs if new == ANYWHERE else needs & Needs(volumes=new)

    def needs_of(self, group: GroupState, tasks: Iterable[Task], in_use: bool = True) -> Needs:
        needs = Needs()
        for task in tasks:
            needs &= self.needs(group, task, in_use)
        return needs

    def _needs_to_stay(self, group: GroupState, task: Task, in_use: bool = True) -> Needs:
        """Without the space for new volumes, which the group's own pods may be using."""
        namespace, where = group.run.namespace, ANYWHERE
        for claim in task.claims:
            if in_use and claim.access.attaches:
                for node in self.ledger.wanted_on((namespace, claim.name), group.id):
                    where &= on_node(self.cluster, node)
        return Needs(frozenset([task.constraints]), self.reach(group, task.claims), where)

    def reach(self, group: GroupState, claims: Sequence[Claim]) -> Selector:
        """The nodes on which the group can use these claims, and finds what it has written to them."""
        selector = topology(self.cluster, group.run.namespace, claims)
        for claim in claims if group.folders else ():
            if claim.name in group.folders:
                selector &= on_node(self.cluster, group.folders[claim.name])
        return selector

    def why_not(self, group: GroupState, task: Task, node: NodeState) -> str:
        """Why the task cannot run there, as a phrase that follows the node's name. Empty where it can."""
        found = misfit(node, self._needs_to_stay(group, task), task.requests + SLOT)
        match found and found.cause:
            case Cause.TOO_SMALL:
                return f"is too small for task {task.pipeline_task}"
            case Cause.VOLUME:
                return f"cannot reach the volumes of task {task.pipeline_task}"
            case Cause.CLAIM_IN_USE:
                ties = (claim.name for claim in task.claims if claim.access.attaches)
                users = {name: self.ledger.wanted_on((group.run.namespace, name), group.id) for name in ties}
                uses = [(name, other) for name in users for other in users[name]]
                claim, other = min(uses, key=lambda use: use[1] == node.name)
                return f"cannot have claim {claim} while it is in use on {other}"
        return found.rule if found else ""

    def wait_for_cache(self, run: RunRecord, is_missing: bool, reconcile: Reconcile) -> bool:
        """Times the wait for an object of the run that the watches have not brought. Returns whether it goes on."""
        if not is_missing:
            return False
        cluster = self.cluster
        seconds = UNSEEN_RUN_SECONDS if run.kind == UNKNOWN_KIND else SECONDS[Timer.CACHE]
        if cluster.broken_watches:
            seconds = BROKEN_WATCH_SECONDS
            reconcile.requeue_after(0.5)
        return not reconcile.lasted(Timer.CACHE, True, f"{run.uid} {cluster.mended_watches}", seconds=seconds)
