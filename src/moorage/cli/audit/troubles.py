"""What went wrong with a run for want of the right node."""

import time
from collections.abc import Iterator

from msgspec import Struct

from moorage.cli.audit.history import History
from moorage.cli.audit.traces import RunTrace, TaskTrace
from moorage.cli.inspection.explain import findings_of
from moorage.cli.inspection.snapshot import MOORAGE, Snapshot
from moorage.cli.inspection.timeouts import without_node
from moorage.kube.client import Client
from moorage.model.resources import NOTHING, Resources
from moorage.model.times import format_duration
from moorage.placement.state.fit import shortage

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


class Troubles:
    def __init__(self, snapshot: Snapshot, history: History, long_wait: float) -> None:
        self._snapshot, self._history, self._long_wait = snapshot, history, long_wait
        self._sizes = {state.allocatable for state in snapshot.cluster.nodes.values() if state.node}

    async def stuck(self, client: Client, trace: RunTrace) -> list[Trouble]:
        state = self._snapshot.states.get(trace.run.uid)
        if state is None or trace.run.done:
            return []
        found = []
        for finding in await findings_of(client, self._snapshot, state):
            tasks = [task for task in trace.tasks if task.name in finding.tasks]
            since = [pod.created for task in tasks for pod in task.pods if pod.live]
            since += [part.created for part in state.parts if part.over_quota and part.pipeline_task in finding.tasks]
            waited = time.time() - min(since, default=time.time())
            if finding.reason in _LASTING or waited >= self._long_wait:
                size = _largest(tasks)
                found.append(self._trouble(trace, finding.tasks, finding.reason, finding.cause, waited, size))
        return found

    def timed_out(self, trace: RunTrace) -> Trouble | None:
        """A task that ran out of time on a node is no matter of placement."""
        tasks = [task for task in trace.tasks if task.facts.timed_out_without_node]
        if not tasks:
            return None
        facts, names = tasks[0].facts, sorted({task.name for task in tasks})
        cause = without_node(tasks[0].name, facts)
        return self._trouble(trace, names, "TimedOutWithoutNode", cause, facts.ended - facts.started, _largest(tasks))

    def waited_long(self, trace: RunTrace) -> Trouble | None:
        waits = (
            (self._history.waits.get(pod.uid, 0), task.name, pod.node) for task in trace.tasks for pod in task.pods
        )
        seconds, task, node = max(waits, default=(0, "", ""))
        if not node or seconds < self._long_wait:
            return None
        cause = f"Task {task} waited {format_duration(seconds)} before it got node {node}."
        return self._trouble(trace, [task], "WaitedLong", cause, seconds, NOTHING)

    def node_too_small(self, trace: RunTrace) -> Trouble | None:
        """Only an assistant keeps a run on a node that cannot take one of its tasks."""
        for node, tasks in _by_assistants_node(trace):
            state = self._snapshot.cluster.node_state(node)
            for task, size in self._sizes_beside(trace, tasks) if state.node else ():
                if short := shortage(size, state.allocatable):
                    cause = f"The assistant tied the run to node {node}, which has {short} that task {task} needs."
                    return self._trouble(trace, [task], "NodeTooSmall", cause, None, size)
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

    def _trouble(
        self, trace: RunTrace, tasks: list[str], reason: str, cause: str, seconds: float | None, size: Resources
    ) -> Trouble:
        snapshot, run = self._snapshot, trace.run
        could_fit = not snapshot.sees_nodes or snapshot.cluster.autoscalers or any(map(size.fits, self._sizes))
        if size and not could_fit:
            cause += " No node of this cluster is large enough for it."
        state = snapshot.states.get(run.uid)
        has_moorage = any(pod.pinned for task in trace.tasks for pod in task.pods) or (
            state is not None and snapshot.placer(state) == MOORAGE
        )
        placement = bool(could_fit) and trace.is_tied and not has_moorage and reason not in _NOT_ABOUT_NODES
        waited = None if seconds is None else max(int(seconds), 0)
        return Trouble(run.namespace, run.name, tasks, reason, cause, waited, placement)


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
