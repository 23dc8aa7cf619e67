"""Why a task failed, for `explain` and `audit`."""

from msgspec.structs import replace

from moorage.cli.inspection.course import Course, Leg
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.remedies import leave_it_to_moorage
from moorage.cli.inspection.site import peek
from moorage.cli.inspection.snapshot import MOORAGE, Snapshot
from moorage.cli.inspection.task_runs import Attempt, Fate
from moorage.cli.inspection.timeouts import last_wait, timeout_finding
from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.pods import Pod
from moorage.model.runs import RunRecord
from moorage.model.sizes import Size
from moorage.model.wording import mebibytes
from moorage.placement.state.groups import RunState

MOST_FAILURES = 50
_DISRUPTIONS = {
    "DeletionByPodGC": Fate.NODE_LOST,
    "DeletionByTaintManager": Fate.NODE_LOST,
    "TerminationByKubelet": Fate.NODE_LOST,
    "PreemptionByScheduler": Fate.DISRUPTED,
    "EvictionByEvictionAPI": Fate.DISRUPTED,
}
_RETRY = "Start the run again, and give the task `retries` so that it outlives this."


async def note_disruptions(client: Client, course: Course) -> None:
    """Tekton reports the exit code of a step that was stopped from outside. Only the pod says who stopped it."""
    for leg in [leg for leg in course.legs if leg.attempt.fate is Fate.FAILED][:MOST_FAILURES]:
        pod = leg.pod and await peek(client, path("v1", "pods", leg.pod.namespace, leg.pod.name))
        for condition in (pod["status"].get("conditions") or ()) if pod else ():
            if condition["type"] == "DisruptionTarget" and (fate := _DISRUPTIONS.get(condition.get("reason"))):
                leg.attempt = replace(leg.attempt, fate=fate, said=condition.get("message") or condition["reason"])


def failures(snapshot: Snapshot, state: RunState, course: Course, run: Manifest) -> list[Finding]:
    """`run` is the object of a run that has failed. Tasks with the same reason share a finding."""
    wait = last_wait(state.run, (run["metadata"].get("annotations") or {}).get(names.LAST_WAIT, ""))
    findings: dict[str, Finding] = {}
    is_ours = snapshot.placer(state) == MOORAGE or course.was_observed
    sizes = course.record.sizes if course.record else {}
    for leg in sorted((leg for leg in course.legs if leg.is_last), key=lambda leg: leg.end):
        if leg.attempt.fate is Fate.TIMED_OUT:
            finding: Finding | None = timeout_finding(leg.task, leg.facts, wait, leg.usual.seconds)
        elif leg.attempt.is_out_of_memory:
            finding = out_of_memory(snapshot, state.run, leg.task, leg.attempt, leg.pod, sizes.get(leg.task), is_ours)
        else:
            finding = _other_failure(leg)
        if finding:
            same = findings.setdefault(finding.reason, finding)
            same.tasks = sorted({*same.tasks, leg.task})
    return list(findings.values())


def out_of_memory(
    snapshot: Snapshot, run: RunRecord, task: str, attempt: Attempt, pod: Pod | None, size: Size | None, is_ours: bool
) -> Finding:
    """`size` is what has been learned of the task by now. `is_ours` says that Moorage placed the run."""
    node = f"node {pod.node}" if pod else "its node"
    suggest = "`moorage sizes --suggest` prints values" if is_ours else "Set it in the task's computeResources"
    if attempt.fate is Fate.OOM_KILLED and (pod is None or (pod.shortage and pod.shortage.memory)):
        limit = f" of {mebibytes(pod.shortage.memory)}" if pod and pod.shortage else ""
        doubt = "" if pod else " Its pod is gone, so it may instead have had no limit, on a node that was full."
        cause = f"Task {task} was killed at its memory limit{limit}.{doubt}"
        return Finding([task], "KilledAtLimit", cause, [f"Raise the limit, which no node can make up for. {suggest}."])
    fate = "evicted" if attempt.fate is Fate.EVICTED else "killed"
    used = f" It was using {mebibytes(attempt.memory)}." if attempt.memory else ""
    cause = f"Task {task} was {fate} because {node} ran out of memory.{used}"
    fixes = [f"Request the memory that the task uses. {suggest}."]
    if is_ours and size and size.likely:
        learned = f"Moorage has learned from this, and counts {mebibytes(size.likely)} for the task"
        fixes.insert(0, f"Start the run again. {learned}.")
    elif not is_ours:
        fixes.append(leave_it_to_moorage(snapshot, run.namespace, "learns what each task uses, and makes room for it"))
    return Finding([task], "Evicted", cause, fixes)


def _other_failure(leg: Leg) -> Finding | None:
    task, said = leg.task, leg.attempt.said.strip()
    if leg.attempt.fate is Fate.NODE_LOST:
        node = f"Node {leg.pod.node}" if leg.pod and leg.pod.node else "Its node"
        cause = f"Task {task} failed through no error of its own. {node} was lost or shut down: {said}"
        return Finding([task], "NodeLost", cause, [_RETRY])
    if leg.attempt.fate is Fate.DISRUPTED:
        return Finding([task], "Disrupted", f"Task {task} was stopped from outside: {said}", [_RETRY])
    if leg.attempt.fate is not Fate.FAILED:
        return None
    if not leg.placed or not leg.attempt.steps_started:
        return Finding([task], "TaskFailed", f"Task {task} could not start: {said}", ["Correct that, and run again."])
    is_signal = leg.pod is None and any(f"code {code}" in said for code in (137, 143))
    doubt = " That code is a signal's, and only the pod could have said who sent it." * is_signal
    cause = f"Task {task} failed by its own error: {said.rstrip('.')}.{doubt}"
    return Finding([task], "TaskFailed", cause, [f"Read its log. See: tkn taskrun logs {leg.task_run}"])
