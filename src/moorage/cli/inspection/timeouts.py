"""Whether a task timed out because it was kept waiting."""

from msgspec import Struct

from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.task_runs import TaskRunFacts
from moorage.model.runs import RunRecord
from moorage.model.times import format_duration, parse_time
from moorage.placement.state.budget import SHARE

TIMED_OUT_WAITING = "TimedOutWaiting"
SLACK_SECONDS = 2
"""Timestamps are whole seconds, and come from two machines' clocks."""


class LastWait(Struct, frozen=True):
    ended: float
    said: str


def last_wait(run: RunRecord, note: str) -> LastWait | None:
    """`note` is the run's annotation. Events last an hour, and so does Tekton's default timeout."""
    if run.waiting:
        return LastWait(run.ended, run.waiting)
    stamp, _, said = note.partition(" ")
    try:
        return LastWait(parse_time(stamp), said) if said else None
    except ValueError:
        return None


def timeout_finding(task: str, facts: TaskRunFacts, wait: LastWait | None = None, usual: int = 0) -> Finding:
    """`usual` is how many seconds the task usually takes, where that is known."""
    allowed = facts.ended - facts.started
    longer = "Or give the task a longer timeout, since Tekton's clock runs while a pod waits."
    if wait and facts.timed_out_without_node and wait.ended >= facts.ended - SLACK_SECONDS:
        cause = f"Task {task} timed out after {format_duration(allowed)} while Moorage kept it waiting. It never ran."
    elif wait and facts.reached_node and allowed * SHARE < wait.ended - facts.started < allowed:
        waited = format_duration(wait.ended - facts.started)
        cause = f"Task {task} timed out after {format_duration(allowed)}. For the first {waited} the run was waiting."
    elif facts.timed_out_without_node:
        fix = "Start the run again. While the task waits, `moorage explain` says what each node lacks."
        return Finding([task], "TimedOutWithoutNode", _without_node(task, facts), [fix])
    else:
        late = max((attempt.steps_started for attempt in facts.attempts), default=0) - facts.started
        lost = f"Its steps began after {format_duration(late)}" if late > allowed * SHARE else "It ran all that time"
        usually = f" It usually takes {format_duration(usual)}." if usual else ""
        cause = f"Task {task} timed out after {format_duration(allowed)}. {lost}.{usually}"
        return Finding([task], "TimedOutRunning", cause, ["Read its log, or give it a longer timeout."])
    fixes = ["Remove the cause of that wait, and start the run again.", longer]
    return Finding([task], "TimedOutWaiting", f"{cause} Moorage's reason was {wait.said}", fixes)


def _without_node(task: str, facts: TaskRunFacts) -> str:
    after = format_duration(facts.ended - facts.started)
    cause = f"Task {task} timed out after {after}, and its pod never started on a node."
    if facts.assistant:
        cause += " It could run only beside Tekton's Affinity Assistant."
    return f"{cause} Tekton's last status was {facts.last_status}" if facts.last_status else cause
