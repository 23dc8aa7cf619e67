"""Whether a run timed out because a task was kept waiting."""

import asyncio

from msgspec import Struct

from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.task_runs import TaskRunFacts, read_task_run
from moorage.kube.client import ApiError, Client
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.runs import TASK_RUN, RunRecord
from moorage.model.times import format_duration, parse_time
from moorage.placement.state.budget import SHARE
from moorage.placement.state.groups import RunState

TIMED_OUT_WAITING = "TimedOutWaiting"
MOST_TASK_RUNS = 50
SLACK_SECONDS = 2
"""Timestamps are whole seconds, and come from two machines' clocks."""


class _Wait(Struct, frozen=True):
    ended: float
    said: str


async def timeout_findings(client: Client, state: RunState, run: Manifest) -> list[Finding]:
    """`run` is the object of a run that has failed. Tasks with the same cause share a finding."""
    task_runs = [part for part in state.parts if part.kind == TASK_RUN]
    last = sorted(task_runs, key=lambda part: -part.ended)[:MOST_TASK_RUNS]
    wait = _last_wait(state.run, run["metadata"].get("annotations") or {})
    findings: dict[str, Finding] = {}
    for part, facts in zip(last, await asyncio.gather(*(_facts(client, part) for part in last)), strict=True):
        task = part.pipeline_task or part.name
        if facts and facts.timed_out and (finding := _finding(task, facts, wait)):
            same = findings.setdefault(finding.reason, finding)
            same.tasks = sorted({*same.tasks, task})
    return list(findings.values())


async def _facts(client: Client, part: RunRecord) -> TaskRunFacts | None:
    try:
        return read_task_run(await client.send("GET", path("tekton.dev/v1", "taskruns", part.namespace, part.name)))
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None


def _last_wait(run: RunRecord, annotations: dict[str, str]) -> _Wait | None:
    """From the run itself, because Events last an hour, and so does Tekton's default timeout."""
    if run.waiting:
        return _Wait(run.ended, run.waiting)
    stamp, _, said = annotations.get(names.LAST_WAIT, "").partition(" ")
    try:
        return _Wait(parse_time(stamp), said) if said else None
    except ValueError:
        return None


def _finding(task: str, facts: TaskRunFacts, wait: _Wait | None) -> Finding | None:
    allowed = facts.ended - facts.started
    longer = "Or give the task a longer timeout, since Tekton's clock runs while a pod waits."
    if wait and facts.timed_out_without_node and wait.ended >= facts.ended - SLACK_SECONDS:
        cause = f"Task {task} timed out after {format_duration(allowed)} while Moorage kept it waiting. It never ran."
    elif wait and facts.reached_node and allowed * SHARE < wait.ended - facts.started < allowed:
        waited = format_duration(wait.ended - facts.started)
        cause = f"Task {task} timed out after {format_duration(allowed)}. For the first {waited} the run was waiting."
    elif facts.timed_out_without_node:
        fix = "Start the run again. While the task waits, `moorage explain` says what each node lacks."
        return Finding([task], "TimedOutWithoutNode", without_node(task, facts), [fix])
    else:
        return None
    fixes = ["Remove the cause of that wait, and start the run again.", longer]
    return Finding([task], "TimedOutWaiting", f"{cause} Moorage's reason was {wait.said}", fixes)


def without_node(task: str, facts: TaskRunFacts) -> str:
    after = format_duration(facts.ended - facts.started)
    cause = f"Task {task} timed out after {after}, and its pod never started on a node."
    if facts.assistant:
        cause += " It could run only beside Tekton's Affinity Assistant."
    return f"{cause} Tekton's last status was {facts.last_status}" if facts.last_status else cause
