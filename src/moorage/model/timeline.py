"""Where runs' pods went and when, as `moorage try -o json` prints it. Times are seconds since the runs were created."""

from msgspec import Struct

MOORAGE, ASSISTANT = "moorage", "assistant"


class MadeUp(Struct):
    task: str
    result: str
    value: object
    decides: list[str]
    """The tasks whose `when` or matrix reads it."""


class Skip(Struct):
    task: str
    reason: str
    requests: dict[str, str]
    """Of the pod that it would have had, where that is known."""
    rests_on: list[str]
    """The made-up values that its `when` reads: a result as `tasks.TASK.results.NAME`, or a parameter's value."""


class Held(Struct):
    start: float
    end: float
    requests: dict[str, str]


class NodeLane(Struct):
    name: str
    allocatable: dict[str, str]
    labels: dict[str, str]
    added: float
    removed: float | None
    held: list[Held]


class PodSpan(Struct):
    name: str
    namespace: str
    role: str
    run: str
    task: str
    node: str
    """For a hold, the node that it was nominated for."""
    requests: dict[str, str]
    claims: list[str]
    phase: str
    created: float
    ungated: float | None
    bound: float | None
    started: float | None
    ended: float | None
    deleted: float | None
    unschedulable: str
    """The last thing that the scheduler said against it."""
    finished: float | None = None
    """Its final phase, which frees its room. Its containers stopped at `ended`."""


class Decision(Struct):
    time: float
    reason: str
    message: str


class WaitSpan(Struct):
    start: float
    end: float
    reason: str
    message: str


class RunOutcome(Struct):
    kind: str
    name: str
    namespace: str
    outcome: str
    """`Succeeded`, `Failed`, `CannotProceed` or `TimedOut`."""
    message: str
    created: float
    ended: float | None
    nodes: list[str]
    decisions: list[Decision]
    waits: list[WaitSpan]
    skipped: list[Skip] = []
    made_up: list[MadeUp] = []
    made_up_workspaces: list[str] = []
    """Those that nothing in the files binds."""

    @property
    def in_doubt(self) -> list[str]:
        """The tasks of which a made-up value decided whether, or how often, they ran."""
        decided = (task for result in self.made_up for task in result.decides)
        return list(dict.fromkeys([*(skip.task for skip in self.skipped if skip.rests_on), *decided]))


class Happening(Struct):
    time: float
    node: str
    message: str


class FaultReport(Struct):
    time: float
    kind: str
    node: str
    pod: str
    message: str


class Timeline(Struct):
    ok: bool
    kubernetes: str
    seconds: float
    notes: list[str]
    runs: list[RunOutcome]
    nodes: list[NodeLane]
    pods: list[PodSpan]
    events: list[Happening]
    faults: list[FaultReport]
    placed_by: str = MOORAGE
