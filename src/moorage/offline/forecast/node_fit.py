"""Asks the controller's check of fit which of the given nodes can run a task or a group, and words its answers.

A set of nodes is an integer whose bit `i` stands for `GivenCluster.nodes[i]`. Tasks are mostly alike, and so are
nodes: each distinct question is asked once.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from itertools import accumulate
from operator import and_, or_

from msgspec import Struct

from moorage.model.resources import SLOT, Resources
from moorage.model.selectors import ANYWHERE, HOSTNAME, NODE_NAME, NOWHERE, Selector
from moorage.model.tasks import Access, Claim, Task
from moorage.model.wording import claim_name
from moorage.offline.forecast.given_cluster import GivenCluster, Storage
from moorage.placement.pipeline.graph import members
from moorage.placement.pipeline.stages import confine
from moorage.placement.state.fit import Cause, Needs, misfit, misfits, shortage

_NO_NEEDS = Needs()


class GroupNodes(Struct, frozen=True):
    at_once: tuple[str, ...]
    """Nodes with room for the peak."""
    in_turns: dict[str, str]
    """Nodes that suit each task but not the peak, with what they lack."""
    refused: dict[str, str]
    """The other nodes, each with the reason as a phrase that follows its name."""


class Nodes:
    """The given nodes, as the tasks of one run see them. `volumes` has each of the run's claims."""

    def __init__(self, cluster: GivenCluster, volumes: Mapping[Claim, Storage]) -> None:
        self._states = cluster.nodes
        self._attachments = cluster.attachments
        self._node_pools = cluster.node_pools
        self._volumes = volumes
        self._claim_needs = {claim: _needs_of(claim, storage) for claim, storage in volumes.items()}
        self._pools = cache(cluster.pools)
        self._suited = cache(self._find_suited)
        self._roomy = cache(self._find_roomy)
        self._by_room = cache(self._find_by_room)
        self._attaching = cache(self._find_attaching)
        self._domains = cache(self._find_domains)

    def of(self, task: Task) -> int:
        """The nodes where one of the task's pods can run."""
        nodes = self._suited(_rules_of(task)) & self._roomy(task.requests, task.constraints.priority_class)
        for claim in task.claims:
            nodes &= self._suited(self._claim_needs[claim])
        return nodes & self._attaching(task.claims) if self._attachments.limits else nodes

    def pools_for(self, tasks: Sequence[Task]) -> list[str]:
        """The NodePools that may supply one node for all these tasks."""
        claims = {claim for task in tasks for claim in task.claims}
        volumes = reduce(and_, (self._claim_needs[claim].selector for claim in claims), ANYWHERE)
        return [pool.name for pool in self._node_pools if pool.may_run(tasks, volumes)]

    def for_group(self, tasks: Sequence[Task], peak: Resources) -> GroupNodes:
        remaining = (1 << len(self._states)) - 1
        refused: dict[int, str] = {}
        # Of several tasks that a node is too small for, the largest tells the most.
        for task in sorted(tasks, key=lambda task: (-task.requests["memory"], -task.requests["cpu"])):
            for i in members(remaining & ~self.of(task)):
                refused[i] = self._reason(i, task)
                remaining ^= 1 << i
        pools = self._pools(tasks[0].constraints.priority_class)
        claims = list(dict.fromkeys(claim for task in tasks for claim in task.claims))
        lacking = {self._states[i].name: self._lack(i, peak, pools[i], claims) for i in members(remaining)}
        return GroupNodes(
            tuple(name for name, lack in lacking.items() if lack is None),
            {name: lack for name, lack in lacking.items() if lack},
            {self._states[i].name: refused[i] for i in sorted(refused)},
        )

    def _lack(self, i: int, peak: Resources, pool: Resources, claims: Sequence[Claim]) -> str | None:
        if lack := shortage(peak, pool):
            return f"has {lack} of the peak"
        return (lack := self._unattachable(i, claims)) and f"{lack} at once"

    def _unattachable(self, i: int, claims: Sequence[Claim]) -> str | None:
        if self._states[i].name not in self._attachments.limits:
            return None
        volumes = [(self._volumes[claim].key, self._volumes[claim].driver) for claim in claims]
        return self._attachments.shortage(self._states[i].name, volumes)

    def _find_attaching(self, claims: tuple[Claim, ...]) -> int:
        return sum(1 << i for i in range(len(self._states)) if not self._unattachable(i, claims))

    def stranded(self, tasks: Sequence[Task], *, certain: bool) -> Claim | None:
        """A claim whose volume would have to leave its zone or node, given tasks that each have some node.

        With `certain`, only volumes that are known to stay count.
        """
        suitable = {task.name: self.of(task) for task in tasks}
        users: dict[Claim, list[str]] = {}
        for task in tasks:
            for claim in task.claims:
                volume = self._volumes[claim]
                if volume.bound_to and (volume.certain or not certain):
                    users.setdefault(claim, []).append(task.name)
        return confine(suitable, users, lambda claim: self._domains(self._volumes[claim].bound_to))

    def _reason(self, i: int, task: Task) -> str:
        """Why a node that is not among `of(task)` is not: for a rule, else for a claim, else for its room."""
        state, size = self._states[i], task.requests + SLOT
        found = misfit(state, _rules_of(task), size, self._pools(task.constraints.priority_class)[i])
        if found and found.cause is Cause.RULE:
            return found.rule if found.rule.startswith("is ") else f"{found.rule}, which rules out task {task.name}"
        for claim in task.claims:
            if causes := {each.cause for each in misfits(state, self._claim_needs[claim])}:
                return _claim_reason(claim, self._volumes[claim], causes)
        if lack := self._unattachable(i, task.claims):
            return f"{lack} that task {task.name} needs"
        assert found
        has = "has, beside its other pods," if found.cause is Cause.TAKEN else "has"
        return f"{has} {shortage(size, found.room)} that task {task.name} needs"

    def _find_suited(self, needs: Needs) -> int:
        return sum(1 << i for i, state in enumerate(self._states) if misfit(state, needs) is None)

    def _find_roomy(self, requests: Resources, priority_class: str) -> int:
        amounts = (requests + SLOT).items()
        return reduce(and_, (self._with_enough(resource, amount, priority_class) for resource, amount in amounts))

    def _with_enough(self, resource: str, amount: int, priority_class: str) -> int:
        """A node that has more fits too, so a few questions settle it for thousands of nodes."""
        size, pools = Resources({resource: amount}), self._pools(priority_class)
        order, from_rank = self._by_room(resource, priority_class)
        first = bisect_left(order, True, key=lambda i: misfit(self._states[i], _NO_NEEDS, size, pools[i]) is None)
        return from_rank[first]

    def _find_by_room(self, resource: str, priority_class: str) -> tuple[list[int], list[int]]:
        """The nodes' indexes, the one with the least room first, and for each rank the set of nodes from there on."""
        pools = self._pools(priority_class)
        order = sorted(range(len(pools)), key=lambda i: pools[i][resource])
        growing = accumulate((1 << i for i in reversed(order)), or_, initial=0)
        return order, list(growing)[::-1]

    def _find_domains(self, label: str) -> list[int]:
        """For each value of the label, the nodes that have it."""
        domains: dict[str | None, int] = {}
        for i, state in enumerate(self._states):
            assert state.node
            value = state.name if label == HOSTNAME else state.node.labels.get(label)
            domains[value] = domains.get(value, 0) | 1 << i
        return list(domains.values())


def _rules_of(task: Task) -> Needs:
    return Needs(frozenset([task.constraints]))


def _needs_of(claim: Claim, storage: Storage) -> Needs:
    if storage.user is None:
        in_use = ANYWHERE
    elif claim.access is Access.ONE_POD:
        in_use = NOWHERE
    else:
        in_use = Selector.from_labels({NODE_NAME: storage.user.node})
    return Needs(volumes=storage.reach, in_use=in_use)


def _claim_reason(claim: Claim, storage: Storage, causes: set[Cause]) -> str:
    if Cause.CLAIM_IN_USE in causes and (user := storage.user):
        if claim.access is Access.ONE_POD:
            return f"cannot mount {claim_name(claim)}, which is ReadWriteOncePod and in use by pod {user.name}"
        return f"cannot attach {claim_name(claim)}, which pod {user.name} keeps on {user.node}"
    if not storage.reach.satisfiable:
        return f"has no free volume for {claim_name(claim)}"
    return f"cannot attach {claim_name(claim)}, whose volume needs {storage.reach}"
