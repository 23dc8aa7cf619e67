"""Whether a Karpenter NodePool may supply a node for a task. Only the cloud knows its machines, so never "will"."""

from collections.abc import Sequence

from moorage.model.constraints import Taint
from moorage.model.errors import Manifest
from moorage.model.resources import Resources
from moorage.model.selectors import HOSTNAME, NODE_NAME, Requirement, Selector
from moorage.model.tasks import Task

_WELL_KNOWN = (
    "kubernetes.io/arch", "kubernetes.io/os", "beta.kubernetes.io/", "failure-domain.beta.kubernetes.io/",
    "node.kubernetes.io/", "topology.", "karpenter.",
)  # fmt: skip
"""How the labels start that Karpenter or the cloud sets. A node has any other only if its pool names it."""
_SIZE_LABELS = {
    "cpu": (1000, ("karpenter.k8s.aws/instance-cpu", "karpenter.azure.com/sku-cpu")),
    "memory": (1000 * 2**20, ("karpenter.k8s.aws/instance-memory", "karpenter.azure.com/sku-memory")),
}
"""By resource: the thousandths in one unit of these labels."""


class NodePool:
    def __init__(self, obj: Manifest) -> None:
        """`obj` has no nulls."""
        template = obj["spec"]["template"]
        spec, labels = template.get("spec", {}), template.get("metadata", {}).get("labels", {})
        self.name: str = obj["metadata"]["name"]
        named = labels | {"karpenter.sh/nodepool": self.name}
        self._requirements = [
            *map(_requirement, spec.get("requirements", ())),
            *(Requirement(key, "In", (value,)) for key, value in named.items()),
        ]
        self._taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())]
        limits = obj["spec"].get("limits", {})
        self._limits = {name: Resources.parse(limits)[name] for name in limits}

    def may_run(self, tasks: Sequence[Task], volumes: Selector) -> bool:
        """Whether one node of it might suit each of the tasks, with their volumes."""
        selector = volumes
        for task in tasks:
            if not self._admits(task):
                return False
            selector &= task.constraints.selector & _large_enough(task.requests, self._requirements)
        own = {requirement.key for requirement in self._requirements}
        return any(
            all(r.key in own or r.key.startswith(_WELL_KNOWN) or _suits_a_new_node(r) for r in term)
            for term in (selector & Selector.of(*self._requirements)).terms
        )

    def _admits(self, task: Task) -> bool:
        tolerated = all(t.effect == "PreferNoSchedule" or task.constraints.tolerates(t) for t in self._taints)
        return tolerated and all(task.requests[name] <= limit for name, limit in self._limits.items())


def _requirement(written: Manifest) -> Requirement:
    operator, values = written["operator"], tuple(sorted(written.get("values", ())))
    if operator in ("Gte", "Lte") and values and values[0].isdecimal():
        operator, values = operator[:2], (str(int(values[0]) + (-1 if operator == "Gte" else 1)),)
    return Requirement(written["key"], operator, values)


def _large_enough(requests: Resources, requirements: Sequence[Requirement]) -> Selector:
    """A machine must be larger than the request, since the system keeps some of it."""
    keys = {requirement.key for requirement in requirements}
    return Selector.of(
        *(
            Requirement(label, "Gt", (str(requests[resource] // unit),))
            for resource, (unit, labels) in _SIZE_LABELS.items()
            for label in keys.intersection(labels)
        )
    )


def _suits_a_new_node(requirement: Requirement) -> bool:
    return requirement.allows("a new name" if requirement.key in (HOSTNAME, NODE_NAME) else None)
