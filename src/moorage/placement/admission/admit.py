"""One reconcile of a waiting group. Groups get a node oldest first, and younger ones fill the gaps."""

from collections.abc import Container, Iterator
from dataclasses import replace

from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.model.selectors import ANYWHERE
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access
from moorage.model.wording import scheduler_said, tasks_named
from moorage.placement.admission.assignment import assign
from moorage.placement.admission.choice import Choice, Chooser
from moorage.placement.admission.diagnosis import diagnose, diagnose_size, diagnose_skew
from moorage.placement.admission.request import could_start, last_resorts, request_of
from moorage.placement.admission.reservation import must_hold_its_room, node_to_reserve, reserved_against
from moorage.placement.admission.scouts import (
    dismiss_scouts,
    is_small,
    narrowed,
    reconcile_scouts,
    scheduler_chooses,
    scouts_of,
    wait_for_autoscaler,
    waiting_phase,
)
from moorage.placement.admission.sizes import with_footprint
from moorage.placement.reasons import BY_ITSELF, Reason, Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import is_spent
from moorage.placement.state.fit import Needs
from moorage.placement.state.groups import GroupState
from moorage.placement.state.ledger import Assignment
from moorage.placement.state.neighbours import REFUSAL, RULE, Conflicts, Skew, skew_for_a_new_node
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.queue import FRONT, Line, Request, WaitingGroup
from moorage.placement.state.refusals import note_useless_scout, past_refusals, refused_by_scheduler, ruled_out
from moorage.placement.state.steering import awaits_its_assistant
from moorage.placement.state.view import View
from moorage.placement.state.volumes import storage_space, unusable


def admit(view: View, queued: WaitingGroup, reconcile: Reconcile) -> Assignment | WaitingGroup:
    """An assignment for the group, or how it goes on waiting."""
    cluster, group, namespace = view.cluster, queued.group, queued.group.run.namespace
    reconcile.poll(reconcile.wall - (reconcile.now - queued.since))
    spent = {pod.uid for pod in group.waiting if is_spent(cluster, pod, reconcile)}
    if group.predicting and not spent:
        cause = f"The run is large, and Moorage is still working out what its tasks need. {BY_ITSELF}"
        return _set_aside(view, WaitingGroup(group, queued.since), Wait(Reason.PREDICTING, cause), reconcile)
    is_unsure = (group.unsure and not group.predicting) or awaits_its_assistant(cluster, group)
    awaits_cache = view.wait_for_cache(group.run, is_unsure, reconcile)
    if awaits_cache and not (spent and cluster.broken_watches):
        return replace(queued, ready=False, line=None)

    claims = {claim for pod in group.waiting for claim in pod.claims}
    problems = {claim: wait for claim in sorted(claims) if (wait := _claim_problem(view, (namespace, claim)))}
    pods = [pod for pod in group.waiting if problems.keys().isdisjoint(pod.claims)]
    if not pods:
        wait = problems[min(problems)]
        return _set_aside(view, WaitingGroup(group, queued.since, claims=frozenset(problems)), wait, reconcile)

    pressing = sorted((pod for pod in pods if pod.uid in spent), key=lambda p: (p.demand["memory"], p.demand["cpu"]))
    request = _request(view, queued, [*pressing, *(pod for pod in pods if pod.uid not in spent)], spent, reconcile)
    watched = frozenset(claim.name for task in request.tasks for claim in task.claims).union(problems)
    behind = _behind_older_group(view, group, request, reconcile)
    queued = replace(queued, request=request, claims=watched, ready=request.viable, behind=behind is not None)
    queued = replace(queued, line=_line_of(view, group, request, reconcile))
    if behind and not request.spent:
        return _set_aside(view, replace(queued, line=None), behind, reconcile)
    # Pods that are on their way may wait for their volumes. The skew is judged again before a gate is lifted.
    skew = Skew(cluster, request.first, None) if request.spent else skew_for_a_new_node(view, request.first)
    resorts = last_resorts(view, group, request, pressing if request.spent else ())
    requests = [request, *(with_footprint(view, group, each, request.footprint, reconcile) for each in resorts)]
    choosers = [_chooser(view, group, each, skew, reconcile) for each in requests]
    for chooser in choosers:
        if choice := _choose(view, group, chooser, reconcile):
            return assign(view, group, chooser.request, choice, reconcile)
    if behind and not scheduler_chooses(view, group, request, reconcile):
        return _set_aside(view, queued, behind, reconcile)
    # Room is there, so only a rule that the scheduler alone can judge keeps the group out.
    repelled = scheduler_chooses(view, group, request, reconcile) and choosers[0].best() is not None
    lacks_only_room = request.viable and not repelled
    node = node_to_reserve(view, queued, request, choosers[0].is_allowed, reconcile.wall) if lacks_only_room else ""
    queued = replace(queued, reserved_node=node)
    if node and not request.needs_scheduler and must_hold_its_room(view, queued, request):
        return assign(view, group, request, Choice(node, borrows=True), reconcile)
    return _keep_waiting(view, queued, choosers, skew, repelled, reconcile)


