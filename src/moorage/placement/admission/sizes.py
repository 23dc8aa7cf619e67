"""Which nodes a waiting group's learned sizes allow. They only ever delay it, and only until its patience ends."""

from dataclasses import replace

from moorage.model.resources import NOTHING, Resources
from moorage.model.sizes import MI
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import patience_end
from moorage.placement.state.footprint import Footprint
from moorage.placement.state.groups import GroupState
from moorage.placement.state.memory import lacks_memory, memory_of
from moorage.placement.state.queue import Request
from moorage.placement.state.quotas import quota_ceiling
from moorage.placement.state.refusals import ruled_out
from moorage.placement.state.view import View

NEARLY = 0.9
"""Nodes of one kind differ a little in what other pods leave of them, and all count as the largest."""


def with_footprint(
    view: View, group: GroupState, request: Request, footprint: Footprint, reconcile: Reconcile
) -> Request:
    """A size that no node has asks for a new node where one is expected, and else for the largest."""
    if not footprint.likely or reconcile.reached_stamp(patience_end(view.cluster, request.first)):
        return replace(request, footprint=footprint, least_memory=None)
    largest, barred = 0, ruled_out(view, group, request.tasks, reconcile)
    for node in (view.cluster.node_state(name) for name in view.search.suitable(request.needs) if name not in barred):
        if request.floor.fits(node.pool_for(request.first)) and (request.size.fits(node.pool) or not request.viable):
            largest = max(largest, memory_of(node))
            if largest >= footprint.likely:
                break
    is_there = largest >= footprint.likely or not request.may_borrow
    return replace(request, footprint=footprint, least_memory=footprint.likely if is_there else int(NEARLY * largest))


def has_memory_for(view: View, request: Request, name: str) -> bool:
    """Whether its tasks are expected to run there without waiting for memory."""
    return (view.load(name) + request.footprint).fits(view.cluster.node_state(name))


def would_wait_for_memory(view: View, request: Request, name: str, wall: float) -> bool:
    """For its own sizes, or for those of the tasks that are there."""
    if request.least_memory is not None:
        return not has_memory_for(view, request, name)
    cluster, node = view.cluster, view.cluster.node_state(name)
    return cluster.uses_sizes(request.first) and lacks_memory(cluster, request.first, node.pods, node, wall)


def size_allows(view: View, request: Request, name: str) -> bool:
    """A group that expects no new node may join others and take turns with them, up to --overcommit. Its own size
    does not count there, or smaller groups would pass it for good."""
    if request.least_memory is None:
        return True
    memory = memory_of(view.cluster.node_state(name))
    if memory < request.least_memory:
        return False
    may_join = request.may_borrow and view.load(name).usual < (view.settings.overcommit - 1) * memory + 1
    return may_join or has_memory_for(view, request, name)


def scouted_memory(view: View, group: GroupState, request: Request) -> Resources:
    """What its scout asks for on account of its sizes. An autoscaler that could not help is asked for no more than
    there is, so that a stale size does not keep it from adding any node."""
    if request.least_memory is None:
        return NOTHING
    footprint = request.footprint
    memory = request.least_memory if request.may_borrow else max(footprint.likely, footprint.typical)
    return Resources({"memory": memory * MI}).capped(quota_ceiling(view.cluster, group.run.namespace))
