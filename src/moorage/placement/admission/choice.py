"""Which nodes can take a waiting group now, and which of those is best."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct

from moorage.model.resources import PODS, SLOT, Resources
from moorage.placement.admission.lending import can_borrow, can_outrank, can_start_regardless, outranks_any
from moorage.placement.admission.sizes import has_memory_for, size_allows
from moorage.placement.settings import Strategy
from moorage.placement.state.buckets import FEW
from moorage.placement.state.groups import GroupState, floor_of
from moorage.placement.state.memory import memory_of
from moorage.placement.state.neighbours import RULE, Conflicts
from moorage.placement.state.node import NodeState
from moorage.placement.state.queue import Request
from moorage.placement.state.search import suits
from moorage.placement.state.view import View

SAMPLE = 16
"""In a large cluster, how many nodes that could take a group are compared."""
HEADROOM = Resources.parse({"cpu": "250m", "memory": "256Mi"})
"""A node is preferred where this much is left beside the peak, for what admission may add to a later pod."""
HEADROOM_FOR_UNKNOWNS = Resources.parse({"cpu": "4", "memory": "16Gi"})
"""The same, with the peak once more, where a task's size or a matrix's width is not known yet."""


class Choice(Struct, frozen=True):
    node: str
    borrows: bool = False
    regardless: bool = False
    """Whether it starts only because its budget is spent."""
    outranks: bool = False


class Chooser:
    def __init__(
        self,
        view: View,
        group: GroupState,
        request: Request,
        conflicts: Conflicts,
        allowed: Callable[[str], bool],
        wall: float,
    ) -> None:
        self.request, self.conflicts = request, conflicts
        self._view, self._group, self._allowed, self._wall = view, group, allowed, wall
        self._suitable = view.search.suitable(request.needs)
        self.asked_for_a_node = not request.may_borrow and group.id in view.cluster.scouts
        """An autoscaler adds just enough nodes for the scouts when packed, so spreading these would take more."""
        unknown = any(task.unknown for task in request.tasks)
        self._headroom = HEADROOM_FOR_UNKNOWNS + request.size.without(PODS) if unknown else HEADROOM
        # A group that requests nothing would pile up with its like on the fullest node, and one that takes turns gains
        # from every bit of room.
        packs = view.settings.placement is Strategy.PACK or self.asked_for_a_node
        has_a_size = request.size.without(PODS) or request.footprint.likely
        self._spreads = not packs or unknown or request.in_turns or not has_a_size

    def best(self) -> Choice | None:
        """Where it is least crowded, and there on room that is spare rather than borrowed."""
        filters: list[Callable[[str], bool]] = [lambda _: True]
        if self.conflicts:
            least = min(map(self.conflicts.of, self._suitable), default=0)
            filters.insert(0, lambda name: self.conflicts.of(name) == least)
        if self.request.least_memory is not None:
            filters.insert(0, lambda name: self.conflicts.of(name) < RULE and self._has_memory(name))
        limit = FEW if len(self._suitable) <= FEW else SAMPLE
        for wanted in filters:
            if roomy := list(islice(self._roomy(wanted), limit)):
                return min(roomy, key=self._cost)
            if lenders := list(islice(self._lenders(wanted), limit)):
                return min(lenders, key=self._load)
        outranking = min(islice(self._outranking(), FEW), key=self._harm, default=None)
        regardless = min(self._regardless(), key=self._prospects, default=None)
        if outranking and regardless and self._spares_a_pod(regardless, outranking):
            return regardless
        return outranking or regardless

    def open_nodes(self) -> list[str]:
        """Some of the nodes on which the group could start, for the scheduler to choose from."""
        choices = chain(
            self._roomy(lambda _: True), self._lenders(lambda _: True), self._outranking(), self._regardless()
        )
        return sorted({choice.node for choice in islice(choices, 4 * FEW)})

    def confirm(self, node: NodeState) -> Choice | None:
        """The scheduler has bound the group's scout there. It does not know of assigned room that is not yet held."""
        view, group, request = self._view, self._group, self.request
        if not (suits(node, request.needs) and self.is_allowed(node.name)):
            return None
        others = (view.queue.waiting.get(pod.group) for pod in node.pods.values())
        younger = [other.group.id for other in others if other and other.group.order > group.order]
        # A scout cannot ask for pod slots. Where they are few, tasks take turns, and each preempts for its own.
        pool = node.pool | Resources({PODS: node.pool_for(request.first)[PODS]})
        spare = pool - view.ledger.committed(node, but_scouts_of=[group.id, *younger])
        if (request.size.without(PODS) + SLOT + request.overhead).fits(spare):
            return Choice(node.name)
        if can_borrow(view, group, request, node, self._wall):
            return Choice(node.name, borrows=True)
        if can_outrank(view, group, request, node):
            return Choice(node.name, outranks=True)
        return Choice(node.name, regardless=True) if can_start_regardless(view, group, request, node) else None

    def is_allowed(self, name: str) -> bool:
        is_open = self._allowed(name) and not self._view.ledger.isolation_bars(self._group, name)
        return is_open and size_allows(self._view, self.request, name)

    def _has_memory(self, name: str) -> bool:
        return has_memory_for(self._view, self.request, name)

    def _expected_use(self, name: str) -> tuple[float, ...]:
        """Ranks the nodes for a group whose requests say little, so that a large node takes more such groups."""
        request, node = self.request, self._view.cluster.node_state(name)
        if not request.is_understated:
            return ()
        load = self._view.load(name)
        share = (load + request.footprint).share_of(node)
        if not request.footprint.likely:
            # Where no peak has to fit, the runs that it would slow down count as much as its own share.
            share += load.share_of(node)
        packs = not self._spreads and self._has_memory(name)
        return memory_of(node) < request.footprint.most, -share if packs else share

    def _roomy(self, wanted: Callable[[str], bool]) -> Iterator[Choice]:
        view, request = self._view, self.request
        if not request.viable:
            return
        found = view.search.with_spare(request.needs, request.size + request.overhead, self._spreads)
        names = (name for name in found if wanted(name) and self.is_allowed(name))
        yield from map(Choice, self._empty_first(names) if self._spreads else names)

    def _empty_first(self, names: Iterable[str]) -> Iterator[str]:
        """So that a sample of a large cluster has the nodes with no group."""
        busy: list[str] = []
        for name in names:
            if self._view.ledger.runs_on(name) and len(busy) < 4 * FEW:
                busy.append(name)
            else:
                yield name
        yield from busy

    def _lenders(self, wanted: Callable[[str], bool]) -> Iterator[Choice]:
        view, request = self._view, self.request
        if not (request.viable and request.may_borrow):
            return
        for name in view.search.with_free(request.needs, request.first.demand):
            is_open = wanted(name) and self.is_allowed(name)
            if is_open and can_borrow(view, self._group, request, view.cluster.node_state(name), self._wall):
                yield Choice(name, borrows=True)

    def _outranking(self) -> Iterator[Choice]:
        view = self._view
        for name in self._suitable if outranks_any(view, self.request.first) else ():
            if self.is_allowed(name) and can_outrank(view, self._group, self.request, view.cluster.nodes[name]):
                yield Choice(name, outranks=True)

    def _regardless(self) -> Iterator[Choice]:
        view = self._view
        for name in self._suitable if self.request.spent else ():
            if self.is_allowed(name) and can_start_regardless(
                view, self._group, self.request, view.cluster.nodes[name]
            ):
                yield Choice(name, regardless=True)

    def _cost(self, choice: Choice) -> tuple[object, ...]:
        view, request, name = self._view, self.request, choice.node
        node, left = view.cluster.node_state(name).node, view.search.spare[name] - request.size
        assert node is not None
        shunned = sum(not all(c.tolerates_for_good(taint) for c in request.needs.constraints) for taint in node.taints)
        # Volumes that were last used on a node may still be attached there.
        moves = name != self._group.last_node
        wasted = sum("/" in resource and not request.size[resource] for resource in node.allocatable)
        tightness = _share(self._headroom - left, self._headroom)
        if self._spreads:
            # Requests understate, so the number of groups comes before what they request.
            groups = view.ledger.runs_on(name)
            free = sum(left[resource] / (node.allocatable[resource] or 1) for resource in ("cpu", "memory"))
            fill: tuple[float, ...] = (groups, tightness, -free, -left["memory"], -left["cpu"])
        else:
            fill = (tightness, _share(left, request.size.without(PODS)))
        return self.conflicts.of(name), shunned, moves, wasted, self._expected_use(name), fill, name

    def _load(self, choice: Choice) -> tuple[object, ...]:
        node, size = self._view.cluster.node_state(choice.node), self.request.size
        total = self._view.ledger.committed(node) + size
        fullest = max(total[name] / (node.pool[name] or 1) for name in size)
        return self.conflicts.of(node.name), self._expected_use(node.name), fullest, node.name

    def _harm(self, choice: Choice) -> tuple[object, ...]:
        """Least is where nothing is preempted now, and then where the least must be, now or later."""
        node, first, size = self._view.cluster.node_state(choice.node), self.request.first.demand, self.request.size
        lacks = (_share(first - node.free, first), _share(size - node.pool, size), _share(size - node.free, size))
        return self.conflicts.of(node.name), *lacks, node.name

    def _spares_a_pod(self, regardless: Choice, outranking: Choice) -> bool:
        """Whether it would preempt at once on the one node, and could finish on the other."""
        request, node_state = self.request, self._view.cluster.node_state
        must_preempt = not request.first.demand.fits(node_state(outranking.node).free)
        return must_preempt and request.floor.fits(node_state(regardless.node).pool_for(request.first))

    def _prospects(self, choice: Choice) -> tuple[object, ...]:
        """Best is a node that needs none of its other pods to end, and else the one that lacks least."""
        node, floor = self._view.cluster.node_state(choice.node), floor_of(self._group.tasks)
        return _share(floor - node.allocatable, floor), _share(floor - node.pool, floor), self._load(choice)


