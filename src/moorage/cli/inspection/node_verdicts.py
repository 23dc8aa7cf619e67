"""Why a node does or does not take a pod now."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct, field

from moorage.cli.inspection.snapshot import Snapshot
from moorage.model.constraints import Constraints
from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.model.selectors import NODE_NAME, Selector
from moorage.model.tasks import Claim
from moorage.placement.state.fit import Cause, Misfit, Needs, misfit, misfits, shortage
from moorage.placement.state.node import NodeState
from moorage.placement.state.volumes import topology


class Reason(StrEnum):
    """What keeps a pod off a node, the most lasting first."""

    TOO_SMALL = "TooSmall"
    UNSUITED = "Unsuited"
    VOLUME = "VolumeOutOfReach"
    CLAIM = "ClaimElsewhere"
    TAKEN = "TakenByOtherPods"
    BUSY = "TakenByTasks"
    NONE = "Fits"


class Verdict(Struct, frozen=True):
    node: str
    reason: Reason = field(name="bar")
    why: str
    """A phrase that follows the node's name."""


class Want(Struct, frozen=True):
    """What one pod, or a group of tasks, asks of a node."""

    namespace: str
    size: Resources
    constraints: frozenset[Constraints]
    claims: tuple[str, ...] = ()
    ties: tuple[str, ...] = ()
    """The claims that must not be in use on another node."""
    pod: str = ""
    """The UID of the pod that asks, whose own nomination is not in its way."""

    @classmethod
    def of(cls, snapshot: Snapshot, pod: Pod) -> "Want":
        ties = tuple(snapshot.ties(pod))
        return cls(pod.namespace, pod.demand, frozenset([pod.constraints]), pod.claims, ties, pod.uid)


def verdicts(snapshot: Snapshot, want: Want) -> list[Verdict]:
    states = sorted(snapshot.cluster.nodes.items()) if snapshot.sees_nodes else []
    return [verdict(snapshot, want, state) for _, state in states if state.node]


def verdict(snapshot: Snapshot, want: Want, state: NodeState) -> Verdict:
    found: dict[Cause, Misfit] = {}
    for each in misfits(state, Needs(want.constraints), want.size, state.pool):
        found.setdefault(each.cause, each)
    # Size goes first, so that nobody is told to uncordon or label a node that would still be too small.
    if Cause.TOO_SMALL in found:
        return Verdict(state.name, Reason.TOO_SMALL, _too_small(want.size, state.allocatable))
    if broken := found.get(Cause.GONE) or found.get(Cause.RULE):
        return Verdict(state.name, Reason.UNSUITED, broken.rule)
    if about_claim := _claim_verdict(snapshot, want, state):
        return about_claim
    if taken := found.get(Cause.TAKEN):
        why = f"has only {shortage(want.size, taken.room)} left beside its other pods"
        return Verdict(state.name, Reason.TAKEN, why)
    return _verdict_for_now(want, state)


def _too_small(size: Resources, allocatable: Resources) -> str:
    if absent := sorted(name for name in size if not allocatable[name]):
        return f"has no {' and no '.join(absent)}"
    return f"is too small: it has {shortage(size, allocatable)}"


def _claim_verdict(snapshot: Snapshot, want: Want, state: NodeState) -> Verdict | None:
    """Asks about one claim at a time, so that the answer can name it."""
    for name in want.claims:
        reach = topology(snapshot.cluster, want.namespace, [Claim(name)])
        if misfit(state, Needs(volumes=reach)):
            return Verdict(state.name, Reason.VOLUME, f"cannot reach the volume of claim {name}, which needs {reach}")
    for name in want.ties:
        for node, user in sorted(snapshot.ledger.wanted_on((want.namespace, name)).items()):
            if misfit(state, Needs(in_use=Selector.from_labels({NODE_NAME: node}))):
                return Verdict(state.name, Reason.CLAIM, f"cannot have claim {name} while {user} has it on node {node}")
    return None


def used_on(room: NodeState) -> Resources:
    return room.others() + Resources.total(pod.demand for pod in room.pods.values())


def _verdict_for_now(want: Want, state: NodeState) -> Verdict:
    """Of a node that the tasks fit: whether other tasks or holds have its room at this moment."""
    own = state.pods.get(want.pod)
    used = used_on(state) - own.demand if own else used_on(state)
    unused = state.allocatable - used
    if short := shortage(want.size, unused):
        return Verdict(state.name, Reason.BUSY, f"has only {short} free until tasks there end")
    if own is None and (short := shortage(want.size, unused - state.held)):
        return Verdict(state.name, Reason.BUSY, f"has only {short} free beside room that is held for runs")
    return Verdict(state.name, Reason.NONE, "has the room")


def having(found: Iterable[Verdict], *reasons: Reason) -> list[str]:
    return [each.node for each in found if each.reason in reasons]
