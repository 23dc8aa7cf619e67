"""LimitRanges, as the API server stores them and as Tekton spreads them over steps."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.model.schema.core import Amounts, LimitRange, amounts
from moorage.tekton.resolve import Library

_SPREAD = ("cpu", "memory", "ephemeral-storage")


class Limits(Struct):
    """One item of a LimitRange."""

    name: str
    of_pod: bool
    min: Amounts
    max: Amounts
    default: Amounts
    default_request: Amounts
    ratio: Amounts


def read_limits(library: Library) -> list[Limits]:
    return limits_of(library.findings.read(obj, LimitRange) for obj in library.catalog.limit_ranges(library.namespace))


def limits_of(limit_ranges: Iterable[LimitRange]) -> list[Limits]:
    found = []
    for limit_range in limit_ranges:
        for item in limit_range.spec.limits:
            if item.type in ("Container", "Pod"):
                of_pod, least, most = item.type == "Pod", amounts(item.min), amounts(item.max)
                # The API server fills in a container's defaults when the LimitRange is stored.
                default = {} if of_pod else most | amounts(item.default)
                request = {} if of_pod else least | default | amounts(item.default_request)
                ratio = amounts(item.max_limit_request_ratio)
                found.append(Limits(limit_range.metadata.name, of_pod, least, most, default, request, ratio))
    return sorted(found, key=lambda limits: limits.name)


def step_share(limits: list[Limits], steps: int) -> Amounts:
    """What a step that asks for nothing gets: its share of the default request, but no less than the minimum."""
    share = {}
    for resource in _SPREAD:
        least = default = 0
        for item in limits:
            if not item.of_pod:
                least = max(least, item.min.get(resource, 0))
                # As in Tekton, a later LimitRange that has no default wipes out an earlier one's.
                theirs = item.default_request.get(resource, 0)
                default = min(default, theirs) if default else theirs
        if amount := max(least, divided(resource, default, steps)):
            share[resource] = amount
    return share


def divided(resource: str, amount: int, steps: int) -> int:
    """Rounded down: to whole bytes, or to thousandths."""
    if resource in ("memory", "ephemeral-storage"):
        return -(-amount // 1000) // steps * 1000
    return amount // steps
