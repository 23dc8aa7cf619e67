"""Lets one node drain for the oldest waiting group, which a stream of smaller ones would otherwise starve."""

from collections.abc import Callable, Container
from dataclasses import replace

from moorage.model.resources import PODS, SLOT
from moorage.placement.backoff import Attempt
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import GroupState
from moorage.placement.state.queue import Request, Waiter
from moorage.placement.state.urgency import Urgency
from moorage.placement.state.view import View
from moorage.placement.timers import Timer

OVERTAKE_SECONDS = 15.0
"""How long younger groups may start ahead of the oldest before a node is reserved for it."""


def reserved_against(view: View, group: GroupState) -> str:
    """The node that drains for a group whose turn comes first, if there is one."""
    reserver, turn = view.queue.reserver, view.queue.turn
    return reserver.reserved_node if reserver and turn(reserver.group) < turn(group) else ""


def reserve(view: View, waiter: Waiter, request: Request, refused: Container[str], reconcile: Reconcile) -> Waiter:
    """For a group that lacks only room. A node that does not drain is given up, unless the group is in a hurry."""
    insists = request.urgency >= Urgency.HURRIED
    given_up = () if insists else reconcile.paused(Attempt.RESERVATION, "")
    name = _node_to_reserve(view, waiter, request, lambda name: name in refused or name in given_up, reconcile)
    work = _work_on(view, name)
    if name == waiter.reserved_node:
        work = min(work, waiter.work_ahead)
    if reconcile.lasted(Timer.DRAIN, name and not insists, f"{name} {work}"):
        reconcile.back_off(Attempt.RESERVATION, "", name)
        name = ""
    return replace(waiter, reserved_node=name, work_ahead=work)


def _work_on(view: View, name: str) -> int:
    """How many pods are on the node or have yet to run there."""
    node = view.cluster.node_state(name)
    to_come = sum(sum(berth.group.left.values()) for berth in view.ledger.on_node[name])
    return to_come + len(node.pods) + node.others()[PODS] // SLOT[PODS]


def _node_to_reserve(
    view: View, waiter: Waiter, request: Request, barred: Callable[[str], bool], reconcile: Reconcile
) -> str:
    if reserved_against(view, waiter.group) or not reconcile.reached(waiter.since + OVERTAKE_SECONDS):
        return ""
    size, spare = request.size + request.overhead, view.search.spare
    suitable = view.search.suitable(request.needs)

    def will_do(name: str) -> bool:
        return name in spare and not barred(name) and size.fits(view.cluster.node_state(name).pool)

    def missing(name: str) -> tuple[float, str]:
        lack = size - spare[name]
        return max(lack[resource] / size[resource] for resource in size), name

    if waiter.reserved_node in suitable and will_do(waiter.reserved_node):
        return waiter.reserved_node
    return min(filter(will_do, suitable), key=missing, default="")
