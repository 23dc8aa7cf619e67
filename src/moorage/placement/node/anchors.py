"""The anchor: a tiny pod that has the scheduler check a node, and keeps the group's volumes and its node there.

Under `--take-over` the pod of Tekton's assistant serves as one where it can.
"""

from collections.abc import Iterator, Sequence

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.tasks import Access
from moorage.placement.backoff import Attempt
from moorage.placement.node.assistants import assistant_to_send
from moorage.placement.node.holds import slots_are_short
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import UNKNOWN_KIND, floor_of
from moorage.placement.state.ledger import Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import Has
from moorage.placement.state.quotas import anchor_crowds_quota, anchor_size
from moorage.placement.state.view import View
from moorage.placement.state.volumes import unusable
from moorage.placement.writes import DeleteAnchor, DeletePod, MakeAnchor, Write


def anchor_overhead(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> Resources:
    """The room to count for the group's anchor. Nothing where it has none and may have none for now."""
    group, overhead = placement.group, view.ledger.overhead(placement.namespace)
    if not node.hostname or group.run.kind == UNKNOWN_KIND or group.run.deleting or group.is_lone:
        return NOTHING
    if group.anchor:
        return overhead | (group.anchor.demand + SLOT)
    if any(reconcile.is_denied(MakeAnchor, each) for each in (f"{group.id} {node.name}", _refusal(placement))):
        return NOTHING
    if assistant := _assistant(view, placement, node, reconcile):
        return overhead | (assistant.demand + SLOT)
    fits = (floor_of(placement.tasks) + overhead).fits(node.pool_for(group.model))
    # It takes no room that a pod is using, and unlike a task it preempts none.
    scouts = Resources.total(pod.demand for pod in node.pods.values() if pod.role is Role.SCOUT)
    free = node.free + scouts - _other_anchors_to_come(view, placement, node)
    if node.holds:
        # Its waiting pods get their slots first, and the anchor would then take that of a hold.
        free -= SLOT * sum(pod.uid not in node.pods for pod in placement.waiting)
    return overhead if fits and overhead.fits(free) and not _crowds_quota(view, placement) else NOTHING


def _other_anchors_to_come(view: View, placement: Placement, node: NodeState) -> Resources:
    """Together they could take the last pod slot, and leave none for a hold."""
    others = (other for other in view.ledger.on_node[node.name] if other.group.id != placement.group.id)
    return Resources.total(
        each.overhead - SLOT for each in others if not (each.group.anchor and each.group.anchor.node)
    )


def _refusal(placement: Placement) -> str:
    """What kept an anchor off the node, such as an attach limit, may be over once a task has been bound there."""
    return f"{placement.group.id} {placement.node} {placement.group.last_node == placement.node}"


def anchor_is_held_up(view: View, placement: Placement, node: NodeState) -> bool:
    """Whether the anchor is refused or gated, is on its way out, or takes quota that a task lacks."""
    anchor = placement.group.anchor
    if anchor is None:
        return False
    # While a pod preempts others, the node is overfull and the refusal will pass.
    refused = anchor.refused and node.taken.fits(node.pool)
    # An assistant would be made again, so deleting one frees no quota.
    takes_quota = anchor.role is Role.ANCHOR and placement.namespace in view.cluster.over_quota
    # Kueue gates every pod in the namespaces that it manages.
    return bool(refused or anchor.other_gates or anchor.deleting or (takes_quota and _crowds_quota(view, placement)))


def anchor_is_accepted(view: View, placement: Placement, node: NodeState) -> bool:
    """Whether the scheduler has accepted the node, or there is no anchor to ask it with."""
    group, anchor = placement.group, placement.group.anchor
    if group.has_been_on(node) or not placement.overhead:
        return True
    if anchor is None or anchor.deleting:
        return False
    if anchor.node or anchor.refused or anchor.pinned != node.hostname:
        return anchor.node == node.name
    # The scheduler looks for a new volume's binding only once a second, so that binding itself counts.
    claims = [view.cluster.claims.get((placement.namespace, name)) for name in anchor.claims]
    made_for_it = any(claim and claim.owner and claim.selected_node == node.name for claim in claims)
    return made_for_it and not group.last_node and all(claim and claim.volume for claim in claims)


def anchor_to_make(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> MakeAnchor | None:
    """An assistant is sent to a group that has its anchor too, for the tasks that are made while Moorage is down."""
    group = placement.group
    if not (placement.phase.has(Has.ANCHOR) and placement.overhead and placement.tasks):
        return None
    assistant = _assistant(view, placement, node, reconcile)
    if group.anchor and not assistant:
        return None
    names = {task.name for task in placement.tasks}
    model = next((pod for pod in group.pods if group.task_of.get(pod.uid) in names), group.model)
    requests, limits = anchor_size(view.cluster.limit_ranges[placement.namespace])
    return MakeAnchor(
        group.id,
        group.run,
        model,
        node.name,
        node.hostname,
        _claims_to_mount(view, placement),
        assistant.requests if assistant else requests,
        limits,
        group.isolated,
        placement.assignment.limit,
        assistant,
    )


def _assistant(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> Pod | None:
    """One that can be sent now: beside an anchor that the scheduler has bound, or in place of one."""
    anchor = placement.group.anchor
    if not view.cluster.assistants or (anchor and not anchor.node):
        return None
    assistant = assistant_to_send(view, placement, node, reconcile)
    return assistant if assistant and (anchor or _can_be_the_anchor(view, assistant, placement)) else None


def _can_be_the_anchor(view: View, assistant: Pod, placement: Placement) -> bool:
    """That of a workspace mounts one claim, and a group can have several. It can also mount one that only skipped
    tasks use, and the group would then wait for that volume to be made."""
    used = {claim.name for task in placement.group.tasks for claim in task.claims}
    unused = (view.cluster.claims[placement.namespace, name] for name in assistant.claims if name not in used)
    return {*_claims_to_mount(view, placement)} <= {*assistant.claims} and all(claim.volume for claim in unused)


def _claims_to_mount(view: View, placement: Placement) -> tuple[str, ...]:
    """A ReadWriteOncePod claim would lock the tasks out, and an unusable one would keep the anchor pending."""
    cluster, namespace = view.cluster, placement.namespace
    usable = (name for name in sorted(placement.claims) if not unusable(cluster, (namespace, name)))
    return tuple(name for name in usable if cluster.claims[namespace, name].access is Access.ONE_NODE)


def anchor_to_delete(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> Write | None:
    group, anchor = placement.group, placement.group.anchor
    wanted = placement.phase.has(Has.OLD_ANCHOR) and placement.overhead
    if anchor is None:
        may_exist = not wanted and group.id in view.unanswered_anchors
        return DeleteAnchor(group.id, placement.namespace) if may_exist else None
    if anchor.deleting:
        return None
    if not wanted or anchor.pinned != node.hostname or _keeps_too_much(view, placement, anchor, node):
        return DeletePod(anchor)
    if not anchor.live or placement.anchor_is_stuck:
        reconcile.deny(MakeAnchor, _refusal(placement) if anchor.live else f"{group.id} {node.name}")
        return DeletePod(anchor)
    if _was_repelled(view, anchor, node) and not reconcile.paused(Attempt.REQUEUE, group.id):
        reconcile.back_off(Attempt.REQUEUE, group.id)
        return DeletePod(anchor)
    return None


def anchors_in_the_way(
    pod: Pod, free: Resources, placements: Sequence[Placement], reconcile: Reconcile
) -> Iterator[Write]:
    """For a pod that they crowd out. The youngest groups give theirs up first."""
    for placement in reversed(placements):
        anchor = placement.group.anchor
        if anchor and not anchor.deleting and anchor.demand & (pod.demand - free):
            free += anchor.demand
            reconcile.deny(MakeAnchor, f"{placement.group.id} {placement.node}")
            yield DeletePod(anchor)


def _crowds_quota(view: View, placement: Placement) -> bool:
    if placement.namespace not in view.cluster.quotas:
        return False
    counted = Resources.total(pod.demand for pod in placement.group.pods)
    return anchor_crowds_quota(view.cluster, placement.namespace, placement.group.peak(placement.tasks), counted)


def _was_repelled(view: View, anchor: Pod, node: NodeState) -> bool:
    """Whether a scout that has since left may have kept it off the node. The scheduler does not try a pod again when
    the one that repelled it goes, so it takes a new anchor."""
    if not (view.cluster.autoscalers and "existing pods anti-affinity" in anchor.refused):
        return False
    return not any(pod.role is Role.SCOUT and pod.requests for pod in node.pods.values())


def _keeps_too_much(view: View, placement: Placement, anchor: Pod, node: NodeState) -> bool:
    """Whether it keeps room of a group that has given its room up, or a claim that the group is done with here and
    that someone else wants."""
    if not placement.phase.has(Has.HOLD) and (anchor.requests or slots_are_short(node.free, NOTHING)):
        return True
    for name in anchor.claims:
        key = (placement.namespace, name)
        claim = view.cluster.claims.get(key)
        if claim is None or claim.deleting:
            return True
        if name not in placement.claims and (view.queue.wants(key) or len(view.ledger.wanted_on(key)) > 1):
            return True
    return False
