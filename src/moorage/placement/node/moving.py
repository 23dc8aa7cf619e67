"""The rule for waiting, for a group that has a node: it moves when that starts it sooner than waiting would."""

from collections.abc import Iterator
from itertools import takewhile

from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.placement.backoff import Attempt
from moorage.placement.node.memory import reserve_memory
from moorage.placement.reconcile import Lack, Reconcile
from moorage.placement.state.backfill import reserve_on
from moorage.placement.state.budget import SHARE, deadline, is_spent, patience_end
from moorage.placement.state.footprint import EMPTY, Footprint
from moorage.placement.state.groups import floor_of
from moorage.placement.state.ledger import Placement
from moorage.placement.state.load import load_of
from moorage.placement.state.memory import memory_of
from moorage.placement.state.neighbours import RULE, Conflicts, Skew, skew_for_a_new_node
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.refusals import past_refusals
from moorage.placement.state.view import View

REATTACH_SECONDS = 20.0
"""About what a cloud takes to detach a volume, and to attach it to another node."""


def starts_sooner_elsewhere(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> bool:
    group = placement.group
    if not placement.waiting or any(pod.uid in node.pods for pod in group.pods):
        return False
    if has_outgrown(view, placement, node, reconcile):
        return True
    if placement.lacks is Lack.NOTHING:
        return False
    first, footprint = placement.waiting[0], _footprint_to_mind(view, placement, reconcile)
    skew, spent = skew_for_a_new_node(view, first), is_spent(view.cluster, first, reconcile)
    reconcile.poll(first.created)
    if placement.lacks is Lack.MEMORY:
        if not (footprint.likely and placement.tasks == group.tasks and _is_overloaded(view, placement, footprint)):
            return False
        start = reserve_memory(view.cluster, first, node.pods, node, reconcile.wall).start
        is_worth_it, spent = start > reconcile.wall + _move_seconds(view, placement), False
    else:
        is_worth_it = _waits_longer_than_a_move(view, placement, node, skew, spent, reconcile)
    # One at a time, or they would all leave for the same spare room.
    leaving = {other.group.id for other in view.ledger.on_node[node.name] if other.phase is GroupPhase.LEAVING}
    is_its_turn = not leaving or group.id in leaving
    if not (is_worth_it and is_its_turn and _claims_can_go(view, placement)):
        return False
    others = _nodes_to_go_to(view, placement, skew, spent, reconcile)
    return any(not footprint.likely or (view.load(other.name) + footprint).fits(other) for other in others)


def has_outgrown(view: View, placement: Placement, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether it has turned out to need more memory than its node has, as after an eviction, and another has that."""
    likely = _footprint_to_mind(view, placement, reconcile).likely
    if likely <= memory_of(node) or placement.tasks != placement.group.tasks:
        return False
    if not (all(pod.gated for pod in placement.waiting) and _claims_can_go(view, placement)):
        return False
    others = _nodes_to_go_to(view, placement, skew_for_a_new_node(view, placement.waiting[0]), False, reconcile)
    return any(memory_of(other) >= likely for other in others)


def _is_overloaded(view: View, placement: Placement, footprint: Footprint) -> bool:
    """As the queue would see its node, which would otherwise send it back there."""
    node = view.cluster.node_state(placement.node)
    others = (other for other in view.ledger.on_node[node.name] if other.group.id != placement.group.id)
    return not (load_of(view.cluster, node, others) + footprint).fits(node)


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
    """Its own pods and assistants will be gone. Another run's stays, and the queue would send the group back to it."""
    id, own = placement.group.id, [*placement.group.pods, *view.cluster.assistants_in(placement.group.run.uid)]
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
    if placement.node in reconcile.paused(Attempt.MOVE, group.id):
        return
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
