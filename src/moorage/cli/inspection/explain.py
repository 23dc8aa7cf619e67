"""Why a run is where it is, why it waits or failed, and where its time went."""

import difflib
import time
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from moorage.cli.inspection.course import Course, Spent, TaskCourse, course_of, what_is_unknown, what_stands_out
from moorage.cli.inspection.diagnosis import Diagnosis
from moorage.cli.inspection.endings import failures, note_disruptions
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.snapshot import ASSISTANT, MOORAGE, Snapshot
from moorage.cli.inspection.status import state_of
from moorage.cli.inspection.timeouts import TIMED_OUT_WAITING
from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model.errors import InputError, Manifest, MoorageError
from moorage.model.resources import PODS, Resources
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.placement.state.budget import time_left
from moorage.placement.state.groups import RunState

_KINDS = dict.fromkeys(("pipelinerun", "pipelineruns", "pr", "prs"), PIPELINE_RUN)
_KINDS |= dict.fromkeys(("taskrun", "taskruns", "tr", "trs"), TASK_RUN)


class Place(Struct):
    node: str
    running: list[str]
    ended: list[str]
    kept: Resources


class Told(Struct):
    """An Event of Moorage's."""

    time: str
    reason: str
    message: str
    warning: bool


class Explanation(Struct, rename="camel"):
    kind: str
    namespace: str
    name: str
    state: str
    placed_by: str
    tekton_said: str
    places: list[Place]
    findings: list[Finding]
    events: list[Told]
    notes: list[str]
    tasks: list[TaskCourse] = []
    time: Spent | None = None
    stands_out: list[str] = []


def find_run(snapshot: Snapshot, namespace: str, given: str | None) -> RunRecord:
    """`given` is NAME, TYPE/NAME as kubectl prints it, or None for the newest."""
    if given is None:
        if whole := [run for run in snapshot.cluster.runs.values() if run.namespace == namespace and not run.parent]:
            return max(whole, key=lambda run: (run.created, run.name))
        raise MoorageError(f"Namespace {namespace} has no run. Pass -n NAMESPACE.")
    word, slash, name = given.rpartition("/")
    kind = _KINDS.get(word.lower().removesuffix(".tekton.dev"))
    if slash and kind is None:
        raise InputError(f"{given!r} is not a run. Write NAME, pipelinerun/NAME or taskrun/NAME, with -n NAMESPACE.")
    runs = [run for run in snapshot.cluster.runs.values() if kind in (None, run.kind)]
    if found := [run for run in runs if (run.namespace, run.name) == (namespace, name)]:
        return min(found, key=lambda run: run.kind != PIPELINE_RUN)
    hint = "`moorage status -A` lists those in flight."
    if elsewhere := sorted(run.namespace for run in runs if run.name == name):
        hint = f"There is one in {elsewhere[0]}: pass -n {elsewhere[0]}."
    elif close := difflib.get_close_matches(name, [run.name for run in runs if run.namespace == namespace], 1):
        hint = f"Did you mean {close[0]}?"
    raise MoorageError(f"Namespace {namespace} has no {kind or 'run'} {name!r}. {hint}")


def may_be_asked(snapshot: Snapshot, namespace: str, given: str | None) -> set[str]:
    """The UIDs of the PipelineRuns that `given` can lead to. A TaskRun can be of any in the namespace."""
    try:
        return {snapshot.cluster.root_of(find_run(snapshot, namespace, given).uid)}
    except MoorageError:
        return {run.uid for run in snapshot.cluster.runs.values() if run.namespace == namespace}


async def explain(client: Client, snapshot: Snapshot, run: RunRecord, asked: RunRecord) -> tuple[Explanation, Course]:
    """`run` is the outermost run of `asked`. A part of a run is placed with the whole, so the whole is explained."""
    state = snapshot.mirror.runs.state(run.uid) or RunState(run, snapshot.site.options.settings.mode, [], [], [run])
    obj = await client.get(path("tekton.dev/v1", run.kind.lower() + "s", run.namespace, run.name))
    conditions = (obj.get("status") or {}).get("conditions") or ()
    outcome: Manifest = next((c for c in conditions if c.get("type") == "Succeeded"), {})
    phase = {"True": "Succeeded", "False": "Failed"}.get(outcome.get("status", ""))
    if (obj.get("spec") or {}).get("status") == f"{run.kind}Pending":
        phase = "Pending"
    diagnosis, course = Diagnosis(client, snapshot, node_by_node=True), await course_of(client, snapshot, state)
    await note_disruptions(client, course)
    notes = [f"{asked.kind} {asked.name} is a part of this run."] if asked is not run else []
    if run.done:
        findings = failures(snapshot, state, course, obj) if phase == "Failed" else []
        notes += (*_assistant_failures(course), *what_is_unknown(course, obj))
    else:
        findings = await diagnosis.of(state)
        notes += _notes_in_flight(snapshot, state)
    events = [
        Told(e["metadata"]["creationTimestamp"], e.get("reason", ""), e.get("message", ""), e.get("type") == "Warning")
        for e in await diagnosis.lookups.told(run.namespace, run.uid)
    ]
    # Its pods may be gone, as is one that was gated until its timeout.
    kept_waiting = any(finding.reason == TIMED_OUT_WAITING for finding in findings)
    is_ours = kept_waiting or (course.was_observed and not any(leg.pod for leg in course.legs))
    found = Explanation(
        run.kind,
        run.namespace,
        run.name,
        phase or state_of(state, findings),
        MOORAGE if is_ours else snapshot.placer(state),
        ": ".join(filter(None, (outcome.get("reason"), outcome.get("message")))),
        _places(snapshot, state),
        findings,
        events,
        notes,
        list(map(TaskCourse.of, course.legs)),
        course.spent if course.legs else None,
        list(what_stands_out(course)),
    )
    return found, course


def _notes_in_flight(snapshot: Snapshot, state: RunState) -> Iterator[str]:
    if not snapshot.sees_nodes:
        yield "You may not list nodes and all pods, so this leaves out what each node lacks."
    if place := snapshot.places.get(state.run.uid):
        yield f"It is number {place} of {len(snapshot.queue)} in the queue. A later run may fill a gap first."
    if left := time_left(snapshot.cluster, tuple(pod for pod in state.pods if not pod.node), time.time()):
        yield f"{left} Tekton's clock runs while a pod waits."


def _places(snapshot: Snapshot, state: RunState) -> list[Place]:
    pods = sorted(snapshot.task_pods(state), key=lambda pod: (pod.created, pod.name))
    placements = snapshot.placements(state)

    def tasks(node: str, live: bool) -> list[str]:
        return list(dict.fromkeys(snapshot.task_name(pod) for pod in pods if pod.node == node and pod.live == live))

    def kept(node: str) -> Resources:
        return Resources.total(placement.need for placement in placements if placement.node == node).without(PODS)

    nodes = dict.fromkeys([*(pod.node for pod in pods if pod.node), *(placement.node for placement in placements)])
    return [Place(node, tasks(node, True), tasks(node, False), kept(node)) for node in nodes]


def _assistant_failures(course: Course) -> list[str]:
    refused = (leg for leg in course.legs if "more than one PersistentVolumeClaim" in leg.attempt.said)
    return [
        f"Task {leg.task} failed because it mounts several claims, which the {ASSISTANT} refuses in the mode "
        "workspaces, even where Moorage has taken over. Use subPaths of one claim, or set Tekton's flag coschedule to "
        "pipelineruns, or to disabled with Moorage installed."
        for leg in islice(refused, 1)
    ]
