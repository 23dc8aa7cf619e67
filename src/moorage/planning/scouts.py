"""The scout: one ordinary pod that stands for a group, for the scheduler and for node autoscalers."""

import hashlib
from collections.abc import Collection, Iterable

from moorage.model.constraints import Constraints, Toleration
from moorage.model.resources import PODS
from moorage.model.selectors import HOSTNAME, Requirement, Selector
from moorage.planning.request import Request
from moorage.planning.runs import GroupState
from moorage.planning.writes import MakeScout


def scout_for(group: GroupState, request: Request, avoid: Collection[str]) -> MakeScout:
    """`avoid` has hostnames. They go into a label expression, since Karpenter ignores `matchFields`."""
    selector = request.needs.selector
    if avoid:
        selector &= Selector.of(Requirement(HOSTNAME, "NotIn", tuple(sorted(avoid))))
    constraints = request.needs.constraints
    requests = request.size.without(PODS)
    tolerations = common_tolerations(constraints)
    affinity = tuple(sorted({c.other_affinity for c in constraints if c.other_affinity}))
    first = request.first
    asked = (str(requests), selector, tolerations, affinity, group.isolated, first.priority)
    shape = hashlib.sha256(repr(asked).encode()).hexdigest()[:10]
    return MakeScout(group.id, group.run, first, shape, requests, selector, tolerations, affinity, group.isolated)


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
    return Toleration(a.key or b.key, narrow.operator, narrow.value, a.effect or b.effect)
