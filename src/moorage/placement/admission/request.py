"""What a waiting group asks of a node."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.selectors import ANYWHERE, ZONE, Requirement, Selector
from moorage.model.tasks import Task
from moorage.placement.state.fit import Needs
from moorage.placement.state.groups import GroupState, floor_of
from moorage.placement.state.queue import Request
from moorage.placement.state.quotas import quota_ceiling
from moorage.placement.state.urgency import Urgency
from moorage.placement.state.view import View
from moorage.placement.state.volumes import on_node


def request_of(view: View, group: GroupState, pods: Sequence[Pod], make_do: bool) -> Request:
    """`pods` are waiting. With `make_do`, no new node is expected, so the group asks only for what there is."""
    namespace = group.run.namespace
    runnable = (pod for pod in pods if make_do and has_node(view, group, group.task(pod), pod))
    first = next(runnable, pods[0])
    tasks, needs = _tasks_together(view, group, first, make_do)
    needs = _in_zone_for_the_rest(view, group, first, tasks, needs)

    ceiling = quota_ceiling(view.cluster, namespace)
    floor = floor_of(tasks).capped(ceiling) | first.demand
    peak = group.peak(tasks).capped(ceiling) | floor
    overhead = view.ledger.overhead(namespace)
    # No autoscaler can help a group whose claim is in use on one node.
    make_do |= needs.in_use != ANYWHERE
    sizes = [(peak, overhead), (floor, overhead), (floor, NOTHING)] if make_do else [(peak, overhead)]
    for size, extra in sizes:
        if view.search.could_ever_fit(needs, size + extra, first):
            return Request(tasks, first, needs, size, floor, extra, size != peak, True, make_do)
    size = floor if make_do else peak
    return Request(tasks, first, needs, size, floor, overhead, size != peak, False, make_do)


def requests_in_a_hurry(view: View, group: GroupState, request: Request) -> list[Request]:
    """What a group makes do with before Tekton's clock runs out, where `request` finds no node. Best first."""
    first, fallbacks = request.first, list[Request]()
    if request.urgency >= Urgency.HURRIED and not request.may_borrow:
        fallbacks.append(request_of(view, group, [first], make_do=True))
    if request.urgency >= Urgency.OVERDUE:
        task = group.task(first)
        needs = view.needs(group, task)
        fallbacks.append(Request((task,), first, needs, first.demand, first.demand, NOTHING, False, False, True))
    return [
        replace(fallback, urgency=request.urgency, devices=request.devices & fallback.size) for fallback in fallbacks
    ]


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


def _tasks_together(view: View, group: GroupState, first: Pod, make_do: bool) -> tuple[tuple[Task, ...], Needs]:
    """All the tasks where one node could suit them all, and else the next ones that fit together."""
    graph, start = group.layout.graph, group.task(first)
    needs, floor = view.needs(group, start), start.requests + SLOT
    taken, barred = {start.name}, list[str]()
    accepted: set[object] = set()

    def joins(task: Task, joint: Needs, size: Resources) -> bool:
        if view.search.could_ever_fit(joint, size, first):
            return True
        if not joint.selector.satisfiable:
            return False
        # A task that no node suits stays in, so that the group does not start what it cannot finish.
        # What admission may add to it is only a guess, which must not keep the group from starting.
        written = task.as_written or task
        return not make_do or not (task.conditional or has_node(view, group, written, first, in_use=False))

    for task in group.tasks:
        if task is start or any(graph.precedes(name, task.name) for name in barred):
            continue
        if (kind := (task.requests, task.constraints, task.claims, task.scratch)) not in accepted:
            joint, larger = needs & view.needs(group, task), floor | task.requests
            if not joins(task, joint, larger):
                if not task.conditional:
                    barred.append(task.name)
                continue
            needs, floor = joint, larger
            accepted.add(kind)
        taken.add(task.name)
    return tuple(task for task in group.tasks if task.name in taken), needs


def _in_zone_for_the_rest(view: View, group: GroupState, first: Pod, tasks: tuple[Task, ...], needs: Needs) -> Needs:
    """A volume that is yet to be made may be zonal, so it should be made where the later tasks can reach it."""
    if len(tasks) == len(group.tasks):
        return needs
    names = {task.name for task in tasks}
    later = {(view.needs(group, task, in_use=False), task.requests) for task in group.tasks if task.name not in names}
    zones: set[str] | None = None
    for wanted, size in later:
        nodes = (view.cluster.node_state(name).node for name in view.search.suitable(wanted))
        if found := {n.labels[ZONE] for n in nodes if n and ZONE in n.labels and size.fits(n.allocatable)}:
            zones = found if zones is None else zones & found
    if not zones:
        return needs
    narrowed = needs & Needs(volumes=Selector.of(Requirement(ZONE, "In", tuple(sorted(zones)))))
    return narrowed if view.search.could_ever_fit(narrowed, floor_of(tasks), first) else needs
