"""Amounts as people read them. What is left of a node is seldom a round number."""

from moorage.model.quantity import counts_bytes, format_quantity
from moorage.model.resources import PODS, Resources


def rounded(thousandths: int, resource: str) -> str:
    """Down, so that what falls short never reads as enough."""
    if counts_bytes(resource):
        for unit, size in (("Gi", 2**30), ("Mi", 2**20)):
            if thousandths >= size * 1000:
                return f"{thousandths // (size * 100) / 10:.1f}".removesuffix(".0") + unit
    return format_quantity(thousandths, resource)


def lack(wanted: Resources, room: Resources) -> str:
    """Such as `5.9Gi of the 12Gi of memory`. Empty where it fits."""
    return " and ".join(
        f"{rounded(room[name], name)} of the {format_quantity(amount, name)} "
        + ("pod slots" if name == PODS else f"of {name}")
        for name, amount in sorted(wanted.items())
        if amount > room[name]
    )
