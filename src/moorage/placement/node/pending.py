"""What the pods that the scheduler has refused mean for one node's holds.

A rival would take room that the node's groups need, as soon as a task there ended. A bystander fits beside that room,
and so must not be kept out. A borrower is a task in no group, which may have held room because it will end. An
awaited pod may have it too, since a run may not end without it.
"""

from collections.abc import Callable, Container, Iterator, Sequence

from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.model.tasks import Mode
from moorage.placement.backoff import Attempt
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, lacks_room, misfit
from moorage.placement.state.groups import GroupState
from moorage.placement.state.ledger import Berth
from moorage.placement.state.node import NodeState
from moorage.placement.state.steering import has_assistant_on
from moorage.placement.state.urgency import by_deadline
from moorage.placement.state.view import View
from moorage.placement.state.volumes import can_run


def rivals(cluster: Cluster, node: NodeState, berths: Sequence[Berth], ceiling: float) -> list[Pod]:
    """One pod of each shape. No hold has a higher priority than `ceiling`."""
    priorities = [min(berth.priority, ceiling) for berth in berths if berth.held]
    if not (cluster.pending and priorities):
        return []
    needed = Resources.total(berth.held + berth.overhead for berth in berths)
    # Where the groups need more than the pool, they also wait for the room of other pods.
    within_reach = node.pool if needed.fits(node.pool) else node.allocatable

    def is_rival(pod: Pod) -> bool:
        # A hold does not stop a pod of higher priority, and a scout that is in the way is deleted.
        stoppable = pod.priority <= max(priorities) and pod.role is not Role.SCOUT
        return stoppable and pod.demand.fits(within_reach) and not pod.demand.fits(node.pool - needed)

    return list(_pending(cluster, node, is_rival, but=()))


def bystanders(cluster: Cluster, node: NodeState, unneeded: Resources, but: Container[str]) -> Iterator[Pod]:
    """One pod of each shape. `unneeded` is the room that is free now and that no group needs."""

    def is_bystander(pod: Pod) -> bool:
        # A scout of full size may be there to keep off this node, and its group can come without it.
        is_scout = pod.role is Role.SCOUT and bool(pod.requests["cpu"] or pod.requests["memory"])
        return lacks_room(pod) and pod.demand.fits(unneeded) and not is_scout

    return _pending(cluster, node, is_bystander, but)


def borrowers(view: View, node: NodeState, may_fit: Callable[[Pod], bool]) -> Iterator[Pod]:
    """The pending task pods that are in no group, and that could run on the node."""
    cluster = view.cluster
    for shape in cluster.pending:
        pods = cluster.pending.ids(shape).values()
        for pod in pods if shape[3] is Role.TASK else ():
            if not may_fit(pod) or misfit(node, Needs(frozenset([pod.constraints]))):
                break
            if _could_borrow(view, node, pod):
                yield pod


def borrowers_in(view: View, node: NodeState, group: GroupState) -> list[Pod]:
    """The same, of a group's own run, with the one that times out first in front."""
    pending = (pod for pod in group.turned_down if not misfit(node, Needs(frozenset([pod.constraints]))))
    return by_deadline(view.cluster, [pod for pod in pending if _could_borrow(view, node, pod)])


def _could_borrow(view: View, node: NodeState, pod: Pod) -> bool:
    if not lacks_room(pod) or pod.nominated or pod.pinned or pod.deleting:
        return False
    is_beside_assistant = not pod.steered or has_assistant_on(view.cluster, pod, node)
    return is_beside_assistant and can_run(view.cluster, pod, node) and not _may_be_grouped(view, pod)


def was_just_tried(pod: Pod, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether it was given held room, on any node a moment ago or on this one in vain."""
    return bool(reconcile.paused(Attempt.LOAN, pod.uid)) or node.name in reconcile.paused(Attempt.LENDER, pod.uid)


def is_placed_by_others(view: View, pod: Pod) -> bool:
    """Whether it is a task of a run that is not Moorage's, which none of Moorage's rules may delay."""
    run = view.cluster.runs.get(view.cluster.root_of(pod.owner))
    return pod.steered or view.mode_of(pod.namespace, run.mode if run else "") is Mode.DISABLED


def _may_be_grouped(view: View, pod: Pod) -> bool:
    root = view.cluster.root_of(pod.owner)
    groups = [berth.group for berth in view.ledger.of_run[root]] + [each.group for each in view.queue.of_run[root]]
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
