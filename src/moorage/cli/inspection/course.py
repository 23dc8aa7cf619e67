"""Where a run's time went: each attempt of each task, beside what is usual for it."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from moorage.cli.inspection.site import peek, peek_all
from moorage.cli.inspection.snapshot import Snapshot
from moorage.cli.inspection.task_runs import Attempt, Fate, TaskRunFacts, read_task_run
from moorage.kube.client import Client
from moorage.kube.histories import read_record
from moorage.kube.paths import path
from moorage.model import names, samples
from moorage.model.errors import Manifest
from moorage.model.pods import Pod
from moorage.model.quantity import format_quantity
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.samples import TaskHistory, short_id
from moorage.model.sizes import MI, Size
from moorage.model.times import format_duration, format_time
from moorage.model.waits import waits_in
from moorage.model.wording import counted, listing
from moorage.placement.learning.estimate import estimate
from moorage.placement.state.groups import RunState
from moorage.placement.state.learned import task_name

NOTICEABLE = 5
"""Seconds. Moorage tells a run of no shorter wait, and stamps are whole seconds from several clocks."""
SLOWER = 1.25
"""A task that has taken this many times its usual time is named."""


class Leg(Struct):
    """One attempt of one task. Times are by the wall clock."""

    task: str
    task_run: str
    facts: TaskRunFacts
    attempt: Attempt
    number: int
    pod: Pod | None
    usual: Size
    """As learned from the pipeline's other runs."""
    memory: int | None
    """The Mi that it was seen to use."""
    end: float
    timed: int | None = None
    """The seconds for which Moorage saw it on its node."""
    waited_for: str | None = None

    @property
    def is_last(self) -> bool:
        return self.number == len(self.facts.attempts)

    @property
    def placed(self) -> float | None:
        """When it got its node or, where nothing says so any more, when its first step began. None if it never ran."""
        if self.pod and self.pod.node and self.pod.started:
            return max(self.pod.started, self.attempt.started)
        if self.timed:
            return max(self.end - self.timed, self.attempt.started)
        return max(self.attempt.steps_started, self.attempt.started) if self.attempt.steps_started else None

    @property
    def waited(self) -> float:
        return max((self.placed or self.end) - self.attempt.started, 0)

    @property
    def ran(self) -> float | None:
        return max(self.end - self.placed, 0) if self.placed else None


class TaskCourse(Struct, rename="camel"):
    """A leg, for people and scripts. None stands for unknown."""

    task: str
    task_run: str
    attempt: int
    result: Fate
    node: str | None
    started: str
    waited_seconds: int
    waited_for: str | None
    seconds: int | None
    usual_seconds: int | None
    memory: str | None
    usual_memory: str | None

    @classmethod
    def of(cls, leg: Leg) -> "TaskCourse":
        memory, usual = (format_quantity(mi * MI) if mi else None for mi in (leg.memory, leg.usual.typical))
        return cls(
            leg.task,
            leg.task_run,
            leg.number,
            leg.attempt.fate,
            (leg.pod.node or None) if leg.pod else None,
            format_time(leg.attempt.started),
            round(leg.waited),
            leg.waited_for,
            None if leg.ran is None else round(leg.ran),
            leg.usual.seconds or None,
            memory,
            usual,
        )


class Spent(Struct, rename="camel"):
    """Seconds. The last three add up to the first."""

    total: int
    running: int
    waiting: int
    """While a task was due, and none ran."""
    other: int
    """Before, between and after its TaskRuns, as for a custom task or an approval."""


class Course(Struct):
    legs: list[Leg]
    """In the order of their starts."""
    record: samples.Record | None
    began: float
    end: float
    was_observed: bool
    """Whether Moorage has learned from the run, or has told it of a wait."""

    @property
    def spent(self) -> Spent:
        running = _covered([(leg.placed, leg.end) for leg in self.legs if leg.placed])
        busy = _covered([(leg.attempt.started, leg.end) for leg in self.legs])
        total = max(round(self.end - self.began), busy)
        return Spent(total, running, busy - running, total - busy)


async def course_of(client: Client, snapshot: Snapshot, state: RunState) -> Course:
    run, cluster = state.run, snapshot.cluster
    facts, record = await asyncio.gather(_task_runs(client, state), _record(client, run))
    end = run.ended or time.time()
    waits, legs = waits_in(run.waits, end), []
    parts = [part for part in state.parts if part.uid in facts]
    attempts = Counter(task_name(cluster, part.uid) for part in parts for _ in facts[part.uid].attempts)
    for part in parts:
        name, own = task_name(cluster, part.uid), facts[part.uid]
        history = record.tasks.get(name, TaskHistory()) if record else TaskHistory()
        usual = estimate([sample for sample in history.samples if sample.run != short_id(run.uid)])
        seen = next((sample for sample in history.samples if sample.run == short_id(run.uid)), None)
        pods = {pod.name: pod for pod in cluster.owned_pods[part.uid]}
        for number, attempt in enumerate(own.attempts, 1):
            memory = attempt.memory or (seen.memory if seen and number == len(own.attempts) else None)
            leg = Leg(name, part.name, own, attempt, number, pods.get(attempt.pod), usual, memory, attempt.ended or end)
            # A sample has the longest time of a matrix's pods and of a task's retries.
            is_its_own = attempts[name] == 1 and attempt.fate is Fate.SUCCEEDED
            leg.timed = seen.seconds if seen and is_its_own else None
            leg.waited_for = _waited_for(leg, waits)
            legs.append(leg)
    legs.sort(key=lambda leg: (leg.attempt.started, leg.task_run))
    taught = (sample.run for task in (record.tasks.values() if record else ()) for sample in task.samples)
    return Course(legs, record, run.started or run.created, end, bool(run.waits) or short_id(run.uid) in taught)


