"""A timeline laid out as lanes of rows of bars, for the terminal and for the HTML report."""

import math
from dataclasses import dataclass, field

from moorage.model.quantity import readable_quantity
from moorage.model.resources import NOTHING, Resources
from moorage.model.timeline import Happening, NodeLane, PodSpan, RunOutcome, Timeline
from moorage.model.wording import counted, listed

FEW_NODES = 6
SHORT_LABEL = 30
"""A run with a longer label is named once, above its tasks."""
DRAWN = ("task", "assistant", "other")
"""The roles of the pods that get a row."""
OUTCOMES = {"Succeeded": "succeeded", "Failed": "failed", "CannotProceed": "cannot proceed", "TimedOut": "timed out"}
# Every node has these, and they seldom decide anything.
UNREMARKABLE = ("pods", "ephemeral-storage")


@dataclass(frozen=True)
class Bar:
    start: float
    end: float
    kind: str
    """`task`, `failed`, `other`, `held` or `waiting`."""
    text: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    size: str
    bars: list[Bar]
    run: str = ""
    """Its name, where the label does not have that."""


@dataclass
class Lane:
    title: str
    size: str = ""
    node: NodeLane | None = None
    rows: list[Row] = field(default_factory=list)
    events: list[Happening] = field(default_factory=list)

    @property
    def sections(self) -> list[tuple[str, list[Row]]]:
        """The rows, under the name of each run that needs one."""
        runs = dict.fromkeys(["", *(row.run for row in self.rows)])
        return [(run, rows) for run in runs if (rows := [row for row in self.rows if row.run == run])]


def size_of(requests: Resources) -> str:
    """Such as `4 CPU, 20Gi`."""
    units = {"cpu": " CPU", "memory": ""}
    shown = sorted((name for name in requests if name not in UNREMARKABLE), key=lambda name: (name not in units, name))
    return ", ".join(readable_quantity(requests[name], name) + units.get(name, f" {name}") for name in shown)


def lanes_of(timeline: Timeline) -> tuple[list[Lane], list[str]]:
    """The lanes, and in a larger cluster the names of the nodes that have none because no run was there."""
    pods = [pod for pod in timeline.pods if pod.role in DRAWN]
    labels, lanes, idle = _labels(pods), [], []

    def row(pod: PodSpan) -> Row:
        run, label = labels[id(pod)]
        return Row(label, size_of(Resources.parse(pod.requests)), _bars(pod, timeline.seconds), run)

    for node in sorted(timeline.nodes, key=lambda node: (max(node.added, 0), node.name)):
        lane = Lane(node.name, size_of(Resources.parse(node.allocatable)), node)
        here = sorted((pod for pod in pods if _is_on(pod, node)), key=lambda pod: (pod.role != "task", pod.bound))
        lane.rows = [row(pod) for pod in here]
        if node.held:
            sizes = [Resources.parse(held.requests) for held in node.held]
            bars = [Bar(h.start, h.end, "held", size_of(size)) for h, size in zip(node.held, sizes, strict=True)]
            most = NOTHING
            for size in sizes:
                most |= size
            lane.rows.insert(0, Row("held by Moorage", f"up to {size_of(most) or 'pod slots'}", bars))
        lane.events = [e for e in timeline.events if e.node == node.name and _was_there(node, e.time)]
        # Pods that were there from the start, such as a DaemonSet's, make no node worth a lane.
        is_used = node.held or any(pod.role != "other" or pod.created > 0 for pod in here)
        if is_used or lane.events or len(timeline.nodes) <= FEW_NODES:
            lanes.append(lane)
        else:
            idle.append(node.name)
    if unplaced := [row(pod) for pod in pods if not pod.node]:
        lanes.append(Lane("No node", rows=unplaced))
    return lanes, idle


def _was_there(node: NodeLane, moment: float) -> bool:
    """A lost node's pods go a little after it."""
    return node.added <= moment + 0.1 and (node.removed is None or moment <= node.removed + 5)


def _is_on(pod: PodSpan, node: NodeLane) -> bool:
    return pod.node == node.name and _was_there(node, pod.bound or 0)


def idle_nodes(names: list[str]) -> str:
    return f"No task ran on {counted(len(names), 'node')}: {listed(names)}."


def _labels(pods: list[PodSpan]) -> dict[int, tuple[str, str]]:
    """By identity, its run's name where that is too long for its label, and the label.

    The pods of a matrix, and a task's attempts, are numbered.
    """
    namesakes: dict[tuple[str, str], list[PodSpan]] = {}
    for pod in pods:
        prefix = "" if pod.namespace == "default" else f"{pod.namespace}/"
        if pod.role == "other" or pod.task == pod.run:
            key = "", prefix + (pod.name if pod.role == "other" else pod.task)
        else:
            key = prefix + pod.run, "assistant" if pod.role == "assistant" else f"/{pod.task}"
        namesakes.setdefault(key, []).append(pod)
    long = {run for run, task in namesakes if len(run + task) > SHORT_LABEL}
    labels = {}
    for (run, task), alike in namesakes.items():
        label = task.removeprefix("/") if run in long else run + ("'s " if run and task == "assistant" else "") + task
        for number, pod in enumerate(alike, 1):
            labels[id(pod)] = run if run in long else "", f"{label} #{number}" if len(alike) > 1 else label
    return labels


def _bars(pod: PodSpan, end: float) -> list[Bar]:
    gone = next((moment for moment in (pod.ended, pod.deleted) if moment is not None), end)
    bars = [Bar(max(pod.created, 0), gone if pod.started is None else pod.started, "waiting", pod.unschedulable)]
    if pod.started is not None:
        kind = "other" if pod.role != "task" else "failed" if pod.phase == "Failed" else "task"
        bars.append(Bar(max(pod.started, 0), gone, kind))
    return [bar for bar in bars if bar.end > bar.start]


def ticks(seconds: float, most: int) -> list[float]:
    """Round times from zero, `most` of them at the most."""
    least = max(seconds, 1) / max(most - 1, 1)
    unit = 3600 if least > 1800 else 60 if least > 30 else 1
    scale = unit * 10 ** math.floor(math.log10(max(least / unit, 1 if unit > 1 else 0)))
    step = next(scale * factor for factor in (1, 2, 5, 10) if scale * factor >= least)
    return [round(step * count, 3) for count in range(int(seconds / step) + 1)]


def clock(seconds: float) -> str:
    """A time on the axis."""
    size, unit = next(((n, unit) for n, unit in ((3600, "h"), (60, "m")) if seconds and not seconds % n), (1, "s"))
    return f"{seconds / size:g}{unit}"


def story_of(run: RunOutcome) -> list[tuple[float, str, str, str]]:
    """What Moorage said about a run, in order: the time, `decision` or `wait`, a heading and the message."""
    decisions = [(decision.time, "decision", decision.reason, decision.message) for decision in run.decisions]
    waits = [(wait.start, "wait", f"Waited {wait.end - wait.start:.1f}s", wait.message) for wait in run.waits]
    return sorted(decisions + waits)


def headline(run: RunOutcome) -> str:
    took = f" in {run.ended - run.created:.1f}s" if run.ended is not None else ""
    return f"{OUTCOMES[run.outcome]}{took}"


def verdict(timeline: Timeline) -> str:
    outcomes = [run.outcome for run in timeline.runs]
    parts = [f"{counted(outcomes.count(key), 'run')} {word}" for key, word in OUTCOMES.items() if key in outcomes]
    return f"{', '.join(parts)}, with {counted(len(timeline.faults), 'fault') if timeline.faults else 'no fault'}."
