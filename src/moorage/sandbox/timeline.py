"""Reads the timeline of a trial from the sandbox's history."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from moorage.model import names
from moorage.model.resources import NOTHING, Resources
from moorage.model.tasks import Run
from moorage.model.timeline import (
    ASSISTANT,
    MOORAGE,
    Decision,
    FaultReport,
    Happening,
    Held,
    NodeLane,
    PodSpan,
    RunOutcome,
    Timeline,
    WaitSpan,
)
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.guesses import made_up_results, skipped_tasks
from moorage.sandbox.history import History, PodRecord, RunRecord
from moorage.sandbox.view import condition_of, is_owned_by, labels_of, objection

AUTOSCALERS = ("cluster-autoscaler", "karpenter")
FATES = {"PreemptionByScheduler": "preempted", "DeletionByPodGC": "lost", "TerminationByKubelet": "shut down"}
BLINK_SECONDS = 0.1
"""A hold is replaced by making the new one and then deleting the old. So short an overlap is left out of `held`."""

Stretch = tuple[float, float, Resources]


def timeline_of(
    sandbox: Sandbox,
    zero: float,
    notes: list[str],
    unfinished: str,
    causes: Mapping[str, str],
    predicted: Sequence[Run],
) -> Timeline:
    """`unfinished` is the outcome of a run that has not ended, and `causes` says why by the run's UID."""
    reader, history = _Reader(sandbox, zero), sandbox.history
    runs = [reader.run(run, unfinished, causes.get(run.uid, ""), predicted) for run in history.runs.values()]
    faults = [FaultReport(reader.at(f.time), f.kind, f.node, f.pod, f.message) for f in history.faults]
    ok = bool(runs) and not faults and all(run.outcome == "Succeeded" for run in runs)
    pods = [reader.pod(pod) for pod in history.pods.values()]
    events = [Happening(reader.at(t), node, what) for t, node, what in sorted(happenings(history)) if t >= zero]
    placed_by = MOORAGE if sandbox.controllers else ASSISTANT
    return Timeline(ok, sandbox.plane.version, reader.end, notes, runs, reader.nodes(), pods, events, faults, placed_by)


def happenings(history: History) -> Iterator[tuple[float, str, str]]:
    """The time, the node if there is one, and what happened."""
    yield from ((change.time, change.node, change.what) for change in history.changes)
    for event in history.events:
        if event.source in AUTOSCALERS:
            yield event.time, "", f"{event.source} on {event.name}: {event.message}"
    for pod in history.pods.values():
        reason = condition_of(pod.manifest, "DisruptionTarget").get("reason")
        if reason and (when := pod.ended or pod.deleted):
            is_for_memory = pod.manifest["status"].get("reason") == "Evicted"
            fate = "evicted for memory" if is_for_memory else FATES.get(reason, "evicted")
            yield when, pod.node, f"pod {pod.name} {fate}"