async def _task_runs(client: Client, state: RunState) -> dict[str, TaskRunFacts]:
    """By UID."""
    run = state.run
    objects: list[Manifest] = []
    if run.kind == TASK_RUN:
        objects += filter(None, [await peek(client, path("tekton.dev/v1", "taskruns", run.namespace, run.name))])
    for pipeline in (each for each in (run, *state.parts) if each.kind == PIPELINE_RUN):
        query = {"labelSelector": f"{names.PIPELINE_RUN}={pipeline.name}"}
        objects += await peek_all(client, path("tekton.dev/v1", "taskruns", run.namespace), query)
    return {facts.uid: facts for facts in (read_task_run(msgspec.json.encode(obj)) for obj in objects)}


async def _record(client: Client, run: RunRecord) -> samples.Record | None:
    where = run.subject and path(samples.API_VERSION, samples.PLURAL, run.namespace, run.subject.record_name)
    stored = await peek(client, where) if where else None
    return read_record(stored) if stored else None


def _waited_for(leg: Leg, waits: Sequence[tuple[float, float, str]]) -> str | None:
    """The reason that the run was told for most of that time, or else what the stamps show."""
    if leg.waited < NOTICEABLE:
        return None
    began, ended = leg.attempt.started, leg.attempt.started + leg.waited
    overlaps: dict[str, float] = {}
    for since, until, reason in waits:
        overlaps[reason] = overlaps.get(reason, 0) + max(min(until, ended) - max(since, began), 0)
    if overlaps and max(overlaps.values()) >= leg.waited / 4:
        return max(overlaps, key=overlaps.__getitem__)
    if leg.pod is None:
        return None
    return "PodCreation" if leg.pod.created - began > leg.waited / 2 else "Scheduler"


def _covered(spans: Sequence[tuple[float, float]]) -> int:
    total = reached = 0.0
    for began, ended in sorted(spans):
        total += max(ended - max(began, reached), 0)
        reached = max(reached, ended)
    return round(total)


def what_stands_out(course: Course) -> Iterator[str]:
    """A sentence for each of the largest losses of time."""
    losses: list[tuple[float, str]] = []
    for leg in course.legs:
        task, ran, usual = f"Task {leg.task}", leg.ran or 0, leg.usual.seconds
        if leg.waited >= NOTICEABLE:
            what = f", for {leg.waited_for}" if leg.waited_for else " before its first step" if leg.placed else ""
            losses.append((leg.waited, f"{task} waited {format_duration(leg.waited)}{what}."))
        if not leg.is_last:
            losses.append((ran, f"{task} lost {format_duration(ran)} in attempt {leg.number}: {leg.attempt.fate}."))
        elif usual and ran >= max(SLOWER * usual, usual + NOTICEABLE):
            setup = leg.attempt.steps_started - leg.placed if leg.placed and leg.attempt.steps_started else 0
            why = f" Its images and volumes took {format_duration(setup)} of that." if setup > (ran - usual) / 2 else ""
            said = f"{task} ran for {format_duration(ran)}, where it usually takes {format_duration(usual)}.{why}"
            losses.append((ran - usual, said))
    least = 0.05 * (course.end - course.began)
    yield from (said for seconds, said in sorted(losses, reverse=True)[:3] if seconds >= least)


def what_is_unknown(course: Course, run: Manifest) -> Iterator[str]:
    """`run` is the object of a run that has ended."""
    children = (run.get("status") or {}).get("childReferences") or ()
    found = {leg.task_run for leg in course.legs}
    gone = (child for child in children if child.get("kind") == TASK_RUN and child.get("name") not in found)
    if missing := [child.get("pipelineTaskName", "?") for child in gone]:
        yield f"The TaskRuns of {listing('task', missing)} were pruned or may not be read, so nothing is known of them."
    if pruned := [leg.task for leg in course.legs if leg.placed and not leg.pod]:
        yield (
            f"The pods of {listing('task', pruned)} are gone, so their nodes are not known, and their waits may "
            "include the time for images and volumes."
        )
    if course.legs and course.record is None:
        yield "No history of this pipeline can be read, so its memory and its usual times are not known."
    elif unseen := {leg.task for leg in course.legs if leg.placed and not leg.memory}:
        why = "The metrics API misses short tasks, and a history keeps only the last 20 runs."
        yield f"The memory of {counted(len(unseen), 'task')} is not known. {why}"
