"""The one check of whether tasks fit a node. The controller, `plan` and `explain` all ask it, and word the answer."""

from collections.abc import Iterator
from enum import Enum, auto

from msgspec import Struct

from moorage.model.constraints import Constraints, Taint
from moorage.model.nodes import CORDON, Node
from moorage.model.pods import Pod
from moorage.model.quantity import readable_pair
from moorage.model.resources import NOTHING, PODS, Resources
from moorage.model.selectors import ANYWHERE, Selector
from moorage.placement.state.node import NodeState


class Needs(Struct, frozen=True, cache_hash=True):
    """What a node must be for some tasks to run there, apart from its size."""

    constraints: frozenset[Constraints] = frozenset()
    volumes: Selector = ANYWHERE
    """Where their volumes can attach."""
    in_use: Selector = ANYWHERE
    """Where their ReadWriteOnce claims are in use now."""

    def __and__(self, other: "Needs") -> "Needs":
        return Needs(self.constraints | other.constraints, self.volumes & other.volumes, self.in_use & other.in_use)

    @property
    def selector(self) -> Selector:
        selector = self.volumes & self.in_use
        for constraints in self.constraints:
            selector &= constraints.selector
        return selector


class Cause(Enum):
    GONE = auto()
    RULE = auto()
    """A selector, a taint, a cordon or the node's readiness."""
    TOO_SMALL = auto()
    VOLUME = auto()
    CLAIM_IN_USE = auto()
    TAKEN = auto()
    """By pods that are not Tekton's, which may never end."""


class Misfit(Struct, frozen=True):
    cause: Cause
    rule: str = ""
    """Which rule the node breaks, as a phrase that follows its name."""
    room: Resources = NOTHING
    """What the node has, where that is too little."""


def misfits(
    state: NodeState, needs: Needs, size: Resources = NOTHING, pool: Resources | None = None
) -> Iterator[Misfit]:
    """Each reason why such tasks could not run on the node, even once all other tasks there had ended.

    `pool` is what other pods leave them, from `NodeState.pool_for`. Without it, other pods are not counted.
    """
    node = state.node
    if node is None:
        yield Misfit(Cause.GONE, "is gone")
        return
    for rule in sorted(filter(None, (refusal(node, constraints) for constraints in needs.constraints))):
        yield Misfit(Cause.RULE, rule)
    if not size.fits(node.allocatable):
        yield Misfit(Cause.TOO_SMALL, room=node.allocatable)
    if not needs.volumes.matches(node.labels, node.name):
        yield Misfit(Cause.VOLUME)
    if not needs.in_use.matches(node.labels, node.name):
        yield Misfit(Cause.CLAIM_IN_USE)
    if pool is not None and not size.fits(pool):
        yield Misfit(Cause.TAKEN, room=pool)


def misfit(state: NodeState, needs: Needs, size: Resources = NOTHING, pool: Resources | None = None) -> Misfit | None:
    """The first of `misfits`, or None where the tasks fit."""
    return next(misfits(state, needs, size, pool), None)


def refusal(node: Node, constraints: Constraints) -> str | None:
    """Why no pod with these constraints can be scheduled there, as a phrase that follows the node's name."""
    if not constraints.selector.matches(node.labels, node.name):
        return f"does not match {constraints.selector}"
    if node.cordoned and not constraints.tolerates(CORDON):
        return "is cordoned"
    if not node.ready:
        return "is not ready"
    if taint := untolerated(node, constraints):
        return f"has the taint {taint}"
    return None


def untolerated(node: Node, constraints: Constraints) -> Taint | None:
    return next((t for t in node.taints if t.effect != "PreferNoSchedule" and not constraints.tolerates(t)), None)


def lacks_room(pod: Pod) -> bool:
    """Whether the scheduler refused it for want of room on some node, which is all that a hold can cause."""
    return "Insufficient" in pod.refused or "Too many pods" in pod.refused


def lacks_room_for_volumes(pod: Pod) -> bool:
    return "exceed max volume count" in pod.refused or "did not have enough free storage" in pod.refused


def is_final(pod: Pod) -> bool:
    """Whether its refusal cannot come from Moorage's own writes, or from a cache that lags."""
    return lacks_room_for_volumes(pod) or "didn't find available persistent volumes" in pod.refused


def is_kept_out(pod: Pod, node: NodeState, free: Resources, promised: Resources = NOTHING) -> bool:
    """Whether it would fit but for the holds, and for the room that is `promised` to gated tasks."""
    return pod.demand.fits(node.pool & (free + promised)) and not pod.demand.fits(free - node.held_against(pod))


def shortage(wanted: Resources, room: Resources) -> str | None:
    """What `room` lacks, such as `16Gi of the 20Gi of memory`."""
    lacking = []
    for name, amount in sorted(wanted.items()):
        if amount > room[name]:
            has, needs = readable_pair(room[name], amount, name)
            lacking.append(f"{has} of the {needs} " + ("pod slots" if name == PODS else f"of {name}"))
    return " and ".join(lacking) or None
