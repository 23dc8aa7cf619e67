"""Turns the choice of a node into an assignment, and tells the run where it went and why."""

from moorage.model.resources import PODS
from moorage.model.wording import learned_size, tasks_named
from moorage.placement.admission.choice import Choice
from moorage.placement.reasons import Reason
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import time_left
from moorage.placement.state.groups import UNKNOWN_KIND, GroupState
from moorage.placement.state.ledger import Assignment
from moorage.placement.state.queue import Request
from moorage.placement.state.refusals import refused_by_scheduler
from moorage.placement.state.view import View
from moorage.placement.writes import Record


def assign(view: View, group: GroupState, request: Request, choice: Choice, reconcile: Reconcile) -> Assignment:
    node, limit = view.cluster.node_state(choice.node), None
    if request.in_turns and request.viable:
        spare = node.pool - view.ledger.committed(node, but_scouts_of=[group.id])
        limit = (spare - request.overhead) | request.floor
    message = f"{_placement(request, choice)} {learned_size(group.run, request.tasks)}".rstrip()
    if choice.regardless:
        message += f" {time_left(view.cluster, group.waiting, reconcile.wall)}"
    if group.last_node in ("", choice.node):
        reconcile.events.append(Record(group.run, Reason.PLACED, message))
    else:
        why = _why_it_left(view, group, request, reconcile)
        reconcile.events.append(Record(group.run, Reason.MOVED, f"Node {group.last_node} {why}. {message}"))
    if not view.cluster.holds_work:
        unheld = "This cluster's scheduler ignores holds, so other pods can take the run's room between its tasks."
        reconcile.tell_once(Record(group.run, Reason.ROOM_NOT_HELD, unheld))
    reconcile.waits[group.id] = None
    admitted = request.first.demand if choice.regardless or choice.outranks else request.size
    return Assignment(choice.node, limit, admitted.without(PODS), group.run.kind == UNKNOWN_KIND)


def _why_it_left(view: View, group: GroupState, request: Request, reconcile: Reconcile) -> str:
    if group.last_node in refused_by_scheduler(group, reconcile):
        return "was refused by the scheduler"
    last = view.cluster.node_state(group.last_node)
    return next(
        filter(None, (view.why_not(group, task, last) for task in request.tasks)), "had no room for the next task"
    )


def _placement(request: Request, choice: Choice) -> str:
    size, tasks = request.size.without(PODS), tasks_named(request.tasks)
    if choice.regardless:
        why = "No node has room for all of them, but the run starts now to avoid a timeout. Later tasks may wait"
    elif request.in_turns:
        why = f"No node is large enough to run them side by side, so they take turns within {size or 'one pod'}"
    elif choice.outranks:
        why = f"They need up to {size} at once. A task preempts pods of a lower priority if those are then in its way"
    elif choice.borrows:
        why = f"They need up to {size} at once, and borrow room that other runs there are not using yet"
    else:
        why = f"It has room for the most that they need at once ({size})" if size else "They request no resources"
    return f"Node {choice.node} takes {tasks}. {why}."
