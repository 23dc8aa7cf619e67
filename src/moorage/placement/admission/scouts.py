"""The scout: one ordinary pod that stands for a waiting group, for the scheduler and for node autoscalers."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

from moorage.model.autoscaling import CLUSTER_AUTOSCALER
from moorage.model.constraints import Constraints, Toleration
from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, PODS
from moorage.model.selectors import ANYWHERE, HOSTNAME, Requirement, Selector
from moorage.placement.admission.affinity import scout_affinity
from moorage.placement.admission.choice import Chooser
from moorage.placement.admission.reservation import reserved_against
from moorage.placement.admission.sizes import scouted_memory
from moorage.placement.backoff import Attempt
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import GroupState
from moorage.placement.state.phases import GroupPhase, Has
from moorage.placement.state.queue import Request, WaitingGroup
from moorage.placement.state.refusals import ruled_out, useless_for_scouts
from moorage.placement.state.view import View
from moorage.placement.timers import SECONDS, Timer
from moorage.placement.writes import DeletePod, MakeScout

EAGER_SCOUTS = 4
SCOUT_DELAY = 30.0
"""With no autoscaler in sight only the first few waiting groups get a scout at once, since the scheduler retries every
pending pod at every task's end. The others get theirs after this long, for an autoscaler that does not show itself."""
SCOUTS_IN_A_LINE, SCOUTS_FOR_AUTOSCALER = 16, 256
"""Of the groups that are alike, only the first so many have a scout, without an autoscaler and with one."""
EXPENDABLE_BELOW = -10
"""The default of Cluster Autoscaler's `--expendable-pods-priority-cutoff`."""
_EXCLUSION, _SMALL = "marker-", "small-"


def scouts_of(view: View, group: GroupState) -> list[Pod]:
    pods = view.cluster.scouts[group.id]
    return [pod for pod in pods if pod.live and not pod.deleting and not pod.shape.startswith(_EXCLUSION)]


def dismiss_scouts(view: View, group: str, reconcile: Reconcile, but: Collection[Pod] = ()) -> None:
    reconcile.writes += (DeletePod(pod) for pod in view.cluster.scouts[group] if not pod.deleting and pod not in but)


def scheduler_chooses(view: View, group: GroupState, request: Request, reconcile: Reconcile) -> bool:
    """Whether the group goes only where its scout is bound."""
    return (view.settings.always_scout or request.needs_scheduler) and not reconcile.is_denied(MakeScout, group.id)


def waiting_phase(view: View, queued: WaitingGroup, request: Request, reconcile: Reconcile) -> GroupPhase:
    cluster, group = view.cluster, queued.group
    if not request.needs.selector.satisfiable or reconcile.is_denied(MakeScout, group.id):
        return GroupPhase.QUEUED
    if _is_expendable(view, group) and not scheduler_chooses(view, group, request, reconcile):
        return GroupPhase.QUEUED
    most = SCOUTS_FOR_AUTOSCALER if cluster.autoscalers else SCOUTS_IN_A_LINE
    if queued.line and view.queue.lines.ahead_of(queued.line, group.order) >= most:
        return GroupPhase.QUEUED
    is_due = (
        group.id in cluster.scouts
        or queued.phase is GroupPhase.SCOUTING
        or cluster.autoscalers
        or scheduler_chooses(view, group, request, reconcile)
        or (len(cluster.scouts) < EAGER_SCOUTS and _groups_ahead(view, group) < EAGER_SCOUTS)
        or reconcile.reached(queued.since + SCOUT_DELAY)
    )
    return GroupPhase.SCOUTING if is_due else GroupPhase.QUEUED


def _is_expendable(view: View, group: GroupState) -> bool:
    """Cluster Autoscaler adds no node for its tasks, but would for a scout, whose priority is zero."""
    return group.model.priority < EXPENDABLE_BELOW and view.cluster.autoscalers.keys() == {CLUSTER_AUTOSCALER}


def _groups_ahead(view: View, group: GroupState) -> int:
    lines = view.queue.lines
    return sum(lines.ahead_of(line, group.order) for line in lines if line.is_open)


