"""A run and its groups at one moment."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.runs import RunRecord
from moorage.model.sizes import Size
from moorage.model.tasks import Mode, Task
from moorage.placement.pipeline.graph import Graph
from moorage.placement.pipeline.groups import groups_of
from moorage.placement.pipeline.peak import peak
from moorage.placement.state.footprint import EMPTY, Footprint, footprint_of
from moorage.placement.state.node import NodeState

Order = tuple[int, float, int, str]
Turn = tuple[int, int, Order]
UNKNOWN_KIND = ""
"""Of a run that is known only from its pods."""


class Layout:
    """A run's graph and groups. It outlives the run's changes, so that each peak is computed once."""

    def __init__(self, tasks: tuple[Task, ...], mode: Mode) -> None:
        self.tasks, self.mode = tasks, mode
        self.graph = Graph(tasks)
        self.groups = groups_of(self.graph, mode)
        self._peaks: dict[tuple[tuple[str, int], ...], Resources] = {}
        self._footprints: dict[tuple[tuple[str, int], ...], Footprint] = {}

    def peak(self, pods: Mapping[str, int]) -> Resources:
        key = tuple(item for item in pods.items() if item[1] > 0)
        if key not in self._peaks:
            if len(self._peaks) > 32:
                self._peaks.clear()
            self._peaks[key] = peak(self.graph, dict(key)).resources if key else NOTHING
        return self._peaks[key]

    def footprint(self, pods: Mapping[str, int]) -> Footprint:
        key = tuple(item for item in pods.items() if item[1] > 0)
        if key not in self._footprints:
            if len(self._footprints) > 32:
                self._footprints.clear()
            self._footprints[key] = footprint_of(self.graph, dict(key)) if key else EMPTY
        return self._footprints[key]


@dataclass(frozen=True, eq=False, slots=True)
class GroupState:
    """A group that has had a pod."""

    id: str
    run: RunRecord
    order: Order
    """Sorts higher priorities first, and then older runs."""
    isolated: bool
    layout: Layout
    tasks: tuple[Task, ...]
    """Those that are not finished, in the order of the graph."""
    left: dict[str, int]
    pods: tuple[Pod, ...]
    """Those that are live, oldest first."""
    task_of: dict[str, str]
    """By pod UID. A pod whose task is over is not in here."""
    model: Pod
    """The newest pod, live or not."""
    anchor: Pod | None
    """Its own, or else the assistant that serves as one."""
    last_bound: Pod | None
    """The pod that got its node last, live or not. An older pod can wait until the group has moved."""
    last_end: float
    blocked: bool
    """Whether one of its TaskRuns is over quota, or a task that it waits for has not been placed."""
    upcoming: tuple[Resources, ...]
    """The demand of each task of the run that is in no group and that the scheduler is about to try."""
    unsure: bool
    """Whether a cache that lags may be hiding a part of the run."""
    folders: Mapping[str, str]
    """The node on which the run has used each hostPath claim."""
    predicting: bool = False
    """Whether the run's prediction is still being made."""
    waiting: tuple[Pod, ...] = field(init=False)
    """Pods that want a node."""

    def __post_init__(self) -> None:
        waiting = (p for p in self.pods if not (p.node or p.deleting or p.other_gates) and p.uid in self.task_of)
        object.__setattr__(self, "waiting", tuple(waiting))

    @property
    def last_node(self) -> str:
        return self.last_bound.node if self.last_bound else ""

    def has_been_on(self, node: NodeState) -> bool:
        """Whether one of its task pods was last bound there, or is on its way there."""
        return self.last_node == node.name or any(pod.pinned and pod.pinned == node.hostname for pod in self.pods)

    def limit_on(self, node: str) -> Resources | None:
        """The limit of its assignment there, from the pod that was last sent to that node."""
        for pod in (self.anchor, *reversed(self.pods), self.last_bound):
            if pod and (pod.pinned or pod.nominated) and (pod.node or pod.nominated) in ("", node):
                return pod.limit
        return None

    def peak(self, tasks: Iterable[Task]) -> Resources:
        return self.layout.peak({task.name: self.left.get(task.name, 0) for task in tasks})

    def footprint(self, tasks: Iterable[Task], but: Iterable[Pod] = ()) -> Footprint:
        begun = Counter(self.task_of.get(pod.uid) for pod in but)
        return self.layout.footprint({task.name: self.left.get(task.name, 0) - begun[task.name] for task in tasks})

    @property
    def is_lone(self) -> bool:
        """Whether it is one pod with no claim to keep anywhere, so that it needs no anchor and moves at no cost."""
        return any(task.lone for task in self.tasks[:1])

    def task(self, pod: Pod) -> Task:
        return self.layout.graph.tasks[self.task_of[pod.uid]]

    def overlaps(self, other: "GroupState") -> bool:
        pods = {pod.uid for pod in self.pods}
        return not (self.left.keys().isdisjoint(other.left) and pods.isdisjoint(pod.uid for pod in other.pods))

    def ended(self, state: "RunState | None") -> "GroupState":
        """What is left of it once the run no longer has this group."""
        uids = {pod.uid for pod in self.pods}
        pods = tuple(pod for pod in (state.pods if state else ()) if pod.uid in uids)
        anchor = next((pod for pod in (state.anchors if state else ()) if pod.group == self.id), None)
        over = replace(self, tasks=(), left={}, task_of={}, blocked=False, upcoming=())
        return replace(over, pods=pods, anchor=anchor)


def turn_of(order: Order, ahead: int) -> Turn:
    """Within a priority, namespaces take turns. `ahead` is how many groups of its namespace have had theirs."""
    return order[0], ahead, order


def in_turns(groups: Iterable[GroupState], served: Callable[[str], int] = lambda namespace: 0) -> list[GroupState]:
    """In the order in which they are served. `served` says how many groups a namespace has had served already."""
    seen: Counter[str] = Counter()
    turns = {}
    for group in sorted(groups, key=lambda group: group.order):
        turns[group] = turn_of(group.order, served(group.run.namespace) + seen[group.run.namespace])
        seen[group.run.namespace] += 1
    return sorted(turns, key=turns.__getitem__)


def group_id(run_uid: str, first_task: str) -> str:
    """It is stored in labels and in anchors' names. The NUL keeps `ab` + `c` apart from `a` + `bc`."""
    return hashlib.sha256(f"{run_uid}\0{first_task}".encode()).hexdigest()[:16]


def floor_of(tasks: Iterable[Task]) -> Resources:
    """The least room in which the tasks can run, one pod at a time."""
    largest = NOTHING
    for requests in {task.requests for task in tasks}:
        largest |= requests
    return largest + SLOT


@dataclass(eq=False, slots=True)
class RunState:
    run: RunRecord
    mode: Mode
    pods: list[Pod]
    """Live task pods."""
    anchors: list[Pod]
    parts: list[RunRecord]
    groups: list[GroupState] = field(default_factory=list)
    ungrouped: list[Pod] = field(default_factory=list)
    over_quota: list[tuple[RunRecord, Task]] = field(default_factory=list)
    layout: Layout | None = None
    counted: set[str] = field(default_factory=set)
    folders: dict[str, str] = field(default_factory=dict)
    learned: Mapping[str, Size] = field(default_factory=dict)
    """By task. A run keeps the first sizes that it gets."""
    refusal: str = ""
    """Why it is too costly to predict."""
