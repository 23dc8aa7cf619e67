"""What a waiting group asks of a node."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import islice
from operator import and_

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.selectors import ANYWHERE, ZONE, Requirement, Selector
from moorage.model.tasks import Claim, Task
from moorage.placement.pipeline.stages import confine, next_stage
from moorage.placement.state.fit import Needs
from moorage.placement.state.groups import GroupState, floor_of
from moorage.placement.state.queue import Request
from moorage.placement.state.quotas import quota_ceiling
from moorage.placement.state.view import View
from moorage.placement.state.volumes import may_stay_on_its_node, on_node

KINDS_AT_ONCE = 8


def request_of(
    view: View, group: GroupState, pods: Sequence[Pod], make_do: bool, essential_only: bool = False
) -> Request:
    """`pods` are waiting. With `make_do`, no new node is expected, so the group asks only for what there is."""
    namespace = group.run.namespace
    runnable = (pod for pod in pods if make_do and has_node(view, group, group.task(pod), pod))
    first = next(runnable, pods[0])
    wanted = [task for task in group.tasks if task.is_essential or not essential_only or task is group.task(first)]
    tasks, needs = _tasks_together(view, group, wanted, first, make_do)
    needs = _in_zone_for_the_rest(view, group, first, tasks, needs)

    ceiling = quota_ceiling(view.cluster, namespace)
    floor = floor_of(tasks).capped(ceiling) | first.demand
    peak = group.peak(tasks).capped(ceiling) | floor
    overhead = NOTHING if group.is_lone else view.ledger.overhead(namespace)
    # No autoscaler can help a group whose claim is in use on one node.
    make_do |= needs.in_use != ANYWHERE
    # Nor does a group wait for a new node only to have an anchor.
    lesser = [(floor, overhead), (floor, NOTHING)] if make_do else [(peak, NOTHING)]
    for size, extra in [(peak, overhead), *lesser]:
        if view.search.could_ever_fit(needs, size + extra, first):
            return Request(tasks, first, needs, size, floor, extra, size != peak, True, make_do)
    size = floor if make_do else peak
    return Request(tasks, first, needs, size, floor, overhead, size != peak, False, make_do)


def last_resorts(view: View, group: GroupState, request: Request, spent: Iterable[Pod]) -> list[Request]:
    """What a group settles for where `request` finds no node, for each kind of pod whose budget is spent."""
    kinds: dict[object, Pod] = {}
    for pod in spent:
        kinds.setdefault((pod.demand, pod.constraints, pod.claims), pod)
    return [
        resort
        for pod in islice(kinds.values(), KINDS_AT_ONCE)
        for resort in _last_resorts_for(view, group, request, pod)
    ]


def _last_resorts_for(view: View, group: GroupState, request: Request, first: Pod) -> list[Request]:
    """Best first."""
    task = group.task(first)
    essentials = request_of(view, group, [first], make_do=True, essential_only=True)
    is_the_same = first is request.first and request.may_borrow and essentials.tasks == request.tasks
    resorts = [] if is_the_same else [essentials]
    if not _could_be_stranded(view, group, essentials, expects_a_node=not request.may_borrow):
        needs = view.needs(group, task)
        # No zone is worth waiting for where a later task has no node in any.
        if view.search.suitable(essentials.needs):
            needs = _in_zone_for_the_rest(view, group, first, (task,), needs)
        resorts.append(Request((task,), first, needs, first.demand, first.demand, NOTHING, False, False, True))
    elif essentials.needs.in_use != ANYWHERE:
        # A later task's claim may have come free by the time that task is due.
        needs = view.needs(group, task) & view.needs_of(group, essentials.tasks, in_use=False)
        resorts.append(Request((task,), first, needs, first.demand, essentials.floor, NOTHING, False, False, True))
    return [replace(resort, spent=True, devices=request.devices & resort.size) for resort in resorts]


def _could_be_stranded(view: View, group: GroupState, essentials: Request, expects_a_node: bool) -> bool:
    """Whether starting on a node that cannot finish the group could keep it from one that can. Waiting then costs it
    nothing, since it would not finish on such a node under the assistant either."""
    claims = [claim.name for claim in group.task(essentials.first).claims if claim.ties]
    nodes = map(view.cluster.node_state, view.search.suitable(essentials.needs))
    if any(essentials.floor.fits(node.allocatable) for node in nodes):
        return any(may_stay_on_its_node(view.cluster, (group.run.namespace, name)) for name in claims)
    return expects_a_node and bool(claims)


def has_node(view: View, group: GroupState, task: Task, like: Pod, in_use: bool = True) -> bool:
    """Whether some node could run the task once other tasks have ended. `like` gives its priority."""
    return view.search.could_ever_fit(view.needs(group, task, in_use), task.requests + SLOT, like)


def could_start(view: View, group: GroupState, request: Request) -> bool:
    """Whether it would find a node once other runs had let go of its claims. Other pods may never do so."""
    if request.viable:
        return True
    needs = view.needs_of(group, request.tasks, in_use=False)
    for claim in request.claims:
        for pod in view.cluster.claim_holders[group.run.namespace, claim]:
            if pod.role is Role.OTHER and pod.place:
                needs &= Needs(in_use=on_node(view.cluster, pod.place))
    return view.search.could_ever_fit(needs, request.floor, request.first)


def _tasks_together(
    view: View, group: GroupState, wanted: Sequence[Task], first: Pod, make_do: bool
) -> tuple[tuple[Task, ...], Needs]:
    """All the tasks where one node could suit them all, and else the next ones that fit together."""
    start = group.task(first)
    needs, floor = view.needs(group, start), start.requests + SLOT
    accepted: set[object] = set()

    def suits(task: Task, joint: Needs, size: Resources) -> bool:
        if view.search.could_ever_fit(joint, size, first):
            return True
        if not joint.selector.satisfiable:
            return False
        # A task that no node suits stays in, so that the group does not start what it cannot finish.
        # What admission may add to it is only a guess, which must not keep the group from starting.
        written = task.as_written or task
        return not make_do or (task.is_essential and not has_node(view, group, written, first, in_use=False))

    def joins(task: Task) -> bool:
        nonlocal needs, floor
        kind = (task.requests, task.constraints, task.claims, task.scratch)
        if task is start or kind in accepted:
            return True
        joint, larger = needs & view.needs(group, task), floor | task.requests
        if not suits(task, joint, larger):
            return False
        needs, floor = joint, larger
        accepted.add(kind)
        return True

    stage = next_stage(group.layout.graph, wanted, joins)
    # A prediction can be wrong about which tasks come before the one that has a pod.
    return stage if start in stage else (*stage, start), needs


def _in_zone_for_the_rest(view: View, group: GroupState, first: Pod, tasks: tuple[Task, ...], needs: Needs) -> Needs:
    """A volume that is yet to be made may be zonal, so it should be made where the later tasks can reach it."""
    if len(tasks) == len(group.tasks):
        return needs
    bits: dict[str, int] = {}

    @cache
    def zones_for(wanted: Needs, size: Resources) -> int:
        nodes = (view.cluster.node_state(name).node for name in view.search.suitable(wanted))
        zones = sorted({n.labels[ZONE] for n in nodes if n and ZONE in n.labels and size.fits(n.allocatable)})
        return sum(bits.setdefault(zone, 1 << len(bits)) for zone in zones)

    # A task that has no node in any zone has no say.
    places = {task.name: zones_for(view.needs(group, task, in_use=False), task.requests) or -1 for task in group.tasks}
    users: dict[Claim, list[str]] = {}
    for task in group.tasks:
        for claim in (claim for claim in task.claims if claim.ties):
            users.setdefault(claim, []).append(task.name)
    own = reduce(and_, (places[task.name] for task in tasks))
    if confine(places, users, lambda _: list(bits.values())):
        return needs
    possible = reduce(and_, (places[task.name] for task in tasks))
    zones = sorted(zone for zone, bit in bits.items() if bit & possible)
    if not zones or possible == own:
        return needs
    narrowed = needs & Needs(volumes=Selector.of(Requirement(ZONE, "In", tuple(zones))))
    return narrowed if view.search.could_ever_fit(narrowed, floor_of(tasks), first) else needs
