"""What the pods that the scheduler has refused mean for one node's holds.

A rival would take room that the node's groups need, as soon as a task there ended. Another pod may fit beside that
room, and must then not be kept out. A borrower is a task in no group, which may have held room because it will end. An
awaited pod may have it too, since a run may not end without it.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.placement.backoff import Attempt
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, lacks_room, misfit
from moorage.placement.state.ledger import Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.steering import has_assistant_on
from moorage.placement.state.view import View
from moorage.placement.state.volumes import can_run

BORROWERS_AT_ONCE = 16
LOAN_SECONDS = 0.5
"""By then a pod shows the nomination that another node has given it."""


def rivals(cluster: Cluster, node: NodeState, placements: Sequence[Placement], ceiling: float) -> list[Pod]:
    """One pod of each shape. No hold has a higher priority than `ceiling`."""
    priorities = [min(placement.priority, ceiling) for placement in placements if placement.held]
    if not (cluster.pending and priorities):
        return []
    needed = Resources.total(placement.held + placement.overhead for placement in placements)
    # Where the groups need more than the pool, they also wait for the room of other pods.
    within_reach = node.pool if needed.fits(node.pool) else node.allocatable

    def is_rival(pod: Pod) -> bool:
        # A hold does not stop a pod of higher priority, and a scout that is in the way is deleted.
        stoppable = pod.priority <= max(priorities) and pod.role is not Role.SCOUT
        return stoppable and pod.demand.fits(within_reach) and not pod.demand.fits(node.pool - needed)

    return list(_pending(cluster, node, is_rival, but=()))


def others_that_fit(cluster: Cluster, node: NodeState, unneeded: Resources, but: Container[str]) -> Iterator[Pod]:
    """One pod of each shape. `unneeded` is the room that is free now and that no group needs."""

    def fits_beside(pod: Pod) -> bool:
        # A scout of full size may be there to keep off this node, and its group can come without it.
        is_scout = pod.role is Role.SCOUT and bool(pod.requests["cpu"] or pod.requests["memory"])
        return lacks_room(pod) and pod.demand.fits(unneeded) and not is_scout

    return _pending(cluster, node, fits_beside, but)


def borrowers(view: View, node: NodeState, room: Resources, reconcile: Reconcile) -> Iterator[Pod]:
    """Pending task pods that are in no group, and that could run in that room on the node.

    The oldest few of each shape are enough, of Moorage's runs and of others, since one waiting pod stands for the rest.
    """
    cluster = view.cluster
    for shape in cluster.pending:
        size, constraints, _, role = shape
        if role is not Role.TASK or not size.fits(room) or misfit(node, Needs(frozenset([constraints]))):
            continue
        found = Counter[bool]()
        for pod in cluster.pending.ids(shape).values():
            is_theirs = view.is_placed_by_others(pod)
            if found[is_theirs] < BORROWERS_AT_ONCE and could_borrow(view, node, pod, reconcile):
                found[is_theirs] += 1
                yield pod


def could_borrow(view: View, node: NodeState, pod: Pod, reconcile: Reconcile) -> bool:
    if not lacks_room(pod) or pod.nominated or pod.pinned or pod.deleting or node.has_a_port_of(pod):
        return False
    if pod.steered and not has_assistant_on(view.cluster, pod, node):
        return False
    if not can_run(view.cluster, pod, node) or _may_be_grouped(view, pod):
        return False
    return not was_just_tried(view.cluster, pod, node, reconcile)


def note_loan(cluster: Cluster, pod: Pod, node: NodeState, reconcile: Reconcile) -> None:
    """The scheduler may refuse the pod for another reason than room, so it is not given room again at once."""
    circumstances = _circumstances(cluster, pod, node)
    reconcile.back_off(Attempt.LOAN, pod.uid, node.name, cause=f"version {pod.version}", message=circumstances)


def _circumstances(cluster: Cluster, pod: Pod, node: NodeState) -> str:
    """It changes when such a reason may have ended: a pod has left the node, or a volume has been made."""
    claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims)
    return " ".join([node.last_to_leave, *(claim.volume for claim in claims if claim)])


def was_just_tried(cluster: Cluster, pod: Pod, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether it was given held room on another node a moment ago, or on this one in vain.

    The first try can fail only because the scheduler came before the holds had shrunk, so it does not count. Nor
    does one in other circumstances.
    """
    loans = reconcile.failures(Attempt.LOAN, pod.uid)
    here = loans.pop(node.name, None)
    if (
        here
        and here.count > 1
        and here.message == _circumstances(cluster, pod, node)
        and not reconcile.reached(here.until)
    ):
        return True
    return not all(reconcile.reached(loan.at + LOAN_SECONDS) for loan in loans.values())


def _may_be_grouped(view: View, pod: Pod) -> bool:
    root = view.cluster.root_of(pod.owner)
    groups = [each.group for each in view.ledger.of_run[root]] + [each.group for each in view.queue.of_run[root]]
    return root in view.cluster.changes.runs or any(pod in group.pods for group in groups)


def awaited(view: View, node: NodeState) -> Iterator[Pod]:
    """The pods that a run may be waiting for, and that could run on the node."""
    for uid, namespace in view.awaited.items():
        pod = view.cluster.in_namespace.ids(namespace).get(uid)
        if pod and not pod.node and pod.nominated in ("", node.name) and can_run(view.cluster, pod, node):
            yield pod


def _pending(cluster: Cluster, node: NodeState, wanted: Callable[[Pod], bool], but: Container[str]) -> Iterator[Pod]:
    for shape in cluster.pending:
        pod = next((pod for pod in cluster.pending.ids(shape).values() if pod.uid not in but), None)
        if pod and wanted(pod) and misfit(node, Needs(frozenset([pod.constraints]))) is None:
            yield pod
