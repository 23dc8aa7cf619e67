"""Derives the phase and the room of a placed group from its booking, the cluster and the clock."""

from dataclasses import replace

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.tasks import Task
from moorage.placement.node.anchors import anchor_is_accepted, anchor_is_in_doubt, anchor_overhead
from moorage.placement.node.moving import is_better_off_elsewhere
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.fit import lacks_room
from moorage.placement.state.groups import UNKNOWN_KIND, GroupState
from moorage.placement.state.ledger import Berth, Booking
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase, Has
from moorage.placement.state.quotas import quota_ceiling
from moorage.placement.state.refusals import is_final, note_refusal, ruled_out
from moorage.placement.state.urgency import Urgency, urgency_of
from moorage.placement.state.view import View
from moorage.placement.state.volumes import lockers, unusable
from moorage.placement.timers import RECHECK, SECONDS, Timer

GIVES_WAY_SECONDS = 20.0
"""At most. So this only orders runs that came together, and a stream of small runs cannot starve a large one."""


def derive(view: View, booking: Booking, group: GroupState, reconcile: Reconcile) -> Berth:
    node = view.cluster.node_state(booking.node)
    reconcile.lasted(Timer.WATCHED, True, group.id)
    tasks = tasks_here(view, group, node)
    berth = Berth(booking, group, GroupPhase.ACTIVE, tasks, _need(view, booking, group, tasks, node))
    berth = replace(berth, overhead=anchor_overhead(view, berth, node, reconcile))
    phase = _phase(view, berth, node, reconcile)
    if phase.has(Has.HOLD):
        stalled, gives_way = _is_stalled(view, berth, node, reconcile), _gives_way(view, berth, node, reconcile)
        is_out = berth.waiting and not any(pod.uid in node.pods for pod in group.pods)
        kept_waiting = reconcile.lasted(Timer.KEPT_WAITING, is_out, group.id)
        return replace(berth, phase=phase, stalled=stalled, kept_waiting=kept_waiting, gives_way=gives_way)
    if phase.has(Has.OLD_ANCHOR):
        return replace(berth, phase=phase, need=NOTHING, overhead=berth.overhead if group.anchor else NOTHING)
    return Berth(booking, group, phase)


