"""What a run is told: why it waits, in its annotation, and what has happened to it, in Events."""

from collections.abc import Mapping
from functools import partial

from moorage.model import names
from moorage.model.runs import PIPELINE_RUN, RunRecord
from moorage.model.tasks import Mode
from moorage.placement.reasons import Reason, Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.starts import FORESEEABLE, Starts
from moorage.placement.state.budget import time_left
from moorage.placement.state.groups import UNKNOWN_KIND, RunState
from moorage.placement.state.view import View
from moorage.placement.timers import Timer
from moorage.placement.writes import Annotate, Record

FORESEEN, LONGEST_QUEUE = 40, 500
"""So many groups at the front of a queue of at most that length are told when they will start. It bounds the cost."""


def update_status(view: View, state: RunState, waits: Mapping[str, Wait], reconcile: Reconcile) -> None:
    """`waits` is by group."""
    run = state.run
    if run.kind == UNKNOWN_KIND:
        return
    if run.mode and run.mode not in tuple(Mode) and run.kind == PIPELINE_RUN and not run.done:
        cause = f"The annotation {names.MODE} is {run.mode[:80]!r}, so the mode {state.mode} is used."
        reconcile.tell_once(Record(run, Reason.UNKNOWN_MODE, f"{cause} Write one of {', '.join(Mode)}."))
    if state.refusal:
        effect = "Tasks that share a claim still share a node, but no room is chosen or held for later tasks."
        message = f"This run is placed pod by pod, because {state.refusal} {effect}"
        reconcile.tell_once(Record(run, Reason.NOT_PREDICTED, message))
    wait = None if run.done else wait_of(state, waits)
    text = str(wait or "")
    if text == run.waiting:
        return
    # A wait that is over at once is not worth telling, and nor is a gap between two waits.
    is_waiting = not run.done and (state.over_quota or any(group.waiting for group in state.groups))
    # A run that has been told nothing yet is told even a reason that keeps changing.
    has_lasted = reconcile.lasted(Timer.STATUS, is_waiting, run.waiting and text)
    if has_lasted or not is_waiting:
        reconcile.writes.append(Annotate(run, wait))
        if wait:
            outlook = partial(_outlook, view, state, waits, reconcile.wall)
            reconcile.tell_once(Record(run, wait.reason, wait.message), outlook)


def _outlook(view: View, state: RunState, waits: Mapping[str, Wait], wall: float) -> str:
    waiting = tuple(pod for group in state.groups for pod in group.waiting)
    return f"{_expected_start(view, state, waits, wall)} {time_left(view.cluster, waiting, wall)}".strip()


def _expected_start(view: View, state: RunState, waits: Mapping[str, Wait], wall: float) -> str:
    group = next((group for group in state.groups if group.waiting and group.id in waits), None)
    if group is None or waits[group.id].reason not in FORESEEABLE:
        return ""
    queue = view.queue.waiting
    waiting = (each.group for each in queue.values() if each.viable and each.group.waiting)
    is_in_sight = group.id in queue and len(queue) <= LONGEST_QUEUE
    front = view.ledger.in_queue_order(waiting)[:FORESEEN] if is_in_sight else []
    return str(Starts(view, front, wall).of(group, waits[group.id].reason) or "")


def wait_of(state: RunState, waits: Mapping[str, Wait]) -> Wait | None:
    for group in state.groups:
        if group.waiting and group.id in waits:
            return waits[group.id]
    return next((over_quota(task_run) for task_run, _ in state.over_quota), None)


def over_quota(task_run: RunRecord) -> Wait:
    cause = f"A ResourceQuota has no room for task {task_run.pipeline_task or task_run.name}."
    return Wait(Reason.OVER_QUOTA, f"{cause} It starts when other pods of the namespace end, or raise the quota.")
