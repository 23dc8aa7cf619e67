"""What follows when the scheduler refuses a group a node that Moorage had chosen."""

from collections.abc import Iterable

from moorage.model.pods import Pod
from moorage.model.tasks import Task
from moorage.model.wording import scheduler_said
from moorage.placement.backoff import Attempt, BackOff
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.fit import Needs
from moorage.placement.state.groups import GroupState, floor_of
from moorage.placement.state.urgency import Urgency, urgency_of
from moorage.placement.state.view import View
from moorage.placement.state.volumes import on_node

_NO_MORE_VOLUMES = ("exceed max volume count", "did not have enough free storage")
_FINAL = (*_NO_MORE_VOLUMES, "didn't find available persistent volumes")


def is_final(pod: Pod) -> bool:
    """Whether its refusal cannot come from Moorage's own writes, or from a cache that lags."""
    return any(phrase in pod.refused for phrase in _FINAL)


def note_refusal(group: GroupState, node: str, pod: Pod, reconcile: Reconcile) -> None:
    if node not in reconcile.paused(Attempt.NODE_IN_A_HURRY, group.id):
        reconcile.back_off(Attempt.REFUSED_BEFORE, group.id, str(reconcile.now), node)
    for attempt in (Attempt.NODE, Attempt.NODE_IN_A_HURRY):
        reconcile.back_off(attempt, group.id, node, scheduler_said(pod))
    if any(phrase in pod.refused for phrase in _NO_MORE_VOLUMES):
        reconcile.back_off(Attempt.NEW_VOLUME, "", node)


def past_refusals(group: GroupState, reconcile: Reconcile) -> list[str]:
    """A node for each time that it has refused this group, and each that has lately had no room for another volume."""
    own = (entry.note for entry in reconcile.paused(Attempt.REFUSED_BEFORE, group.id).values())
    return [*own, *reconcile.paused(Attempt.NEW_VOLUME, "")]


def ruled_out(view: View, group: GroupState, tasks: Iterable[Task], reconcile: Reconcile) -> dict[str, BackOff]:
    """The nodes that have just refused the group. With no other node left, the scheduler is left to try again."""
    refused, cluster, tasks = reconcile.paused(Attempt.NODE, group.id), view.cluster, list(tasks)
    if not (refused or reconcile.paused(Attempt.NODE_IN_A_HURRY, group.id)):
        return {}
    hurried = any(urgency_of(cluster, pod, reconcile) >= Urgency.HURRIED for pod in group.waiting)
    if hurried:
        refused = reconcile.paused(Attempt.NODE_IN_A_HURRY, group.id)
    elif cluster.autoscalers:
        return refused
    needs, own = view.needs_of(group, tasks, in_use=False), (*group.pods, group.anchor)
    for claim in {claim.name for task in tasks for claim in task.claims if claim.access.attaches}:
        for node in view.ledger.wanted_on((group.run.namespace, claim), group.id, but_pods=own):
            needs &= Needs(in_use=on_node(cluster, node))
    others = map(cluster.node_state, view.search.suitable(needs))
    floor = floor_of(tasks)
    rooms = (node.allocatable if hurried else node.pool_for(group.model) for node in others if node.name not in refused)
    is_left = any(map(floor.fits, rooms))
    return refused if is_left else {}
