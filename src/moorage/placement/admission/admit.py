"""One reconcile of a waiting group. Groups get a node oldest first, and younger ones fill the gaps."""

from dataclasses import replace

from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.model.selectors import ANYWHERE
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access
from moorage.model.wording import scheduler_said, tasks_named
from moorage.placement.admission.booking import book
from moorage.placement.admission.choice import Choice, Chooser
from moorage.placement.admission.diagnosis import diagnose, diagnose_skew
from moorage.placement.admission.request import could_start, request_of, requests_in_a_hurry
from moorage.placement.admission.reservation import reserve, reserved_against
from moorage.placement.admission.scouts import (
    dismiss_scouts,
    expects_a_node,
    is_small,
    narrowed,
    reconcile_scouts,
    scheduler_chooses,
    scouts_of,
    waiting_phase,
)
from moorage.placement.backoff import Attempt
from moorage.placement.reasons import Reason, Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.fit import Needs
from moorage.placement.state.groups import GroupState
from moorage.placement.state.ledger import Booking
from moorage.placement.state.neighbours import REFUSAL, Crowding, Skew, skew_for_a_new_node
from moorage.placement.state.phases import GroupPhase
from moorage.placement.state.queue import FRONT, Line, Request, Waiter
from moorage.placement.state.refusals import past_refusals, ruled_out
from moorage.placement.state.steering import awaits_its_assistant
from moorage.placement.state.urgency import Urgency, urgency_of
from moorage.placement.state.view import View
from moorage.placement.state.volumes import storage_space, unusable
from moorage.placement.timers import RECHECK

BRIEF_WAIT = 5.0
"""After this long in the queue, it is plain that the room which stands idle is not about to be used."""


def admit(view: View, waiter: Waiter, reconcile: Reconcile) -> Booking | Waiter:
    """A booking for the group, or how it goes on waiting."""
    group, namespace = waiter.group, waiter.group.run.namespace
    reconcile.requeue_after(min(max(RECHECK, (reconcile.now - waiter.since) / 4), 6 * RECHECK))
    if group.predicting:
        cause = "The run is large, and Moorage is still working out what its tasks need."
        return _set_aside(view, Waiter(group, waiter.since), Wait(Reason.PREDICTING, cause), reconcile)
    if (group.unsure or awaits_its_assistant(view.cluster, group)) and not view.caught_up(group.run, reconcile):
        return replace(waiter, ready=False, line=None)

    claims = {claim for pod in group.waiting for claim in pod.claims}
    problems = {claim: wait for claim in sorted(claims) if (wait := _claim_problem(view, (namespace, claim)))}
    pods = [pod for pod in group.waiting if problems.keys().isdisjoint(pod.claims)]
    if not pods:
        wait = problems[min(problems)]
        return _set_aside(view, Waiter(group, waiter.since, claims=frozenset(problems)), wait, reconcile)

    request = _request(view, waiter, pods, reconcile)
    watched = frozenset(claim.name for task in request.tasks for claim in task.claims).union(problems)
    behind = _behind_older_group(view, group, request, reconcile)
    waiter = replace(waiter, request=request, claims=watched, ready=request.viable, behind=behind is not None)
    waiter = replace(waiter, line=_line_of(view, group, request, reconcile))
    if behind and request.urgency < Urgency.HURRIED:
        return _set_aside(view, replace(waiter, line=None), behind, reconcile)
    skew = skew_for_a_new_node(view, request.first)
    requests = [request, *requests_in_a_hurry(view, group, request)]
    choosers = [_chooser(view, group, each, skew, reconcile) for each in requests]
    for chooser in choosers:
        if choice := _choose(view, group, chooser, reconcile):
            return book(view, group, chooser.request, choice, reconcile)
    if behind and not scheduler_chooses(view, group, request, reconcile):
        return _set_aside(view, waiter, behind, reconcile)
    return _keep_waiting(view, waiter, choosers, skew, reconcile)


def _line_of(view: View, group: GroupState, request: Request, reconcile: Reconcile) -> Line:
    first = request.first
    is_like_no_other = (
        first.constraints.spread
        or group.run.uid in view.ledger.of_run
        or scheduler_chooses(view, group, request, reconcile)
        or reconcile.paused(Attempt.NODE, group.id)
    )
    standing = (
        request.may_borrow,
        request.urgency,
        first.priority,
        group.isolated,
        bool(is_like_no_other) and group.id,
    )
    sizes = (request.size, request.floor, request.overhead, first.demand)
    is_open = request.viable or request.urgency >= Urgency.HURRIED
    return Line(group.run.namespace, is_open, request.needs, sizes, standing)


