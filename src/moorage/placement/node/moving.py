"""The rule for waiting, for a group that has a node: it moves when that starts it sooner than waiting would."""

from collections.abc import Iterator
from itertools import takewhile

from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.placement.node.memory import reserve_memory
from moorage.placement.reconcile import Lack, Reconcile
from moorage.placement.state.backfill import reserve_on
from moorage.placement.state.budget import SHARE, deadline, is_spent, patience_end
from moorage.placement.state.footprint import EMPTY, Footprint
from moorage.placement.state.groups import floor_of
from moorage.placement.state.ledger import Placement
from moorage.placement.state.memory import memory_of
from moorage.placement.state.neighbours import RULE, Conflicts, Skew, skew_for_a_new_node
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.refusals import past_refusals
from moorage.placement.state.view import View

REATTACH_SECONDS = 20.0
"""About what a cloud takes to detach a volume, and to attach it to another node."""


def starts_sooner_elsewhere(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> bool:
    """Also where it has turned out to need more memory than its node has, as a retry after an eviction does."""
    group = placement.group
    if not placement.waiting or any(pod.uid in node.pods for pod in group.pods):
        return False
    footprint = _footprint_to_mind(view, placement, reconcile)
    has_outgrown = footprint.likely > memory_of(node) and all(pod.gated for pod in placement.waiting)
    if placement.lacks is Lack.NOTHING and not has_outgrown:
        return False
    first = placement.waiting[0]
    skew, spent = skew_for_a_new_node(view, first), is_spent(view.cluster, first, reconcile)
    reconcile.poll(first.created)
    # One at a time, or they would all leave for the same spare room.
    leaving = {other.group.id for other in view.ledger.on_node[node.name] if other.phase is GroupPhase.LEAVING}
    if (leaving and group.id not in leaving) or not _claims_can_go(view, placement):
        return False

    def has_memory(other: NodeState) -> bool:
        return not footprint.likely or (view.load(other.name) + footprint).fits(other)

    if has_outgrown or placement.lacks is Lack.MEMORY:
        # Only where the queue would see the same tasks, and so would not send it back.
        if not footprint.likely or placement.tasks != group.tasks:
            return False
        others = _nodes_to_go_to(view, placement, skew, False, reconcile)
        if has_outgrown:
            return any(memory_of(other) >= footprint.likely for other in others)
        start = reserve_memory(view.cluster, first, node.pods, node, reconcile.wall).start
        is_worth_it = start > reconcile.wall + _move_seconds(view, placement) and not view.load(node.name).fits(node)
        return is_worth_it and any(map(has_memory, others))
    is_worth_it = _waits_longer_than_a_move(view, placement, node, skew, spent, reconcile)
    return is_worth_it and any(map(has_memory, _nodes_to_go_to(view, placement, skew, spent, reconcile)))


def _footprint_to_mind(view: View, placement: Placement, reconcile: Reconcile) -> Footprint:
    """Empty once a waiting pod's patience has ended, since the queue may then ignore the sizes too."""
    if not any(task.size.typical for task in placement.tasks):
        return EMPTY
    is_over = any(reconcile.reached_stamp(patience_end(view.cluster, pod)) for pod in placement.group.waiting)
    return EMPTY if is_over else placement.group.footprint(placement.tasks)


def _move_seconds(view: View, placement: Placement) -> float:
    """A task whose timeout leaves no time for such a move cannot be on such storage."""
    first = placement.waiting[0]
    return (
        0 if placement.group.is_lone else min(REATTACH_SECONDS, SHARE * (deadline(view.cluster, first) - first.created))
    )


def _waits_longer_than_a_move(
    view: View, placement: Placement, node: NodeState, skew: Skew, spent: bool, reconcile: Reconcile
) -> bool:
    first, move, wall = placement.waiting[0], _move_seconds(view, placement), reconcile.wall
    if _is_barred(first, node, skew):
        # Nothing says for how long, so the wait is expected to last as long again.
        return reconcile.reached_stamp(first.created + move)
    return placement.lacks is Lack.ROOM and _expected_start(view, placement, node, spent, wall) > wall + move


def _is_barred(pod: Pod, node: NodeState, skew: Skew) -> bool:
    """Whether a spread constraint or a host port keeps it off the node for now."""
    return bool(skew.broken_on(node.name)) or node.has_a_port_of(pod)


def _expected_start(view: View, placement: Placement, node: NodeState, spent: bool, wall: float) -> float:
    """It needs room for itself beside the pods that go before it, and beside what is held for higher priorities."""
    first = placement.waiting[0]
    ahead = [] if spent else list(takewhile(lambda b: b.group.id != placement.group.id, view.ledger.in_turn(node.name)))
    held = [other.unused(node) for other in ahead if other.held and other.priority > placement.priority]
    waiting = [pod.demand for other in ahead if other.lacks is Lack.ROOM for pod in other.waiting if not pod.place]
    size = Resources.total([first.demand, *held, *waiting])
    return reserve_on(view.cluster, first, size, node, wall).start


def _claims_can_go(view: View, placement: Placement) -> bool:
    """Its own assistants leave with it. Another run's stays, and the queue would send the group back to it."""
    id, own = placement.group.id, view.cluster.assistants_in(placement.group.run.uid)
    for key in ((placement.namespace, claim) for claim in placement.claims):
        users = (pod for pod in view.cluster.claim_holders[key] if pod.place and pod not in own)
        if view.ledger.with_claim.ids(key).keys() - {id} or any(pod.group != id for pod in users):
            return False
    return True


def _nodes_to_go_to(
    view: View, placement: Placement, skew: Skew, spent: bool, reconcile: Reconcile
) -> Iterator[NodeState]:
    """Those that have its peak to spare. With its budget spent, it settles for the room of its largest task."""
    group, first = placement.group, placement.waiting[0]
    needs = view.needs_of(group, placement.tasks, in_use=False)
    size = (floor_of(placement.tasks) if spent else group.peak(placement.tasks)) + view.ledger.overhead(
        placement.namespace
    )
    # The queue would rather send it back here than to a node that is likely to refuse it.
    barred = {placement.node, *past_refusals(group, reconcile)}
    if reserver := view.queue.reserver_before(group):
        barred.add(reserver.reserved_node)
    conflicts = Conflicts(view, group, placement.tasks)
    names = view.search.with_spare(needs, size, roomiest_first=True)
    # One that has not begun settles for as little as it would in the queue. There, later stages would rule out zones.
    if settles := spent and not group.last_node and placement.tasks == group.tasks:
        nodes = map(view.cluster.node_state, view.search.suitable(needs))
        names = (node.name for node in nodes if size.fits(node.allocatable) and first.demand.fits(node.free))
    for name in names:
        may_clash = conflicts.of(name) >= RULE and not settles
        is_open = not (name in barred or may_clash or view.ledger.isolation_bars(group, name))
        if is_open and not _is_barred(first, view.cluster.node_state(name), skew):
            yield view.cluster.node_state(name)