def _line_of(view: View, group: GroupState, request: Request, reconcile: Reconcile) -> Line:
    first = request.first
    is_like_no_other = (
        first.constraints.spread
        or (request.spent and len(group.waiting) > 1)
        or group.run.uid in view.ledger.of_run
        or scheduler_chooses(view, group, request, reconcile)
        or refused_by_scheduler(group, reconcile)
    )
    standing = (
        request.may_borrow,
        request.spent,
        first.priority,
        group.isolated,
        request.footprint,
        request.least_memory,
        bool(is_like_no_other) and group.id,
    )
    sizes = (request.size, request.floor, request.overhead, first.demand)
    is_open = request.viable or request.spent
    return Line(group.run.namespace, is_open, request.needs, sizes, standing)


def _request(view: View, queued: WaitingGroup, pods: list[Pod], spent: Container[str], reconcile: Reconcile) -> Request:
    """The group is placed for the first of `pods` that some node could run."""
    expects_a_node = wait_for_autoscaler(view, queued, reconcile)
    request = request_of(view, queued.group, pods, make_do=not expects_a_node)
    devices = Resources({name: request.size[name] for name in view.cluster.devices})
    was_refused = any(scout.refused for scout in scouts_of(view, queued.group))
    was_refused |= bool(queued.request and queued.request.was_refused)
    request = replace(request, spent=request.first.uid in spent, was_refused=was_refused, devices=devices)
    return with_footprint(view, queued.group, request, queued.group.footprint(request.tasks), reconcile)


def _claim_problem(view: View, key: ClaimKey) -> Wait | None:
    """Why no node would let a pod have the claim, for a time that nobody can tell."""
    if why := unusable(view.cluster, key):
        return Wait(Reason.CLAIM_NOT_READY, f"Claim {key[1]} {why}.")
    if view.cluster.claims[key].access is Access.ONE_POD:
        for pod in view.cluster.claim_holders[key]:
            if pod.role is Role.OTHER and pod.place:
                cause = f"Claim {key[1]} is ReadWriteOncePod, and pod {pod.name} has it."
                return Wait(Reason.CLAIM_IN_USE, f"{cause} The run goes on when that pod ends.")
    return None


def _set_aside(view: View, queued: WaitingGroup, wait: Wait, reconcile: Reconcile) -> WaitingGroup:
    """For a group that waits for something else than a node."""
    reconcile.waits[queued.group.id] = wait
    dismiss_scouts(view, queued.group.id, reconcile)
    return replace(queued, phase=GroupPhase.QUEUED, ready=False, reserved_node="")


def _behind_older_group(view: View, group: GroupState, request: Request, reconcile: Reconcile) -> Wait | None:
    """One that could not start even with the claim to itself holds nobody up."""

    def goes_first(other: WaitingGroup) -> bool:
        if other.request is None or other.group.order >= group.order:
            return False
        return not refused_by_scheduler(other.group, reconcile) and could_start(view, other.group, other.request)

    for claim in request.claims:
        front = view.queue.claim_lines.first((group.run.namespace, claim), FRONT)
        if any(goes_first(view.queue.waiting[id]) for id in front):
            # It names no run, or every run's message would change whenever one starts.
            remedy = "To start sooner, give each run a claim of its own."
            return Wait(Reason.CLAIM_QUEUE, f"Older runs wait for claim {claim} too, and go first. {remedy}")
    return None


