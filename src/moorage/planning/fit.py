"""Whether a node suits a pod, and why not, as the scheduler's filters would say."""

from moorage.model.constraints import Constraints, Taint
from moorage.model.nodes import CORDON, Node
from moorage.model.quantity import format_quantity
from moorage.model.resources import PODS, Resources


def refusal(node: Node, constraints: Constraints) -> str | None:
    """Why no pod with these constraints can be scheduled there, as a phrase that follows the node's name."""
    if not constraints.selector.matches(node.labels, node.name):
        return f"does not match {constraints.selector}"
    if node.cordoned and not constraints.tolerates(CORDON):
        return "is cordoned"
    if not node.ready:
        return "is not ready"
    if taint := untolerated(node, constraints):
        return f"has the taint {taint}"
    return None


def untolerated(node: Node, constraints: Constraints) -> Taint | None:
    return next((t for t in node.taints if t.effect != "PreferNoSchedule" and not constraints.tolerates(t)), None)


def shortage(wanted: Resources, room: Resources) -> str | None:
    """What `room` lacks, such as `16Gi of the 20Gi of memory`."""
    lacking = [
        f"{format_quantity(room[name], name)} of the {format_quantity(amount, name)} "
        + ("pod slots" if name == PODS else f"of {name}")
        for name, amount in sorted(wanted.items())
        if amount > room[name]
    ]
    return " and ".join(lacking) or None
