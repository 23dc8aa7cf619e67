"""The groups that wait for a node."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, Resources
from moorage.model.sizes import MI
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Task
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs
from moorage.placement.state.footprint import EMPTY, Footprint
from moorage.placement.state.groups import GroupState, Turn, turn_of
from moorage.placement.state.index import Index
from moorage.placement.state.ledger import Ledger
from moorage.placement.state.lines import Lines
from moorage.placement.state.phases import GroupPhase

FRONT = 16
"""How many groups at the front of a claim's line are asked whether they could start."""


@dataclass(frozen=True, slots=True)
class Request:
    """What a waiting group asks of a node: for which of its tasks, and how much."""

    tasks: tuple[Task, ...]
    first: Pod
    needs: Needs
    size: Resources
    """The peak, or the floor where the tasks must take turns."""
    floor: Resources
    overhead: Resources
    """Nothing where the group must go without an anchor."""
    in_turns: bool
    viable: bool
    """Whether some node of today's cluster could take it once other tasks have ended."""
    may_borrow: bool
    spent: bool = False
    """Whether the budget of its first pod is."""
    was_refused: bool = False
    """Whether the scheduler has found no node for the group's scout."""
    devices: Resources = NOTHING
    """The part of its size that a DeviceClass backs, which only the scheduler can count."""
    footprint: Footprint = EMPTY
    least_memory: int | None = None
    """The Mi that a node must have for its learned sizes. None where those rule out no node."""

    @property
    def is_understated(self) -> bool:
        """Whether its requests say too little of what it will use to rank nodes by them."""
        return bool(self.footprint.likely) or self.footprint.ranked * MI > self.size["memory"]

    @property
    def claims(self) -> list[str]:
        return sorted({claim.name for task in self.tasks for claim in task.claims if claim.access.attaches})

    @property
    def needs_scheduler(self) -> bool:
        return bool(self.devices) or any(constraints.needs_scheduler for constraints in self.needs.constraints)


class Line(NamedTuple):
    """What makes waiting groups alike. Where the first of a line finds no node, none of the others would."""

    namespace: str
    is_open: bool
    """Whether room that comes free could help them."""
    needs: Needs
    sizes: tuple[Resources, ...]
    standing: tuple[object, ...]


@dataclass(frozen=True, eq=False, slots=True)
class WaitingGroup:
    """A waiting group, as its last reconcile left it."""

    group: GroupState
    since: float
    phase: GroupPhase = GroupPhase.QUEUED
    request: Request | None = None
    claims: frozenset[str] = frozenset()
    """A change to one of these may help it."""
    ready: bool = False
    """Whether room is all that it lacks."""
    line: Line | None = None
    behind: bool = False
    """Whether an older group waits for one of its claims, and goes first."""
    reserved_node: str = ""

    @property
    def viable(self) -> bool:
        return self.request is not None and self.request.viable

    @property
    def minds_sizes(self) -> bool:
        return self.request is not None and self.request.least_memory is not None


class Queue:
    """One change of the cluster is shown only to the first few groups that it could help, however long the queue is."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self.waiting: dict[str, WaitingGroup] = {}
        self.lines: Lines[Line] = Lines()
        self.claim_lines: Lines[ClaimKey] = Lines()
        """The groups whose next tasks mount each ReadWriteOnce claim."""
        self.watching: Index[ClaimKey, WaitingGroup] = Index()
        """The groups that a change to each claim may help. Those behind an older group wait for their turn instead."""
        self.of_run: Index[str, WaitingGroup] = Index()
        self.spread_out: Index[str, WaitingGroup] = Index()
        """By namespace, those whose first pod has a spread constraint."""
        self.isolated: set[str] = set()
        self.reserver: WaitingGroup | None = None
        """The one group that has reserved a node."""
        self._cluster, self._ledger = cluster, ledger

    def put(self, queued: WaitingGroup) -> None:
        old = self.waiting.get(queued.group.id)
        self.waiting[queued.group.id] = queued
        self._change(old, queued)

    def remove(self, queued: WaitingGroup) -> None:
        self._change(self.waiting.pop(queued.group.id), None)

    def wants(self, claim: ClaimKey) -> bool:
        return claim in self.watching or claim in self.claim_lines

    def next_for(self, claim: ClaimKey) -> Iterator[str]:
        """The groups at the front of the claim's line, up to the first that is behind another."""
        for id in self.claim_lines.first(claim, FRONT + 1):
            yield id
            if self.waiting[id].behind:
                return

    def turn(self, group: GroupState) -> Turn:
        return turn_of(group.order, len(self._ledger.in_namespace.ids(group.run.namespace)))

    def reserver_before(self, group: GroupState) -> WaitingGroup | None:
        first = self.reserver
        return first if first and first.group.id != group.id and self.turn(first.group) < self.turn(group) else None

    def _change(self, old: WaitingGroup | None, new: WaitingGroup | None) -> None:
        """Keeps the indexes, and notes what others must look at again."""
        queued, changes = new or old, self._cluster.changes
        assert queued is not None
        id = queued.group.id
        self.of_run.set(queued.group.run.uid, id, queued, new is not None)
        if new and new.group.isolated:
            self.isolated.add(id)
        else:
            self.isolated.discard(id)
        for each, present in ((old, False), (new, True)):
            if each:
                self._index(each, present)

        before, claims = (each.claims if each else frozenset() for each in (old, new))
        # Only a group that could start holds up the younger ones that want its claims.
        is_alike = old and new and (old.viable, old.behind) == (new.viable, new.behind)
        changed = before ^ claims if is_alike else before | claims
        changes.claim_lines.update(dict.fromkeys((queued.group.run.namespace, claim) for claim in sorted(changed)))
        if old and old.line and not (new and new.line == old.line):
            changes.groups.update(dict.fromkeys(self.lines.first(old.line, 1)))

        last = self.reserver
        if new and new.reserved_node and (last is None or self.turn(new.group) <= self.turn(last.group)):
            self.reserver = new
        elif last and last.group.id == id:
            self.reserver = None
            # The next in turn must reserve a node before a younger group takes its room.
            firsts = (self.waiting[id].group for line in self.lines if line.is_open for id in self.lines.first(line, 1))
            if following := min((group for group in firsts if group.id != id), key=self.turn, default=None):
                changes.groups[following.id] = None
        if last and last.reserved_node != (self.reserver and self.reserver.reserved_node):
            changes.rooms[last.reserved_node] = None

    def _index(self, queued: WaitingGroup, present: bool) -> None:
        group, namespace = queued.group, queued.group.run.namespace
        if queued.request and queued.request.first.constraints.spread:
            self.spread_out.set(namespace, group.id, queued, present)
        if queued.line:
            (self.lines.add if present else self.lines.remove)(queued.line, group.order)
        for claim in queued.request.claims if queued.request else ():
            (self.claim_lines.add if present else self.claim_lines.remove)((namespace, claim), group.order)
        for claim in () if queued.behind else sorted(queued.claims):
            self.watching.set((namespace, claim), group.id, queued, present)