class _Reader:
    def __init__(self, sandbox: Sandbox, zero: float) -> None:
        self._sandbox, self._history, self._zero = sandbox, sandbox.history, zero
        self._now = time.monotonic()
        self.end = self.at(self._now)
        self._objections = {
            event.uid: objection(event.message)
            for event in sandbox.events(reason="FailedScheduling")
            if event.source not in AUTOSCALERS
        }

    def at(self, moment: float) -> float:
        return round(moment - self._zero, 3)

    def maybe(self, moment: float | None) -> float | None:
        return None if moment is None else self.at(moment)

    def pod(self, pod: PodRecord) -> PodSpan:
        return PodSpan(
            pod.name,
            pod.namespace,
            pod.role,
            pod.run,
            pod.task,
            pod.nominated_node if pod.role == "hold" else pod.node,
            pod.requests.to_manifest(),
            list(pod.claims),
            pod.phase,
            self.at(pod.created),
            self.maybe(pod.ungated),
            self.maybe(pod.bound),
            self.maybe(pod.started),
            self.maybe(pod.ended),
            self.maybe(pod.deleted),
            self._objections.get(pod.uid, ""),
            self.maybe(pod.finished),
        )

    def run(self, run: RunRecord, unfinished: str, cause: str, predicted: Sequence[Run]) -> RunOutcome:
        outcome = {True: "Succeeded", False: "Failed", None: unfinished}[run.succeeded]
        message = {True: run.message, False: self._failure(run), None: cause}[run.succeeded]
        pods = self._sandbox.pods(namespace=run.namespace, run=run.name, role="task")
        nodes = list(dict.fromkeys(pod.node for pod in pods if pod.node))
        waits = [
            WaitSpan(self.at(w.began), self.at(w.ended or self._now), *w.text.partition(": ")[::2]) for w in run.waits
        ]
        waited = {wait.reason for wait in waits}
        decisions = [
            Decision(self.at(event.time), event.reason, event.message)
            for event in self._sandbox.events(uid=run.uid)
            if names.COMPONENT in event.source and event.reason not in waited
        ]
        created, ended = self.at(run.created), self.maybe(run.ended)
        made_up = made_up_results(run, self._sandbox.view)
        story = decisions, waits, skipped_tasks(run, made_up, predicted), made_up
        return RunOutcome(run.kind, run.name, run.namespace, outcome, message, created, ended, nodes, *story)

    def _failure(self, run: RunRecord) -> str:
        """A PipelineRun only counts its failed tasks. Each TaskRun says why."""
        found = [
            f"Task {labels_of(task_run).get(names.PIPELINE_TASK)}: {condition.get('message') or 'it failed'}"
            for task_run in self._sandbox.view.task_runs
            if is_owned_by(task_run, run.uid)
            and (condition := condition_of(task_run, "Succeeded")).get("status") == "False"
        ]
        parts = found[:3]
        if run.reason != "Failed" or not found:
            parts.insert(0, f"{run.reason}: {run.message}")
        return " ".join(f"{part.strip().rstrip('.')}." for part in parts)

    def nodes(self) -> list[NodeLane]:
        holds: defaultdict[str, list[Stretch]] = defaultdict(list)
        for hold in self._sandbox.pods(role="hold"):
            for node, stretch in stretches_of(hold, self._now):
                holds[node].append(stretch)
        return [
            NodeLane(
                record.node.name,
                record.node.allocatable.to_manifest(),
                record.node.labels,
                self.at(record.added),
                self.maybe(record.removed),
                self._held(holds[record.node.name]),
            )
            for record in self._history.nodes.values()
        ]

    def _held(self, holds: Sequence[Stretch]) -> list[Held]:
        return [Held(self.at(start), self.at(end), size.to_manifest()) for start, end, size in summed(holds)]


def stretches_of(hold: PodRecord, now: float) -> Iterator[tuple[str, Stretch]]:
    """The hold's life, cut at each nomination and each resize, with the node that it was nominated for."""
    last = hold.deleted or now
    for (start, node), (end, _) in pairwise([*hold.nominations, (last, "")]):
        for (since, size), (until, _) in pairwise([*hold.sizes, (last, NOTHING)]):
            if since < end and start < until:
                yield node, (max(start, since), min(end, until), size)


def summed(holds: Sequence[Stretch]) -> list[Stretch]:
    """How much is held over time, without the moments in which a new hold overlaps the one that it replaces."""
    steps = [
        (start, end, Resources.total(size for since, until, size in holds if since <= start < until))
        for start, end in pairwise(sorted({moment for hold in holds for moment in hold[:2]}))
    ]
    found: list[Stretch] = []
    for (start, end, size), (_, _, following) in pairwise([*steps, (0.0, 0.0, NOTHING)]):
        before = found[-1][2] if found else NOTHING
        is_overlap = end - start < BLINK_SECONDS and before and following and (before | following).fits(size)
        if found and (size == before or (is_overlap and size != following)):
            found[-1] = (found[-1][0], end, before)
        else:
            found.append((start, end, size))
    return [stretch for stretch in found if stretch[2]]
