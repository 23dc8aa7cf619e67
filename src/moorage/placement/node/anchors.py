"""The anchor: a tiny pod that has the scheduler check a node, and keeps the group's volumes and its node there."""

from collections.abc import Iterator, Sequence

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.tasks import Access
from moorage.placement.backoff import Attempt
from moorage.placement.node.holds import slots_are_short
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import UNKNOWN_KIND, floor_of
from moorage.placement.state.ledger import Berth
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import Has
from moorage.placement.state.quotas import anchor_crowds_quota, anchor_size
from moorage.placement.state.view import View
from moorage.placement.state.volumes import unusable
from moorage.placement.timers import Timer
from moorage.placement.writes import DeleteAnchor, DeletePod, MakeAnchor, Write


def anchor_overhead(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> Resources:
    """The room to count for the group's anchor. Nothing where it has none and may have none for now."""
    group, overhead = berth.group, view.ledger.overhead(berth.namespace)
    if not node.hostname or group.run.kind == UNKNOWN_KIND or group.run.deleting:
        return NOTHING
    if group.anchor:
        return overhead
    fits = (floor_of(berth.tasks) + overhead).fits(node.pool_for(group.model))
    # It takes no room that a pod is using, and unlike a task it preempts none.
    scouts = Resources.total(pod.demand for pod in node.pods.values() if pod.role is Role.SCOUT)
    if (
        not (fits and overhead.fits(node.free + scouts))
        or reconcile.paused(Attempt.ANCHOR, group.id)
        or _crowds_quota(view, berth)
    ):
        return NOTHING
    return overhead


def anchor_is_in_doubt(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether the anchor has for a while been refused or gated, been slow to go, or taken quota that a task lacks."""
    anchor = berth.group.anchor
    if anchor is None:
        return False
    # While a pod preempts others, the node is overfull and the refusal will pass.
    refused = anchor.refused and node.taken.fits(node.pool)
    # Kueue gates every pod in the namespaces that it manages.
    is_held_up = refused or anchor.other_gates or anchor.deleting
    takes_quota = berth.namespace in view.cluster.over_quota and _crowds_quota(view, berth)
    return reconcile.lasted(Timer.ANCHOR_IN_DOUBT, is_held_up or takes_quota, anchor.uid)


def anchor_is_accepted(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether the scheduler has accepted the node, or there is no anchor to ask it with."""
    group, anchor = berth.group, berth.group.anchor
    if group.has_been_on(node) or not berth.overhead:
        return True
    if anchor is None:
        return False
    if anchor.deleting:
        return anchor_is_in_doubt(view, berth, node, reconcile)
    if anchor.node or anchor.refused or anchor.pinned != node.hostname:
        return anchor.node == node.name
    # The scheduler looks for a new volume's binding only once a second, so that binding itself counts.
    claims = [view.cluster.claims.get((berth.namespace, name)) for name in anchor.claims]
    made_for_it = any(claim and claim.owner and claim.selected_node == node.name for claim in claims)
    return made_for_it and not group.last_node and all(claim and claim.volume for claim in claims)


def anchor_to_make(view: View, berth: Berth, node: NodeState) -> MakeAnchor | None:
    cluster, group, namespace = view.cluster, berth.group, berth.namespace
    if group.anchor or not (berth.phase.has(Has.ANCHOR) and berth.overhead and berth.tasks):
        return None
    # A ReadWriteOncePod claim would lock the tasks out, and an unusable one would keep the anchor pending.
    usable = (name for name in sorted(berth.claims) if not unusable(cluster, (namespace, name)))
    claims = tuple(name for name in usable if cluster.claims[namespace, name].access is Access.ONE_NODE)
    names = {task.name for task in berth.tasks}
    model = next((pod for pod in group.pods if group.task_of.get(pod.uid) in names), group.model)
    requests, limits = anchor_size(cluster.limit_ranges[namespace])
    return MakeAnchor(
        group.id,
        group.run,
        model,
        node.name,
        node.hostname,
        claims,
        requests,
        limits,
        group.isolated,
        berth.booking.limit,
    )


def anchor_to_delete(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> Write | None:
    group, anchor = berth.group, berth.group.anchor
    wanted = berth.phase.has(Has.OLD_ANCHOR) and berth.overhead
    if anchor is None:
        may_exist = not wanted and reconcile.paused(Attempt.UNANSWERED_ANCHOR, group.id)
        return DeleteAnchor(group.id, berth.namespace) if may_exist else None
    if anchor.deleting:
        return None
    if not wanted or anchor.pinned != node.hostname or _keeps_too_much(view, berth, anchor, node):
        return DeletePod(anchor)
    if not anchor.live or anchor_is_in_doubt(view, berth, node, reconcile):
        reconcile.back_off(Attempt.ANCHOR, group.id)
        return DeletePod(anchor)
    if _was_repelled(view, anchor, node) and node.name not in reconcile.paused(Attempt.REPELLED_ANCHOR, group.id):
        reconcile.back_off(Attempt.REPELLED_ANCHOR, group.id, node.name)
        return DeletePod(anchor)
    return None


def anchors_in_the_way(pod: Pod, free: Resources, berths: Sequence[Berth], reconcile: Reconcile) -> Iterator[Write]:
    """For a pod that does not fit though no task runs on the node. The youngest groups give theirs up first."""
    for berth in reversed(berths):
        anchor = berth.group.anchor
        if anchor and not anchor.deleting and not pod.demand.fits(free):
            free += anchor.demand
            reconcile.back_off(Attempt.ANCHOR, berth.group.id)
            yield DeletePod(anchor)


def _crowds_quota(view: View, berth: Berth) -> bool:
    if berth.namespace not in view.cluster.quotas:
        return False
    counted = Resources.total(pod.demand for pod in berth.group.pods)
    return anchor_crowds_quota(view.cluster, berth.namespace, berth.group.peak(berth.tasks), counted)


def _was_repelled(view: View, anchor: Pod, node: NodeState) -> bool:
    """Whether a scout that has since left may have kept it off the node. The scheduler does not try a pod again when
    the one that repelled it goes, so it takes a new anchor."""
    if not (view.cluster.autoscalers and "existing pods anti-affinity" in anchor.refused):
        return False
    return not any(pod.role is Role.SCOUT and pod.requests for pod in node.pods.values())


def _keeps_too_much(view: View, berth: Berth, anchor: Pod, node: NodeState) -> bool:
    """Whether it keeps room of a group that has given its room up, or a claim that the group is done with here and
    that someone else wants."""
    if not berth.phase.has(Has.HOLD) and (anchor.requests or slots_are_short(node.free, NOTHING)):
        return True
    for name in anchor.claims:
        key = (berth.namespace, name)
        claim = view.cluster.claims.get(key)
        if claim is None or claim.deleting:
            return True
        if name not in berth.claims and (view.queue.wants(key) or len(view.ledger.wanted_on(key)) > 1):
            return True
    return False
