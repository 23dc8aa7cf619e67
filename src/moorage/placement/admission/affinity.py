"""The affinity of a scout: the rules of all its group's tasks, as they must read from another namespace."""

import json
from collections.abc import Iterator

from moorage.model import names
from moorage.model.constraints import PREFERRED, REQUIRED
from moorage.model.errors import Manifest
from moorage.model.neighbours import Labels, Term, read_labels, read_rules
from moorage.model.selectors import HOSTNAME
from moorage.placement.settings import Strategy
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.groups import GroupState
from moorage.placement.state.neighbours import labels_of, selects
from moorage.placement.state.queue import Request
from moorage.placement.state.view import View

Rule = tuple[str, str, Manifest]
"""The kind of affinity, whether it is required or preferred, and the rule."""

_OWN_PODS = {"key": names.GROUP, "operator": "Exists"}
_APART = {"labelSelector": {"matchExpressions": [_OWN_PODS]}, "namespaceSelector": {}, "topologyKey": HOSTNAME}


def scout_affinity(view: View, group: GroupState, request: Request) -> str:
    """As JSON. Empty where there is none."""
    merged: dict[str, dict[str, list[Manifest]]] = {}
    for kind, strength, rule in _rules(view.cluster, group, request):
        known = merged.setdefault(kind, {}).setdefault(strength, [])
        known += [] if rule in known else [rule]
    # The scheduler scales each kind of preference to the same weight, so this one would cancel a user's own.
    has_preferences = any(PREFERRED in rules for rules in merged.values())
    # Karpenter tries to meet a preference with a new node.
    if view.settings.placement is Strategy.SPREAD and not (has_preferences or view.cluster.autoscalers):
        merged.setdefault("podAntiAffinity", {})[PREFERRED] = [{"weight": 100, "podAffinityTerm": _APART}]
    return json.dumps(merged, sort_keys=True) if merged else ""


def _rules(cluster: Cluster, group: GroupState, request: Request) -> Iterator[Rule]:
    tasks = [task for task in request.tasks if task.constraints.other_affinity]
    namespace, first = group.run.namespace, group.task(request.first)
    for task, own in zip(tasks, labels_of(group, tasks), strict=True):
        for kind, rules in read_rules(task.constraints.other_affinity).items():
            if kind == "nodeAffinity":
                yield from ((kind, PREFERRED, rule) for rule in rules[PREFERRED])
                continue
            for rule in rules.get(PREFERRED) or ():
                term = Term.of(rule.get("podAffinityTerm") or {}, False, namespace, own)
                yield kind, PREFERRED, {**rule, "podAffinityTerm": term.to_manifest()}
            is_later = task.name != first.name
            for term in (Term.of(rule, True, namespace, own) for rule in rules.get(REQUIRED) or ()):
                if kind == "podAffinity" and _may_come_later(cluster, term, namespace, own, is_later):
                    continue
                if is_later and _yields(kind, request):
                    yield kind, PREFERRED, {"weight": 100, "podAffinityTerm": term.to_manifest()}
                else:
                    yield kind, REQUIRED, term.to_manifest()


def _yields(kind: str, request: Request) -> bool:
    """Whether a later task's required rule is only preferred. The pods that it repels may be gone when it runs."""
    return request.spent or (kind == "podAntiAffinity" and request.was_refused)


def _may_come_later(cluster: Cluster, term: Term, namespace: str, own: Labels, is_later: bool) -> bool:
    """Whether there is no pod to be near yet, and that is no reason to wait: an earlier task may start one, and the
    first pod of a kind that attracts its own kind may go anywhere."""
    if not (is_later or selects(cluster, term, namespace, [own])):
        return False
    return not any(
        selects(cluster, term, each, (read_labels(pod.labels) for pod in cluster.in_namespace[each] if pod.node))
        for each in cluster.in_namespace
    )