def reconcile_scouts(
    view: View, group: GroupState, choosers: Sequence[Chooser], phase: GroupPhase, reconcile: Reconcile
) -> Pod | None:
    """Replaces a scout that no longer says what the group wants. Returns the one that still does."""
    if not phase.has(Has.SCOUT):
        dismiss_scouts(view, group.id, reconcile)
        return None
    request = choosers[0].request
    chooses = scheduler_chooses(view, group, request, reconcile)
    # A group whose budget is spent sits out no pause for a node that has room for it by now.
    pressing = {name for each in choosers for name in each.open_nodes()} if chooses and request.spent else set()
    useless = useless_for_scouts(group, pressing, reconcile)
    avoided = [*ruled_out(view, group, request.tasks, reconcile), *useless]
    reserved = reserved_against(view, group, request, reconcile.wall)
    if reserved and not view.cluster.autoscalers and request.size.fits(view.search.spare.get(reserved, NOTHING)):
        avoided.append(reserved)
    live = [pod for pod in view.cluster.scouts[group.id] if pod.live and not pod.deleting]
    within = narrowed(choosers[0]) if chooses else ANYWHERE
    # Where a node refuses its exclusion pod, the scout would be bound there again and again.
    refused = {pod.shape for pod in live if pod.refused}
    if open_hosts := [host for host in _hostnames(view, useless) if _EXCLUSION + _digest(host) in refused]:
        within &= Selector.of(Requirement(HOSTNAME, "NotIn", tuple(open_hosts)))
    *exclusions, scout = _wanted(view, group, request, _hostnames(view, avoided), within)
    # A refused exclusion pod stays even where it rules the scout out, or both would be made again.
    needed = (*exclusions, scout) if scout.selector.satisfiable else exclusions if open_hosts else ()
    wanted = {write.shape: write for write in needed}
    if chooses and any(pod.refused and pod.shape == scout.shape for pod in live):
        wanted.update((write.shape, write) for write in _small_scout(view, group, choosers, useless))
    # A bound scout that was of any use would have become the assignment.
    kept = {
        pod.shape: pod for pod in live if pod.shape in wanted and (not pod.node or pod.shape.startswith(_EXCLUSION))
    }
    dismiss_scouts(view, group.id, reconcile, but=kept.values())
    reconcile.writes += (write for shape, write in wanted.items() if shape not in kept)
    return kept.get(scout.shape)


def narrowed(chooser: Chooser) -> Selector:
    """Keeps the scheduler from a node that is worse than need be, for a reason that it cannot see."""
    best = chooser.best() if chooser.conflicts else None
    return chooser.conflicts.no_worse_than(best.node) if best else ANYWHERE


def is_small(scout: Pod) -> bool:
    return scout.shape.startswith(_SMALL)


def _small_scout(view: View, group: GroupState, choosers: Sequence[Chooser], avoid: set[str]) -> list[MakeScout]:
    """The scheduler puts no scout of full size on borrowed room. This one asks for no room, and names its nodes."""
    for chooser in choosers:
        if hosts := _hostnames(view, set(chooser.open_nodes()) - avoid):
            request, selector = chooser.request, Selector.of(Requirement(HOSTNAME, "In", tuple(hosts)))
            tolerations, affinity = common_tolerations(request.needs.constraints), scout_affinity(view, group, request)
            shape = _SMALL + _digest(selector, tolerations, affinity)
            return [
                MakeScout(group.id, group.run, request.first, shape, request.devices, selector, tolerations, affinity)
            ]
    return []


def _hostnames(view: View, nodes: Iterable[str]) -> list[str]:
    return sorted({view.cluster.node_state(name).hostname for name in nodes} - {""})


