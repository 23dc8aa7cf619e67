"""What went wrong with a run for want of the right node."""

import time
from collections.abc import Iterator

from msgspec import Struct

from moorage.cli.audit.history import History
from moorage.cli.audit.traces import RunTrace, TaskTrace
from moorage.cli.inspection.diagnosis import Diagnosis
from moorage.cli.inspection.endings import out_of_memory
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.remedies import leave_it_to_moorage
from moorage.cli.inspection.snapshot import MOORAGE, Snapshot
from moorage.cli.inspection.timeouts import last_wait, timeout_finding
from moorage.kube.client import Client
from moorage.model.resources import NOTHING, Resources
from moorage.model.sizes import MI
from moorage.model.times import format_duration
from moorage.placement.state.fit import shortage
from moorage.placement.state.learned import learned_for

_LASTING = frozenset({
    "AssistantOnWrongNode", "AssistantOnFullNode", "AssistantOnUnusableNode", "RoomTaken", "MultiAttach",
    "ControllerDown", "NoSuitableNode", "VolumeCannotMove",
})  # fmt: skip
"""These do not end by themselves, so they count however young the wait is."""
_NOT_ABOUT_NODES = frozenset({"OverQuota", "OtherGate", "AssistantMissing"})


class Trouble(Struct, rename="camel"):
    namespace: str
    run: str
    tasks: list[str]
    reason: str
    cause: str
    seconds: int | None
    """How long the task waited."""
    placement: bool
    """Whether another choice of node, or held room, could have spared the run this."""
    remedy: str = ""


