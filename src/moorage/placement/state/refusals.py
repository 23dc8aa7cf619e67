"""What follows when a group is refused a node. There is one record for the two of them, with a count and a time."""

from collections import Counter
from collections.abc import Container, Iterable

from moorage.model.pods import Pod
from moorage.model.tasks import Task
from moorage.model.wording import scheduler_said
from moorage.placement.backoff import Attempt, BackOff
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import is_spent
from moorage.placement.state.fit import Needs, lacks_room_for_volumes
from moorage.placement.state.groups import GroupState, floor_of
from moorage.placement.state.neighbours import Skew
from moorage.placement.state.view import View
from moorage.placement.state.volumes import on_node

_EVERY_GROUP = ""
SCOUT_ROUND_SECONDS = 2.0


def note_refusal(group: GroupState, node: str, pod: Pod, reconcile: Reconcile) -> None:
    """The scheduler has refused the pod."""
    reconcile.back_off(Attempt.NODE, group.id, node, cause=pod.uid, message=scheduler_said(pod))
    if lacks_room_for_volumes(pod):
        reconcile.back_off(Attempt.NODE, _EVERY_GROUP, node, first_pause=120)


def note_useless_scout(group: GroupState, scout: Pod, reconcile: Reconcile) -> None:
    """The scheduler has bound it where the group cannot go, most often for room that is not held yet. That passes
    soon, and only keeps the next scout away."""
    reconcile.back_off(Attempt.NODE, group.id, scout.node, cause=scout.uid, first_pause=5)


def useless_for_scouts(group: GroupState, pressing: Container[str], reconcile: Reconcile) -> set[str]:
    """For a node in `pressing`, the pause is only long enough for the scout to try the others."""
    entries = (entry for entry in reconcile.paused(Attempt.NODE, group.id).values() if not entry.message)
    return {e.detail for e in entries if not (e.detail in pressing and reconcile.reached(e.at + SCOUT_ROUND_SECONDS))}


def was_refused_before(group: GroupState, node: str, pod: Pod, reconcile: Reconcile) -> bool:
    """Whether an earlier pod of the group was."""
    entry = reconcile.failures(Attempt.NODE, group.id).get(node)
    return bool(entry and entry.message and (entry.cause != pod.uid or entry.count > 1))


def refused_by_scheduler(group: GroupState, reconcile: Reconcile) -> dict[str, BackOff]:
    """The refusals whose pause is not over, by node."""
    return {node: entry for node, entry in reconcile.paused(Attempt.NODE, group.id).items() if entry.message}


def past_refusals(group: GroupState, reconcile: Reconcile) -> Counter[str]:
    """How often each node has been refused to this group, or has lately had no room for anyone's volume."""
    own = {node: entry.count for node, entry in reconcile.failures(Attempt.NODE, group.id).items() if entry.message}
    return Counter(own) + Counter(list(reconcile.paused(Attempt.NODE, _EVERY_GROUP)))


def ruled_out(view: View, group: GroupState, tasks: Iterable[Task], reconcile: Reconcile) -> dict[str, BackOff]:
    """The nodes that the group leaves or stays away from. With no other node left, the scheduler is left to try again.

    A group whose budget is spent sits out no pause. It only turns from the last node to one that could take it now.
    """
    refused, cluster, tasks = refused_by_scheduler(group, reconcile), view.cluster, list(tasks)
    if not refused:
        return {}
    spent = next((pod for pod in group.waiting if is_spent(cluster, pod, reconcile)), None)
    if spent:
        last = max(refused.values(), key=lambda entry: entry.at)
        refused = {last.detail: last}
    elif cluster.autoscalers:
        return refused
    needs, own = view.needs_of(group, tasks, in_use=False), (*group.pods, group.anchor)
    for claim in {claim.name for task in tasks for claim in task.claims if claim.access.attaches}:
        for node in view.ledger.wanted_on((group.run.namespace, claim), group.id, but_pods=own):
            needs &= Needs(in_use=on_node(cluster, node))
    others = (cluster.node_state(name) for name in view.search.suitable(needs) if name not in refused)
    floor = floor_of(tasks)
    if spent:
        skew = Skew(cluster, spent, None)
        roomy = (node for node in others if floor.fits(node.allocatable) and spent.demand.fits(node.free_for(group.id)))
        is_left = any(not skew.broken_on(node.name) for node in roomy)
    else:
        is_left = any(floor.fits(node.pool_for(group.model)) for node in others)
    return refused if is_left else {}