def _chooser(view: View, group: GroupState, request: Request, skew: Skew, reconcile: Reconcile) -> Chooser:
    barred = {*ruled_out(view, group, request.tasks, reconcile), reserved_against(view, group, request, reconcile.wall)}
    conflicts = Conflicts(view, group, request.tasks)
    for name in (*past_refusals(group, reconcile).elements(), *_short_of_storage(view, group, request)):
        conflicts.add(name, REFUSAL)
    avoids_clashes = any(
        name not in barred and conflicts.of(name) < RULE
        for name in (_nodes_to_wait_for(view, group, request, skew) if conflicts else ())
    )

    def is_allowed(name: str) -> bool:
        return not (name in barred or skew.broken_on(name) or (avoids_clashes and conflicts.of(name) >= RULE))

    return Chooser(view, group, request, conflicts, is_allowed, reconcile.wall)


def _nodes_to_wait_for(view: View, group: GroupState, request: Request, skew: Skew) -> Iterator[str]:
    """Those with room, from which no more than a skew or a learned size keeps it. Either ends in time, while a clash
    with another group lasts for as long as both have tasks."""
    waits_out_a_skew = request.first.constraints.spread and not request.spent
    if waits_out_a_skew or request.least_memory is not None:
        for name in view.search.with_spare(request.needs, request.size + request.overhead, roomiest_first=True):
            if (waits_out_a_skew or not skew.broken_on(name)) and not view.ledger.isolation_bars(group, name):
                yield name


def _short_of_storage(view: View, group: GroupState, request: Request) -> set[str]:
    where = ANYWHERE
    for task in request.tasks:
        where &= storage_space(view.cluster, group.run.namespace, task)
    if where == ANYWHERE:
        return set()
    return view.search.suitable(request.needs).keys() - view.search.suitable(request.needs & Needs(volumes=where))


def _choose(view: View, group: GroupState, chooser: Chooser, reconcile: Reconcile) -> Choice | None:
    # Holds can have a node's last pod slots. They would make way for the task, but not for its scout.
    lacks_a_slot = any(is_small(scout) and "Too many pods" in scout.refused for scout in scouts_of(view, group))
    goes_unasked = chooser.request.spent and (lacks_a_slot or not chooser.request.needs_scheduler)
    best = chooser.best() if goes_unasked or not scheduler_chooses(view, group, chooser.request, reconcile) else None
    if best and chooser.asked_for_a_node and best.node in view.ledger.on_node:
        return best
    for scout in scouts_of(view, group):
        node = view.cluster.node_state(scout.node)
        # Scouts that are sent together do not see each other's groups.
        is_good = node.node and (is_small(scout) or narrowed(chooser).matches(node.node.labels))
        choice = chooser.confirm(node) if is_good else None
        if choice and not _was_misled(scout, choice, chooser):
            return choice
    return best


def _was_misled(scout: Pod, choice: Choice, chooser: Chooser) -> bool:
    """Whether the scheduler took room for free that is assigned but not held, though another node has room to spare."""
    if is_small(scout) or not choice.borrows or chooser.request.was_refused or chooser.request.spent:
        return False
    other = chooser.best()
    return other is not None and not other.borrows


def _keep_waiting(
    view: View, queued: WaitingGroup, choosers: list[Chooser], skew: Skew, repelled: bool, reconcile: Reconcile
) -> WaitingGroup:
    group, request = queued.group, choosers[0].request
    for bound in (scout for scout in scouts_of(view, group) if scout.node):
        note_useless_scout(group, bound, reconcile)
    phase = waiting_phase(view, queued, request, reconcile)
    if not (request.may_borrow or request.needs.selector.satisfiable):
        # There is nothing to show an autoscaler, so the next reconcile stops expecting a node.
        reconcile.requeue_after(0)
    scout = reconcile_scouts(view, group, choosers, phase, reconcile)
    refused = ruled_out(view, group, request.tasks, reconcile)
    if repelled and scout and scout.refused and request.may_borrow:
        said = f"The scheduler finds no node for {tasks_named(request.tasks)}: {scheduler_said(scout)}"
        wait = Wait(Reason.UNSCHEDULABLE, f"{said} Check the run's placement rules.")
    elif refused:
        last = max(refused.values(), key=lambda entry: entry.at)
        said = f"The scheduler refused node {last.detail}: {last.message}"
        wait = Wait(Reason.UNSCHEDULABLE, f"{said} Other nodes are tried, and then this one again.")
    else:
        wait = diagnose_skew(view, group, request, skew) or diagnose(view, group, request)
        if request.least_memory is not None:
            but_for_sizes = _chooser(view, group, replace(request, least_memory=None), skew, reconcile).best()
            wait = diagnose_size(group, request, wait, is_the_cause=but_for_sizes is not None)
    reconcile.waits[group.id] = wait
    return replace(queued, phase=phase)
