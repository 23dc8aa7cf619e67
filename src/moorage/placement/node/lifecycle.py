"""Derives the phase and the room of a placed group from its assignment, the cluster and the clock.

A phase is never stored. At each reconcile the timers are run, and then the first row of `TRANSITIONS` that holds gives
the phase. So a new leader finds each group where the old one had it. `state.phases` says what each phase has.
"""

from collections.abc import Callable
from dataclasses import replace

from moorage.model.resources import NOTHING, Resources
from moorage.model.sizes import GUESS, MI
from moorage.model.tasks import Task
from moorage.placement.node.anchors import anchor_overhead
from moorage.placement.node.situation import Situation
from moorage.placement.pipeline.stages import next_stage
from moorage.placement.reconcile import Lack, Reconcile
from moorage.placement.state.footprint import EMPTY, Footprint
from moorage.placement.state.groups import GroupState, floor_of
from moorage.placement.state.ledger import Assignment, Placement
from moorage.placement.state.node import NodeState
from moorage.placement.state.phases import GroupPhase, Has
from moorage.placement.state.quotas import quota_ceiling
from moorage.placement.state.view import View

TRANSITIONS: tuple[tuple[Callable[[Situation], bool], GroupPhase], ...] = (
    (Situation.may_have_been_deleted, GroupPhase.ANCHORING),
    # A group never leaves a pod behind, and one can be bound while the group is leaving.
    (Situation.has_a_pod_here, GroupPhase.ACTIVE),
    (Situation.has_no_task_left, GroupPhase.DONE),
    (Situation.cannot_go_on, GroupPhase.LEAVING),
    (Situation.intrudes, GroupPhase.LEAVING),
    (Situation.is_refused, GroupPhase.LEAVING),
    (Situation.may_stay_parked, GroupPhase.PARKED),
    (Situation.has_given_up_its_room, GroupPhase.LEAVING),
    (Situation.starts_sooner_elsewhere, GroupPhase.LEAVING),
    (Situation.has_lost_its_room_while_anchoring, GroupPhase.LEAVING),
    (Situation.is_anchoring, GroupPhase.ANCHORING),
    (Situation.is_idle, GroupPhase.IDLE),
)


def derive(
    view: View, assignment: Assignment, group: GroupState, reconcile: Reconcile, lacks: Lack = Lack.NOTHING
) -> Placement:
    """`lacks` is from the node's last reconcile."""
    node = view.cluster.node_state(assignment.node)
    tasks = tasks_here(view, group, node)
    placement = Placement(
        assignment, group, GroupPhase.ACTIVE, tasks, _need(view, assignment, group, tasks, node), lacks=lacks
    )
    placement = replace(placement, overhead=anchor_overhead(view, placement, node, reconcile))
    situation = Situation(view, placement, node, reconcile)
    phase = next((phase for holds, phase in TRANSITIONS if holds(situation)), GroupPhase.ACTIVE)
    need, overhead, is_stuck = placement.need, placement.overhead, situation.anchor_is_stuck
    if phase.has(Has.HOLD):
        upcoming, learned = _expected(view, group, tasks, node)
        return Placement(assignment, group, phase, tasks, need, overhead, lacks, is_stuck, upcoming, learned)
    if phase.has(Has.OLD_ANCHOR):
        return Placement(
            assignment, group, phase, tasks, NOTHING, overhead if group.anchor else NOTHING, lacks, is_stuck
        )
    return Placement(assignment, group, phase, lacks=lacks)


def tasks_here(view: View, group: GroupState, node: NodeState) -> tuple[Task, ...]:
    """The tasks that can run on the node before the group has to move."""
    verdicts: dict[object, bool] = {}

    def can_run_here(task: Task) -> bool:
        # Most of a group's tasks differ only in size, which is the cheapest test.
        kind = (task.constraints, task.claims, task.requests.fits(node.allocatable))
        if kind not in verdicts:
            verdicts[kind] = not view.why_not(group, task, node)
        return verdicts[kind]

    return next_stage(group.layout.graph, group.tasks, can_run_here)


def _need(view: View, assignment: Assignment, group: GroupState, tasks: tuple[Task, ...], node: NodeState) -> Resources:
    need = group.peak(tasks) & node.allocatable
    if assignment.limit is not None:
        # Tasks that could not run here when the limit was set may have joined since.
        need &= assignment.limit | floor_of(tasks)
    for ceiling in (quota_ceiling(view.cluster, group.run.namespace), view.settings.namespace_hold):
        if ceiling:
            others = view.ledger.kept_for_others(group)
            need = need.capped({name: most - others[name] for name, most in ceiling.items()})
    return need


def _expected(view: View, group: GroupState, tasks: tuple[Task, ...], node: NodeState) -> tuple[Footprint, Resources]:
    """The footprint of the tasks that have yet to start, and the memory to hold for the sizes of them all."""
    upcoming = group.footprint(tasks, but=(pod for pod in group.pods if pod.node))
    whole = group.footprint(tasks) if any(task.size.typical for task in tasks) else EMPTY
    if whole.is_doubtful_on(node.allocatable["memory"] // MI):
        return Footprint(ranked=GUESS, cpu=upcoming.cpu), NOTHING
    learned = Resources({"memory": whole.typical * MI}) & node.allocatable
    for ceiling in (quota_ceiling(view.cluster, group.run.namespace), view.settings.namespace_hold) if learned else ():
        others = view.ledger.kept_for_others_with_sizes(group)
        learned = learned.capped({name: most - others[name] for name, most in ceiling.items()})
    return upcoming, learned
