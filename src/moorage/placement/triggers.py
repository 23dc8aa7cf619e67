"""Which keys of the work queue a change of the cluster concerns."""

from collections.abc import Iterator

from moorage.model.pods import Role
from moorage.model.storage import ClaimKey
from moorage.placement.reconcile import Lack
from moorage.placement.state.changes import Changes, Shape
from moorage.placement.state.fit import Needs, misfit
from moorage.placement.state.quotas import quota_ceiling
from moorage.placement.state.view import View
from moorage.placement.workqueue import Key, Kind


def keys_for(view: View, changes: Changes) -> Iterator[Key]:
    yield from ((Kind.SYNC, root) for root in changes.runs)
    yield from ((Kind.SPARE, name) for name in changes.rooms)
    for name in changes.usage:
        is_awaited = any(placement.lacks is Lack.MEMORY for placement in view.ledger.on_node[name])
        if (view.has_new_load(name) and view.queue.waiting) or is_awaited:
            yield Kind.SPARE, name
    yield from ((Kind.GROUP, id) for id in changes.groups)
    yield from ((Kind.PROBE, uid) for uid in changes.probes)
    for uid in changes.assistants:
        yield from _for_assistant(view, uid)
    for claim in changes.claims:
        yield from ((Kind.GROUP, id) for id in view.queue.watching.ids(claim))
    for claim in changes.claims | changes.claim_lines:
        yield from _for_claim(view, claim)
    if changes.pending and view.cluster.autoscalers and view.cluster.scouts:
        yield Kind.KEPT_OUT, ""
    for shape in changes.pending:
        yield from _for_pending_pod(view, shape)
    for size, _, _, role in changes.more_pending:
        lenders = (view.cluster.node_state(name) for name in view.ledger.on_node if role is Role.TASK)
        yield from ((Kind.NODE, node.name) for node in lenders if node.holds and size.fits(node.free))
    for namespace in changes.occupants:
        # A spread constraint counts the pods on other nodes too.
        yield from ((Kind.NODE, placement.node) for placement in view.ledger.spread_out[namespace])
        yield from ((Kind.GROUP, id) for id in view.queue.spread_out.ids(namespace))
    for namespace in changes.kept:
        # Its groups share a ceiling, so what one no longer needs may be kept for another.
        if view.settings.namespace_hold or quota_ceiling(view.cluster, namespace):
            capped = (b for b in view.ledger.in_namespace[namespace] if b.learned or b.need != b.group.peak(b.tasks))
            yield from ((Kind.NODE, placement.node) for placement in capped)
    for namespace in changes.namespaces:
        yield from ((Kind.ASSISTANT, uid) for uid, pod in view.cluster.assistants.items() if pod.namespace == namespace)
        for placement in view.ledger.in_namespace[namespace]:
            yield Kind.SYNC, view.cluster.touch_run(placement.group.run.uid)
    if changes.nodes or changes.surroundings or changes.namespaces:
        for queued in view.queue.waiting.values():
            if queued.group.run.namespace in changes.namespaces:
                yield Kind.SYNC, view.cluster.touch_run(queued.group.run.uid)
            elif changes.surroundings or (changes.nodes and (not queued.ready or queued.minds_sizes)):
                yield Kind.GROUP, queued.group.id


def _for_assistant(view: View, uid: str) -> Iterator[Key]:
    cluster = view.cluster
    yield Kind.ASSISTANT, uid
    if (pod := cluster.assistants.get(uid)) and pod.gated:
        root = cluster.run_of_assistant(pod)
        yield from ((Kind.GROUP, queued.group.id) for queued in view.queue.of_run[root])
        yield from ((Kind.NODE, placement.node) for placement in view.ledger.of_run[root])


def _for_claim(view: View, key: ClaimKey) -> Iterator[Key]:
    cluster = view.cluster
    yield from ((Kind.GROUP, id) for id in view.queue.next_for(key))
    yield from ((Kind.NODE, placement.node) for placement in view.ledger.with_claim[key] + view.ledger.waiting_for[key])
    yield from ((Kind.NODE, pod.node) for pod in cluster.claim_holders[key] if pod.group and pod.node)
    yield from ((Kind.ASSISTANT, pod.uid) for pod in cluster.claim_holders[key] if pod.role is Role.ASSISTANT)
    if (claim := cluster.claims.get(key)) and (owner := cluster.runs.get(claim.owner)) and owner.done:
        yield Kind.CLEAN_UP, owner.uid


def _for_pending_pod(view: View, shape: Shape) -> Iterator[Key]:
    size, constraints, _, role = shape
    needs = Needs(frozenset([constraints]))
    for name in view.ledger.on_node:
        # A scout is no rival, so it matters only where it fits.
        if role is Role.SCOUT and not size.fits(view.search.spare.get(name, size)):
            continue
        if misfit(view.cluster.node_state(name), needs, size) is None:
            yield Kind.NODE, name