def wait_for_autoscaler(view: View, queued: WaitingGroup, reconcile: Reconcile) -> bool:
    """Times the wait for an answer to the group's scout, and returns whether it goes on.

    An autoscaler that has not helped is asked again after a back-off.
    """
    group = queued.group
    if not view.cluster.autoscalers or _is_expendable(view, group):
        return False
    if reconcile.paused(Attempt.AUTOSCALER, group.id) or reconcile.is_denied(MakeScout, group.id):
        return False
    scouts = (scout for scout in scouts_of(view, group) if not is_small(scout))
    verdicts = [verdict for scout in scouts for verdict in view.cluster.verdicts[scout.uid]]
    # Karpenter also names a node that is up, where it takes held room for unused. That promises nothing.
    verdicts = [verdict for verdict in verdicts if not verdict.node or verdict.node in view.cluster.booting]
    # The last word counts, since the node that was announced can be taken by others.
    last = max(verdicts, key=lambda verdict: (verdict.at, verdict.adds_node), default=None)
    announced = last.adds_node if last else reconcile.has_run_for(Timer.AUTOSCALER_DELIVERY)
    silent = not (last or announced) and queued.phase is GroupPhase.SCOUTING
    # An autoscaler says nothing of a pod that fits a node which is already on its way.
    growing = silent and _is_growing(view, reconcile)
    timed_out = [
        reconcile.lasted(Timer.AUTOSCALER_DELIVERY, announced),
        reconcile.lasted(Timer.AUTOSCALER_DELIVERY, growing, "for another pod"),
        reconcile.lasted(Timer.AUTOSCALER_SILENCE, silent and not growing),
    ]
    cannot_ask = queued.request and not queued.request.needs.selector.satisfiable
    in_vain = (last and not announced) or cannot_ask or any(timed_out)
    if in_vain:
        reconcile.back_off(Attempt.AUTOSCALER, group.id)
    return not in_vain


def _is_growing(view: View, reconcile: Reconcile) -> bool:
    ages = (reconcile.wall - created for created in view.cluster.booting.values())
    return view.cluster.growing > 0 or any(age < SECONDS[Timer.AUTOSCALER_DELIVERY] for age in ages)


def _wanted(view: View, group: GroupState, request: Request, avoid: list[str], within: Selector) -> list[MakeScout]:
    """The scout comes last.

    Karpenter sets aside any pod that names a hostname or has `matchFields`. So where an autoscaler must act on the
    scout, each node to avoid gets an exclusion pod: a scout that requests nothing, and that the real one repels.
    """
    first, constraints = request.first, request.needs.constraints
    excluded = avoid if view.cluster.autoscalers else []
    selector = request.needs.selector & within
    if avoid and not excluded:
        selector &= Selector.of(Requirement(HOSTNAME, "NotIn", tuple(avoid)))
    requests = request.size.without(PODS) | scouted_memory(view, group, request)
    tolerations = common_tolerations(constraints)
    affinity = scout_affinity(view, group, request)
    repels = (group.isolated, bool(excluded), _needs_a_new_node(view, request))
    shape = _digest(str(requests), selector, tolerations, affinity, repels)
    scout = MakeScout(group.id, group.run, first, shape, requests, selector, tolerations, affinity, *repels)

    def exclusion_pod(host: str) -> MakeScout:
        shape, pinned = _EXCLUSION + _digest(host), Selector.from_labels({HOSTNAME: host})
        return MakeScout(group.id, group.run, first, shape, NOTHING, pinned, tolerations)

    return [*map(exclusion_pod, excluded), scout]


def _needs_a_new_node(view: View, request: Request) -> bool:
    """Some autoscalers treat held room as unused, and add no node for a scout that seems to fit it. So the scout
    repels anchors, unless it is the group's only way onto their nodes."""
    return bool(view.cluster.autoscalers) and not (view.settings.always_scout or request.needs_scheduler)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def common_tolerations(constraints: Iterable[Constraints]) -> tuple[Toleration, ...]:
    """Tolerations for exactly the taints that every task tolerates."""
    first, *others = (c.tolerations for c in constraints)
    common = set(first)
    for tolerations in others:
        common = {both for ours in common for theirs in tolerations if (both := _overlap(ours, theirs))}
    return tuple(sorted(common))


def _overlap(a: Toleration, b: Toleration) -> Toleration | None:
    if (a.key and b.key and a.key != b.key) or (a.effect and b.effect and a.effect != b.effect):
        return None
    if a.operator != "Exists" and b.operator != "Exists" and (a.operator, a.value) != (b.operator, b.value):
        return None
    narrow = b if a.operator == "Exists" else a
    seconds = min(a.seconds, b.seconds)
    return Toleration(a.key or b.key, narrow.operator, narrow.value, a.effect or b.effect, seconds)