def _phase(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> GroupPhase:
    """The first line that applies decides."""
    group = berth.group
    # The pods of a deleted run are about to go too, and holds that made way for one would leave its room open.
    has_lost_its_run = group.waiting and group.run.kind == UNKNOWN_KIND and not berth.booking.run_unseen
    if has_lost_its_run and berth.waiting and not view.caught_up(group.run, reconcile):
        return GroupPhase.ANCHORING
    # A group never leaves a pod behind, and one can be bound while the group is leaving.
    if any(pod.node == node.name for pod in group.pods):
        return GroupPhase.ACTIVE
    if not group.tasks:
        return GroupPhase.DONE
    if _cannot_go_on(berth, node) or _intrudes(view, berth) or _is_refused(view, berth, node, reconcile):
        return GroupPhase.LEAVING
    idle = all(pod.uid not in node.pods and _lacks_a_claim(view, pod) for pod in group.waiting)
    if _is_parked(view, berth, node, idle, reconcile):
        stays = idle and not _is_in_the_way(view, berth, reconcile)
        return GroupPhase.PARKED if stays else GroupPhase.LEAVING
    if is_better_off_elsewhere(view, berth, node, reconcile):
        return GroupPhase.LEAVING
    if not anchor_is_accepted(view, berth, node, reconcile):
        still_fits = berth.booking.admitted.fits(node.pool_for(group.model))
        return GroupPhase.ANCHORING if still_fits else GroupPhase.LEAVING
    return GroupPhase.IDLE if idle else GroupPhase.ACTIVE


def tasks_here(view: View, group: GroupState, node: NodeState) -> tuple[Task, ...]:
    """The tasks that can run on the node before the group has to move."""
    here: list[Task] = []
    barred: list[str] = []
    verdicts: dict[object, bool] = {}
    graph = group.layout.graph
    for task in group.tasks:
        # Most of a group's tasks differ only in size, which is the cheapest test.
        kind = (task.constraints, task.claims, task.requests.fits(node.allocatable))
        if kind not in verdicts:
            verdicts[kind] = not view.why_not(group, task, node)
        if not verdicts[kind]:
            # One that may yet be skipped does not cut off those after it.
            if not task.conditional:
                barred.append(task.name)
        elif not any(graph.precedes(name, task.name) for name in barred):
            here.append(task)
    return tuple(here)


def _need(view: View, booking: Booking, group: GroupState, tasks: tuple[Task, ...], node: NodeState) -> Resources:
    need = group.peak(tasks) & node.allocatable
    if booking.limit is not None:
        need &= booking.limit
    for ceiling in (quota_ceiling(view.cluster, group.run.namespace), view.settings.namespace_hold):
        if ceiling:
            others = view.ledger.kept_for_others(group)
            need = need.capped({name: most - others[name] for name, most in ceiling.items()})
    return need


def _cannot_go_on(berth: Berth, node: NodeState) -> bool:
    """Whether the node does not suit the next task, or pods that may never end have taken its room."""
    if not berth.group.waiting:
        return not berth.tasks
    return not any(pod.demand.fits(node.pool_for(pod)) for pod in berth.waiting)


def _intrudes(view: View, berth: Berth) -> bool:
    """Whether it has nothing on a node that another isolated run has. A new leader books a group where it last ran
    if room is held there, and that room can be another's."""
    group = berth.group
    has_nothing = not (group.anchor or any(map(view.cluster.bound_for, group.pods)))
    return has_nothing and view.ledger.isolation_bars(group, berth.node)


def _is_refused(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether the scheduler will not take the group here, for a rule that only it judges."""
    group = berth.group
    # One that lacks room has only been refused once that room is there. Each refusal clears its nomination.
    refused = (pod for pod in berth.waiting if pod.refused and pod.pinned)
    pod = next((p for p in refused if p.uid in node.pods or p.demand.fits(node.free) or not lacks_room(p)), None)
    # While a pod preempts others, the node is overfull and the refusal will pass.
    has_lasted = reconcile.lasted(Timer.POD_REFUSED, pod and node.taken.fits(node.pool), group.id)
    if pod and (has_lasted or (is_final(pod) and urgency_of(view.cluster, pod, reconcile) >= Urgency.HURRIED)):
        note_refusal(group, node.name, pod, reconcile)
    anchor = group.anchor
    asked = anchor and anchor.refused and anchor.pinned == node.hostname and not group.has_been_on(node)
    if anchor and asked and (is_final(anchor) or anchor_is_in_doubt(view, berth, node, reconcile)):
        note_refusal(group, node.name, anchor, reconcile)
    return node.name in ruled_out(view, group, berth.tasks, reconcile)


def _is_stalled(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> bool:
    """Whether none of the tasks that its waiting pods are behind has ended for a while. In a hurry, it insists."""
    waiting = [pod for pod in berth.group.waiting if not pod.place]
    if not waiting:
        return False
    running = (pod for pod in node.pods.values() if pod.role is Role.TASK and not pod.ending)
    ahead = sum(pod.created < waiting[0].created for pod in running)
    if not reconcile.lasted(Timer.DRAIN, True, f"{berth.group.id} {ahead}"):
        return False
    return urgency_of(view.cluster, waiting[0], reconcile) < Urgency.HURRIED


def _gives_way(view: View, berth: Berth, node: NodeState, reconcile: Reconcile) -> float:
    """Of runs that came together, those with less left to run go first. They then gain more than the others lose."""
    if any(urgency_of(view.cluster, pod, reconcile) >= Urgency.HURRIED for pod in berth.group.waiting):
        return 0
    # Nothing says how long a task takes, so each counts for the share of the node that it needs.
    work = sum(
        berth.group.left[task.name] * max(task.requests[name] / has for name, has in node.allocatable.items())
        for task in berth.tasks
    )
    return GIVES_WAY_SECONDS * work / (1 + work)


def _lacks_a_claim(view: View, pod: Pod) -> bool:
    cluster = view.cluster
    return bool(lockers(cluster, pod)) or any(unusable(cluster, (pod.namespace, name)) for name in pod.claims)


def _is_parked(view: View, berth: Berth, node: NodeState, idle: bool, reconcile: Reconcile) -> bool:
    """Whether the group has given up its room. It then stays parked for as long as others have that room."""
    group, idle_hold = berth.group, view.settings.idle_hold
    # Nothing says that a pod which is not Tekton's will ever end.
    locked_out = any(other.role is Role.OTHER for pod in group.waiting for other in lockers(view.cluster, pod))
    lengths = {Timer.IDLE: idle_hold, Timer.BLOCKED: SECONDS[Timer.BLOCKED]}
    was_parked = any(reconcile.has_run_for(timer, group.id, seconds) for timer, seconds in lengths.items())
    displaced = was_parked and not _has_its_room(view, berth, node)
    # A leader that has watched the group knows better when it fell idle. A retry's last task ended long before.
    stamp = 0 if group.pods or reconcile.has_run_for(Timer.WATCHED, group.id) else group.last_end
    expired = reconcile.lasted(Timer.IDLE, idle or displaced, group.id, seconds=idle_hold, stamp=stamp)
    blocked = reconcile.lasted(Timer.BLOCKED, (idle and (group.blocked or locked_out)) or displaced, group.id)
    return expired or blocked


def _has_its_room(view: View, berth: Berth, node: NodeState) -> bool:
    others = (other.need for other in view.ledger.on_node[node.name] if other.group.id != berth.group.id)
    return berth.need.fits(node.pool - Resources.total(others))


def _is_in_the_way(view: View, berth: Berth, reconcile: Reconcile) -> bool:
    """A parked group also gives up a claim or an isolated node that another waits for."""
    reconcile.requeue_after(RECHECK)
    # One that has a pod waiting keeps its turn for the claim.
    claims = () if berth.group.waiting else berth.claims
    claim_is_wanted = any(view.queue.wants((berth.namespace, claim)) for claim in claims)
    return claim_is_wanted or (berth.group.isolated and any(view.queue.waiters[id].ready for id in view.queue.isolated))