def _request(view: View, waiter: Waiter, pods: list[Pod], reconcile: Reconcile) -> Request:
    """Where pods are in a hurry, the group is placed for the smallest of those."""
    urgency = {pod.uid: urgency_of(view.cluster, pod, reconcile) for pod in pods}
    most = max(urgency.values())
    if most:
        hurried = (pod for pod in pods if urgency[pod.uid] is most)
        pods = sorted(hurried, key=lambda pod: (pod.demand["memory"], pod.demand["cpu"]))
    elif reconcile.reached(waiter.since + BRIEF_WAIT):
        most = Urgency.WAITED
    request = request_of(view, waiter.group, pods, make_do=not expects_a_node(view, waiter, reconcile))
    devices = Resources({name: request.size[name] for name in view.cluster.devices})
    return replace(request, urgency=most, devices=devices)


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


def _set_aside(view: View, waiter: Waiter, wait: Wait, reconcile: Reconcile) -> Waiter:
    """For a group that waits for something else than a node."""
    reconcile.waits[waiter.group.id] = wait
    dismiss_scouts(view, waiter.group.id, reconcile)
    return replace(waiter, phase=GroupPhase.QUEUED, ready=False, reserved_node="")


def _behind_older_group(view: View, group: GroupState, request: Request, reconcile: Reconcile) -> Wait | None:
    """One that could not start even with the claim to itself holds nobody up."""

    def goes_first(other: Waiter) -> bool:
        if other.request is None or other.group.order >= group.order:
            return False
        return not reconcile.paused(Attempt.NODE, other.group.id) and could_start(view, other.group, other.request)

    for claim in request.claims:
        front = view.queue.claim_lines.first((group.run.namespace, claim), FRONT)
        if any(goes_first(view.queue.waiters[id]) for id in front):
            # It names no run, or every run's message would change whenever one starts.
            return Wait(Reason.CLAIM_QUEUE, f"Older runs wait for claim {claim} too, and go first.")
    return None


def _chooser(view: View, group: GroupState, request: Request, skew: Skew, reconcile: Reconcile) -> Chooser:
    barred = set(ruled_out(view, group, request.tasks, reconcile))
    if request.urgency < Urgency.HURRIED:
        barred.add(reserved_against(view, group))
    crowding = Crowding(view, group, request.tasks)
    for name in (*past_refusals(group, reconcile), *_short_of_storage(view, group, request)):
        crowding.add(name, REFUSAL)
    return Chooser(view, group, request, crowding, lambda name: name not in barred and not skew.broken_on(name))


def _short_of_storage(view: View, group: GroupState, request: Request) -> set[str]:
    where = ANYWHERE
    for task in request.tasks:
        where &= storage_space(view.cluster, group.run.namespace, task)
    if where == ANYWHERE:
        return set()
    return view.search.suitable(request.needs).keys() - view.search.suitable(request.needs & Needs(volumes=where))


def _choose(view: View, group: GroupState, chooser: Chooser, reconcile: Reconcile) -> Choice | None:
    best = None if scheduler_chooses(view, group, chooser.request, reconcile) else chooser.best()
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
    """Whether the scheduler took room for free that is booked but not held, though another node has room to spare."""
    if is_small(scout) or not choice.borrows or chooser.request.urgency >= Urgency.WAITED:
        return False
    other = chooser.best()
    return other is not None and not other.borrows


def _keep_waiting(view: View, waiter: Waiter, choosers: list[Chooser], skew: Skew, reconcile: Reconcile) -> Waiter:
    group, request = waiter.group, choosers[0].request
    for bound in (scout for scout in scouts_of(view, group) if scout.node):
        reconcile.back_off(Attempt.SCOUT_NODE, group.id, bound.node)
    phase = waiting_phase(view, waiter, request, reconcile)
    if not (request.may_borrow or request.needs.selector.satisfiable):
        # There is nothing to show an autoscaler, so the next reconcile stops expecting a node.
        reconcile.requeue_after(0)
    scout = reconcile_scouts(view, group, choosers, phase, reconcile)
    # Room is there, so only a rule that the scheduler alone can judge keeps the group out.
    repelled = scheduler_chooses(view, group, request, reconcile) and choosers[0].best() is not None
    refused = ruled_out(view, group, request.tasks, reconcile)
    if repelled and scout and scout.refused and request.may_borrow:
        said = f"The scheduler finds no node for {tasks_named(request.tasks)}: {scheduler_said(scout)}"
        wait = Wait(Reason.UNSCHEDULABLE, f"{said} Check the run's placement rules.")
    elif refused:
        last = max(refused.values(), key=lambda entry: entry.until - entry.pause)
        said = f"The scheduler refused node {last.detail}: {last.note}"
        wait = Wait(Reason.UNSCHEDULABLE, f"{said} Other nodes are tried, and then this one again.")
    else:
        wait = diagnose_skew(view, group, request, skew) or diagnose(view, group, request)
    reconcile.waits[group.id] = wait
    if request.viable and not repelled:
        return reserve(view, replace(waiter, phase=phase), request, refused, reconcile)
    return replace(waiter, phase=phase, reserved_node="")