def helped_by(view: View, nodes: list[str], wall: float) -> tuple[list[str], int]:
    """The first group of each line that could now take or reserve one of these nodes, and how many pairs were tried."""
    queue = view.queue
    firsts = [queue.waiting[id] for line in queue.lines for id in queue.lines.first(line, 1)]
    asking = ((queued.group, queued.request) for queued in firsts if queued.request)
    helped = [
        group.id for group, request in asking if any(_could_take(view, group, request, node, wall) for node in nodes)
    ]
    return helped, len(firsts) * len(nodes)


def _could_take(view: View, group: GroupState, request: Request, name: str, wall: float) -> bool:
    node, spare = view.cluster.node_state(name), view.search.spare.get(name)
    if spare is None or view.ledger.isolation_bars(group, name) or not size_allows(view, request, name):
        return False
    if (
        not request.viable
        and (request.size + request.overhead).fits(node.pool_for(request.first))
        and suits(node, request.needs)
    ):
        return True
    if not (request.viable or request.spent):
        return False
    if can_outrank(view, group, request, node) and suits(node, request.needs):
        return True
    if request.spent:
        # It may then ask for less than this request does.
        fitting = (pod for pod in group.waiting if pod.demand.fits(node.free))
        return any(not view.why_not(group, group.task(pod), node) for pod in fitting)
    roomy = (request.size + request.overhead).fits(spare) or can_borrow(view, group, request, node, wall)
    return roomy and suits(node, request.needs)


def _share(part: Resources, whole: Resources) -> float:
    return sum(part[name] / amount for name, amount in whole.items())
