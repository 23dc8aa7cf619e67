"""Room by node, and where each run is or what it waits for."""

from msgspec import Struct

from moorage.cli.inspection.site import Leadership
from moorage.cli.inspection.snapshot import Snapshot
from moorage.model.resources import PODS, Resources
from moorage.model.wording import scheduler_said
from moorage.placement.state.groups import UNKNOWN_KIND, RunState
from moorage.placement.state.node import NodeState

CONTROLLER_DOWN = "ControllerDown"


class NodeStatus(Struct, rename="camel"):
    name: str
    state: str
    allocatable: Resources
    used: Resources
    held: Resources
    free: Resources
    runs: list[str]


class RunStatus(Struct, rename="camel"):
    kind: str
    namespace: str
    name: str
    created: float
    placed_by: str
    state: str
    nodes: list[str]
    kept: Resources
    """The room that is its own on those nodes, its running pods included."""
    reason: str
    message: str
    place_in_queue: int | None = None
    """From 1, among the runs of all namespaces that wait for a node."""


class Status(Struct, rename="camel"):
    controller: Leadership
    nodes: list[NodeStatus] | None
    """None where the user may not read nodes and all pods."""
    runs: list[RunStatus]


def status(snapshot: Snapshot, namespace: str | None) -> Status:
    """Of the runs in one namespace, or with None in all."""
    states = [state for state in snapshot.states.values() if state.run.kind != UNKNOWN_KIND]
    runs = sorted((run_status(snapshot, s) for s in states), key=lambda run: (run.namespace, run.created, run.name))
    on_node: dict[str, list[str]] = {}
    for run in runs:
        for node in run.nodes:
            on_node.setdefault(node, []).append(f"{run.namespace}/{run.name}")
    rooms = sorted(snapshot.cluster.nodes.items())
    nodes = [_node_status(room, on_node.get(name, [])) for name, room in rooms if room.node]
    shown = [run for run in runs if namespace in (None, run.namespace)]
    return Status(snapshot.site.leadership, nodes if snapshot.sees_nodes else None, shown)


def used_on(room: NodeState) -> Resources:
    return room.others() + Resources.total(pod.demand for pod in room.pods.values())


def _node_status(room: NodeState, runs: list[str]) -> NodeStatus:
    assert room.node
    state = ("Ready" if room.node.ready else "NotReady") + (",Cordoned" if room.node.cordoned else "")
    used = used_on(room)
    return NodeStatus(room.name, state, room.allocatable, used, room.held, room.allocatable - used - room.held, runs)


def run_status(snapshot: Snapshot, state: RunState) -> RunStatus:
    run, placements = state.run, snapshot.placements(state)
    nodes = sorted({placement.node for placement in placements} | {pod.node for pod in state.pods if pod.node})
    kept = Resources.total(placement.need for placement in placements).without(PODS)
    reason, message = _wait_of(snapshot, state)
    busy = any(pod.node for pod in state.pods)
    phase = "Ending" if run.done else "Waiting" if reason else "Running" if busy else "Idle"
    placer = snapshot.placer(state)
    place = snapshot.places.get(run.uid)
    return RunStatus(run.kind, run.namespace, run.name, run.created, placer, phase, nodes, kept, reason, message, place)


def _wait_of(snapshot: Snapshot, state: RunState) -> tuple[str, str]:
    gone, unbound = snapshot.site.leadership.gone, [pod for pod in state.pods if not pod.node]
    if gone and any(pod.gated for pod in unbound):
        return CONTROLLER_DOWN, "Its pods are gated, and no controller leads. Start it, or run `moorage release`."
    if state.run.waiting and not gone:
        reason, _, message = state.run.waiting.partition(": ")
        return reason, message
    for pod in unbound:
        if pod.refused:
            return "Unschedulable", f"Task {snapshot.task_name(pod)}: {scheduler_said(pod)}"
    for part in state.parts:
        if part.over_quota:
            return "OverQuota", f"A ResourceQuota has no room for task {part.pipeline_task or part.name}."
    for pod in unbound:
        if pod.other_gates:
            return "OtherGate", f"Task {snapshot.task_name(pod)} has a scheduling gate that is not Moorage's."
    return ("Placing", f"Task {snapshot.task_name(unbound[0])} is about to get a node.") if unbound else ("", "")
