"""Room by node, and where each run is or what it waits for."""

from msgspec import Struct

from moorage.cli.inspection.diagnosis import Diagnosis
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.node_verdicts import used_on
from moorage.cli.inspection.site import Leadership
from moorage.cli.inspection.snapshot import Snapshot
from moorage.model.resources import PODS, Resources
from moorage.placement.starts import Start
from moorage.placement.state.groups import UNKNOWN_KIND, RunState
from moorage.placement.state.node import NodeState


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
    expected_start: Start | None = None


class Status(Struct, rename="camel"):
    controller: Leadership
    nodes: list[NodeStatus] | None
    """None where the user may not read nodes and all pods."""
    runs: list[RunStatus]


async def status(diagnosis: Diagnosis, snapshot: Snapshot, namespace: str | None) -> Status:
    """Of the runs in one namespace, or with None in all."""
    states = [state for state in snapshot.states.values() if state.run.kind != UNKNOWN_KIND]
    states.sort(key=lambda state: (state.run.namespace, state.run.created, state.run.name))
    on_node: dict[str, list[str]] = {}
    for state in states:
        for node in _nodes_of(snapshot, state):
            on_node.setdefault(node, []).append(str(state.run))
    rooms = sorted(snapshot.cluster.nodes.items())
    nodes = [_node_status(room, on_node.get(name, [])) for name, room in rooms if room.node]
    asked = [state for state in states if namespace in (None, state.run.namespace)]
    shown = [_run_status(snapshot, state, [] if state.run.done else await diagnosis.of(state)) for state in asked]
    return Status(snapshot.site.leadership, nodes if snapshot.sees_nodes else None, shown)


def _node_status(room: NodeState, runs: list[str]) -> NodeStatus:
    assert room.node
    state = ("Ready" if room.node.ready else "NotReady") + (",Cordoned" if room.node.cordoned else "")
    used = used_on(room)
    return NodeStatus(room.name, state, room.allocatable, used, room.held, room.allocatable - used - room.held, runs)


def _nodes_of(snapshot: Snapshot, state: RunState) -> list[str]:
    return sorted({each.node for each in snapshot.placements(state)} | {pod.node for pod in state.pods if pod.node})


def state_of(state: RunState, findings: list[Finding]) -> str:
    busy = any(pod.node for pod in state.pods)
    return "Ending" if state.run.done else "Waiting" if findings else "Running" if busy else "Idle"


def _run_status(snapshot: Snapshot, state: RunState, findings: list[Finding]) -> RunStatus:
    run, first = state.run, findings[0] if findings else Finding([], "", "")
    kept = Resources.total(placement.need for placement in snapshot.placements(state)).without(PODS)
    where = snapshot.placer(state), state_of(state, findings), _nodes_of(snapshot, state), kept
    wait = first.reason, first.message, snapshot.places.get(run.uid), first.expected_start
    return RunStatus(run.kind, run.namespace, run.name, run.created, *where, *wait)