class Troubles:
    def __init__(self, client: Client, snapshot: Snapshot, history: History, long_wait: float) -> None:
        self._diagnosis = Diagnosis(client, snapshot)
        self._snapshot, self._history, self._long_wait = snapshot, history, long_wait
        self._sizes = {state.allocatable for state in snapshot.cluster.nodes.values() if state.node}

    async def stuck(self, trace: RunTrace) -> list[Trouble]:
        state = self._snapshot.states.get(trace.run.uid)
        if state is None or trace.run.done:
            return []
        found = []
        for finding in await self._diagnosis.of(state):
            tasks = [task for task in trace.tasks if task.name in finding.tasks]
            since = [pod.created for task in tasks for pod in task.pods if pod.live]
            since += [part.created for part in state.parts if part.over_quota and part.pipeline_task in finding.tasks]
            waited = time.time() - min(since, default=time.time())
            if finding.reason in _LASTING or waited >= self._long_wait:
                found.append(self._trouble(trace, finding, waited, _largest(tasks)))
        return found

    def timed_out(self, trace: RunTrace) -> Trouble | None:
        """A task that ran out of time on a node is no matter of placement."""
        tasks = [task for task in trace.tasks if task.facts.timed_out_without_node]
        if not tasks:
            return None
        facts, wait = tasks[0].facts, last_wait(trace.run, trace.pipelines[0].last_wait)
        finding = timeout_finding(tasks[0].name, facts, wait)
        finding.tasks = sorted({task.name for task in tasks})
        return self._trouble(trace, finding, facts.ended - facts.started, _largest(tasks))

    def ran_out_of_memory(self, trace: RunTrace) -> Trouble | None:
        """Also where a retry made up for it. Learned sizes need no shared claim, so any run could be spared this."""
        lost = [(task, attempt) for task in trace.tasks for attempt in task.facts.attempts if attempt.is_out_of_memory]
        if not lost:
            return None
        (task, attempt), is_ours = lost[0], self._has_moorage(trace)
        pod = next((pod for pod in task.pods if pod.name == attempt.pod), None)
        size = learned_for(self._snapshot.cluster, trace.run).get(task.name)
        finding = out_of_memory(self._snapshot, trace.run, task.name, attempt, pod, size, is_ours)
        finding.tasks = sorted({task.name for task, _ in lost})
        needed = Resources({"memory": attempt.memory * MI})
        trouble = self._trouble(trace, finding, None, needed)
        trouble.placement = finding.reason == "Evicted" and self._could_fit(needed) and not is_ours
        return trouble

    def waited_long(self, trace: RunTrace) -> Trouble | None:
        waits = (
            (self._history.waits.get(pod.uid, 0), task.name, pod.node) for task in trace.tasks for pod in task.pods
        )
        seconds, task, node = max(waits, default=(0, "", ""))
        if not node or seconds < self._long_wait:
            return None
        cause = f"Task {task} waited {format_duration(seconds)} before it got node {node}."
        return self._trouble(trace, Finding([task], "WaitedLong", cause), seconds, NOTHING)

    def node_too_small(self, trace: RunTrace) -> Trouble | None:
        """Only an assistant keeps a run on a node that cannot take one of its tasks."""
        for node, tasks in _by_assistants_node(trace):
            state = self._snapshot.cluster.node_state(node)
            for task, size in self._sizes_beside(trace, tasks) if state.node else ():
                if short := shortage(size, state.allocatable):
                    cause = f"The assistant tied the run to node {node}, which has {short} that task {task} needs."
                    which = "chooses a node by all of a run's tasks"
                    fix = leave_it_to_moorage(self._snapshot, trace.run.namespace, which)
                    return self._trouble(trace, Finding([task], "NodeTooSmall", cause, [fix]), None, size)
        return None

    def lost_its_node(self, trace: RunTrace) -> bool:
        """Whether a task never got a node, and nothing says any longer how large the assistant's node was."""
        if not any(task.facts.assistant and task.facts.timed_out_without_node for task in trace.tasks):
            return False
        return not any(self._snapshot.cluster.node_state(node).node for node, _ in _by_assistants_node(trace))

    def _sizes_beside(self, trace: RunTrace, tasks: list[TaskTrace]) -> Iterator[tuple[str, Resources]]:
        """Of the tasks that follow one assistant and have had no node, those that are yet to come included."""
        yield from ((task.name, _largest([task])) for task in tasks if not any(pod.node for pod in task.pods))
        if trace.run.done:
            return
        mounted = {claim for task in tasks for claim in task.facts.claims}
        shared = {binding.claim for binding in trace.bindings if any(map(binding.is_named, mounted))}
        begun = {task.name for task in trace.tasks} | trace.run.skipped
        for task in self._snapshot.mirror.predictions(trace.run)[0].tasks:
            if task.pods and task.pipeline_task not in begun and any(claim.name in shared for claim in task.claims):
                yield task.pipeline_task, task.requests

    def _trouble(self, trace: RunTrace, finding: Finding, seconds: float | None, size: Resources) -> Trouble:
        run, could_fit = trace.run, self._could_fit(size)
        cause = finding.cause + " No node of this cluster is large enough for it." * bool(size and not could_fit)
        is_about_nodes = could_fit and trace.is_tied and finding.reason not in _NOT_ABOUT_NODES
        placement = is_about_nodes and not self._has_moorage(trace)
        waited = None if seconds is None else max(int(seconds), 0)
        return Trouble(run.namespace, run.name, finding.tasks, finding.reason, cause, waited, placement, finding.remedy)

    def _could_fit(self, size: Resources) -> bool:
        snapshot = self._snapshot
        return not snapshot.sees_nodes or bool(snapshot.cluster.autoscalers) or any(map(size.fits, self._sizes))

    def _has_moorage(self, trace: RunTrace) -> bool:
        state = self._snapshot.states.get(trace.run.uid)
        if trace.run.waits or any(pod.pinned for task in trace.tasks for pod in task.pods):
            return True
        return state is not None and self._snapshot.placer(state) == MOORAGE


def _largest(tasks: list[TaskTrace]) -> Resources:
    largest = NOTHING
    for task in tasks:
        largest |= task.pods[0].requests if task.pods else task.facts.requests or NOTHING
    return largest


def _by_assistants_node(trace: RunTrace) -> Iterator[tuple[str, list[TaskTrace]]]:
    """An assistant that is evicted may go elsewhere, so its node is that of the last pod that followed it."""
    followers: dict[str, list[TaskTrace]] = {}
    for task in trace.tasks:
        if task.facts.assistant:
            followers.setdefault(task.facts.assistant, []).append(task)
    for tasks in followers.values():
        if bound := [pod for task in tasks for pod in task.pods if pod.node and not pod.pinned]:
            yield max(bound, key=lambda pod: pod.created).node, tasks
