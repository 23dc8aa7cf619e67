"""Reconciles what is due, applies each decision, and hands out its writes. The controller and the simulation drive it.

Nothing else changes the ledger, the queue, the timers or the back-offs. All that matters of them can be read back from
the cluster, so a new planner can take over at any moment.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from moorage.model.pods import Role
from moorage.placement.admission.admit import admit
from moorage.placement.admission.choice import helped_by
from moorage.placement.admission.reservation import reserve_for_ungrouped
from moorage.placement.admission.scouts import dismiss_scouts
from moorage.placement.assistants import reconcile_assistant
from moorage.placement.backoff import Attempt, BackOffs
from moorage.placement.claims import outlived, reconcile_claims
from moorage.placement.cleanup import clean_up, clear_probe
from moorage.placement.facts import Fact, Facts
from moorage.placement.failures import adapt
from moorage.placement.kept_out import FOR_A_POD, reconcile_kept_out
from moorage.placement.node.lifecycle import derive
from moorage.placement.node.steps import reconcile_node
from moorage.placement.reasons import Wait
from moorage.placement.reconcile import Reconcile
from moorage.placement.settings import Settings
from moorage.placement.state.changes import Changes
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.groups import GroupState
from moorage.placement.state.ledger import Assignment, Placement
from moorage.placement.state.queue import WaitingGroup
from moorage.placement.state.runs import Runs
from moorage.placement.state.view import View
from moorage.placement.status import update_status
from moorage.placement.timers import SECONDS, Started, Timer
from moorage.placement.triggers import keys_for
from moorage.placement.workqueue import Key, Kind, WorkQueue
from moorage.placement.writes import (
    Batch,
    DeleteAnchor,
    Failure,
    MakeAnchor,
    Nominate,
    Notify,
    Outcome,
    Record,
    RequeuePods,
)

OFFER_PAUSE = 50e-6
"""Seconds of rest for each pair of a waiting group and a node that was tried, which bounds the share of that work."""
REQUEUE_PAUSE = 0.25
"""A requeue makes the scheduler try every pending pod, so one serves all the nodes that ask within this time."""
EXPIRE_EVERY = 300.0

Clock = Callable[[], float]


class Planner:
    def __init__(self, cluster: Cluster, settings: Settings, runs: Runs, clock: Clock, wall_clock: Clock) -> None:
        """`clock` must be monotonic."""
        self.view = View(cluster, settings)
        self.backoffs = BackOffs()
        self.facts: Facts = {}
        self.work = WorkQueue(clock, self.backoffs)
        self.timers: dict[Key, Started] = {}
        self.waits: dict[str, Wait] = {}
        """Why each group waits."""
        self.unsent: dict[str, list[Record]] = {}
        """Events, by run."""
        self.on_reconcile: Callable[[Kind, float], None] = lambda kind, seconds: None
        self.on_admit: Callable[[WaitingGroup], None] = lambda queued: None
        self._runs, self._clock, self._wall_clock = runs, clock, wall_clock
        self._newest_stamp, self._least_offset = 0.0, -math.inf
        self._outlived = outlived(cluster, wall_clock())
        self._to_offer: dict[str, None] = {}
        self._next_offer = self._next_requeue = -math.inf
        self._owes_requeue, self._taking_over = False, True
        self._reconcilers: dict[Kind, Callable[[str, Reconcile], None]] = {
            Kind.GROUP: self._reconcile_group,
            Kind.KEPT_OUT: self._reconcile_kept_out,
            Kind.NODE: self._reconcile_node,
            Kind.ASSISTANT: self._reconcile_assistant,
            Kind.REQUEUE: self._requeue,
            Kind.CLEAN_UP: self._clean_up,
            Kind.STATUS: self._update_status,
            Kind.PROBE: partial(clear_probe, self.view),
            Kind.EXPIRE: self._expire,
        }
        cluster.touch_everything()
        # Before any node's room is handed out, or it would go to the tasks that the last leader had kept waiting.
        self.work.add(Kind.KEPT_OUT)

    @property
    def next_round(self) -> float:
        return -math.inf if self.view.cluster.changes else self.work.next_due

    def round(self) -> Iterator[Batch | None]:
        """Reconciles all that is due. It yields after each key, and the cluster may change at any yield."""
        self.work.advance()
        yield from self._catch_up()
        self._taking_over = False
        self.work.process((Kind.OFFER, ""), self._offer_nodes)
        for kind in self._reconcilers:
            if kind is Kind.NODE:
                yield from self._catch_up()
            for name in self._in_order(kind):
                batches: list[Batch] = []
                self.work.process((kind, name), partial(self._reconcile, batches, kind))
                yield batches[0] if batches else None

    def finished(self, batch: Batch, failure: Failure | None) -> None:
        """Takes the outcome of a batch. The answers to its writes must be in the cluster's view by now."""
        self.work.end_writes(batch.key, succeeded=failure is None)
        if batch.requeue_pods or (failure and isinstance(failure.write, RequeuePods)):
            self._ask_for_requeue()
        made = batch.writes[: batch.writes.index(failure.write)] if failure else batch.writes
        refused = [failure.write] if failure and failure.outcome is not Outcome.UNSURE else []
        reconcile = self._begin()
        for write in (*made, *refused):
            if isinstance(write, DeleteAnchor):
                self.view.unanswered_anchors.discard(write.group)
            elif isinstance(write, Record):
                self.unsent[write.run.uid].remove(write)
            elif isinstance(write, Notify):
                reconcile.note(Fact.TOLD, write.pod.uid)
        if failure:
            adapt(self.view, failure, reconcile)
            if isinstance(failure.write, MakeAnchor) and failure.outcome is Outcome.UNSURE:
                self.view.unanswered_anchors.add(failure.write.group)
            elif isinstance(failure.write, Nominate) and failure.outcome is Outcome.STALE:
                # The scheduler has not had its try.
                self.backoffs.clear(Attempt.LOAN, failure.write.pod.uid, failure.write.node)
        self._remember(reconcile)

    def _begin(self, key: Key | None = None) -> Reconcile:
        return Reconcile(self._clock(), self._wall(), self.backoffs, self.facts, self.timers.get(key) if key else None)

    def _wall(self) -> float:
        """A clock that is behind the API server's would stretch every budget, so the newest stamp puts it forward."""
        if self._newest_stamp != self.view.cluster.newest_stamp:
            self._newest_stamp = self.view.cluster.newest_stamp
            self._least_offset = self._newest_stamp - self._clock()
        # Nor does it go back while no new stamp comes.
        self._least_offset = max(self._least_offset, self._wall_clock() - self._clock())
        return max(self._wall_clock(), self._clock() + self._least_offset)

    def _expire(self, _: str, reconcile: Reconcile) -> None:
        self.backoffs.expire(reconcile.now)
        self.facts = {key: until for key, until in self.facts.items() if until > reconcile.now}

    def _in_order(self, kind: Kind) -> list[str]:
        names, in_queue = self.work.due(kind), self.view.queue.waiting
        if kind is not Kind.GROUP:
            return names
        waiting = self.view.ledger.in_queue_order(in_queue[id].group for id in names if id in in_queue)
        return [id for id in names if id not in in_queue] + [group.id for group in waiting]

    def _reconcile(self, batches: list[Batch], kind: Kind, name: str) -> None:
        key = (kind, name)
        reconcile = self._begin(key)
        self._reconcilers[kind](name, reconcile)
        self._remember(reconcile)
        self.timers.pop(key, None)
        if reconcile.timers:
            self.timers[key] = reconcile.timers
        self.work.add_at(key, reconcile.requeue_at)
        self.on_reconcile(kind, self._clock() - reconcile.now)
        if reconcile.writes:
            self.work.begin_writes(key)
            batches.append(Batch(key, tuple(reconcile.writes), reconcile.requeue_pods))
        elif reconcile.requeue_pods:
            self._ask_for_requeue()

    def _remember(self, reconcile: Reconcile) -> None:
        for entry in reconcile.backoffs:
            self.backoffs.put(entry)
        self.facts.update(reconcile.facts)
        if self.backoffs or self.facts:
            self.work.add_at((Kind.EXPIRE, ""), reconcile.now + EXPIRE_EVERY)
        for event in reconcile.events:
            self.unsent.setdefault(event.run.uid, []).append(event)
            self.work.add(Kind.STATUS, event.run.uid)
        for id, wait in reconcile.waits.items():
            place = self.view.ledger.placements.get(id) or self.view.queue.waiting[id]
            if wait != self.waits.pop(id, None):
                self.work.add(Kind.STATUS, place.group.run.uid)
            if wait:
                self.waits[id] = wait

    def _catch_up(self) -> Iterator[None]:
        """Brings the runs' groups and the nodes' spare room up to date."""
        for kind, work, at_once in ((Kind.SYNC, self._sync, 1), (Kind.SPARE, self._count_spare, 50)):
            if self.view.cluster.changes:
                self.work.add(Kind.CHANGES)
            self.work.process((Kind.CHANGES, ""), self._take_changes)
            for count, name in enumerate(self.work.due(kind), 1):
                self.work.process((kind, name), work)
                if count % at_once == 0:
                    yield None

    def _take_changes(self, _: str) -> None:
        cluster = self.view.cluster
        for name in cluster.changes.nodes:
            self.view.search.node_changed(name)
        for key in keys_for(self.view, cluster.changes):
            self.work.add(*key)
        roles = {role for *_, role in (*cluster.changes.pending, *cluster.changes.more_pending)}
        if roles:
            # A run may be waiting for another pod, where a task is only told why it waits.
            pause = REQUEUE_PAUSE if Role.OTHER in roles else SECONDS[Timer.STATUS]
            self.work.add_at((Kind.KEPT_OUT, ""), self._clock() + pause)
        cluster.changes = Changes()

    def _count_spare(self, name: str) -> None:
        view, node = self.view, self.view.cluster.node_state(name)
        before = view.search.spare.get(name)
        spare = view.count_room(node)
        busy = name in view.ledger.on_node
        if busy or node.holds:
            self.work.add(Kind.NODE, name)
        only_fuller = not busy and before is not None and spare != before and spare.fits(before)
        if view.queue.waiting and not only_fuller:
            self._to_offer[name] = None
            self.work.add_at((Kind.OFFER, ""), self._next_offer)

    def _offer_nodes(self, _: str) -> None:
        helped, tried = helped_by(self.view, list(self._to_offer), self._wall())
        self._to_offer.clear()
        self._next_offer = self._clock() + tried * OFFER_PAUSE
        for id in helped:
            self.work.add(Kind.GROUP, id)

    def _current(self, root: str) -> None:
        """Makes sure that the run's groups are as the cluster is now, which can have changed since the round began."""
        changed = self.view.cluster.changes.runs
        if root in changed:
            self.work.add(Kind.SYNC, root)
            del changed[root]
        self.work.process((Kind.SYNC, root), self._sync)

    def _sync(self, root: str) -> None:
        """Hands the run's groups to the ledger or to the queue."""
        ledger, queue = self.view.ledger, self.view.queue
        state = self._runs.state(root)
        groups = {group.id: group for group in state.groups} if state else {}
        orphans = [placement for placement in ledger.of_run[root] if placement.group.id not in groups]
        for group in groups.values():
            if placement := ledger.placements.get(group.id):
                ledger.put(replace(placement, group=group))
            elif assignment := ledger.read_back(group, self._taking_over) or _inherited(group, orphans):
                self._assign(group, assignment)
            elif group.waiting:
                queued = queue.waiting.get(group.id)
                queue.put(replace(queued, group=group) if queued else WaitingGroup(group, self._clock()))
                self.work.add(Kind.GROUP, group.id)
        for placement in orphans:
            if any(placement.group.overlaps(group) for group in groups.values()):
                self._forget(placement.group.id)
                self.work.add(Kind.NODE, placement.node)
            else:
                ledger.put(replace(placement, group=placement.group.ended(state)))
        for queued in queue.of_run[root]:
            if not (queued.group.id in groups and groups[queued.group.id].waiting):
                self._forget(queued.group.id)
        for placement in ledger.of_run[root]:
            self.work.add(Kind.NODE, placement.node)
        for pod in self.view.cluster.assistants_in(root):
            self.work.add(Kind.ASSISTANT, pod.uid)
        self.work.add(Kind.CLEAN_UP, root)
        self.work.add(Kind.STATUS, root)

    def _assign(self, group: GroupState, assignment: Assignment) -> None:
        view, node = self.view, self.view.cluster.node_state(assignment.node)
        # The node's own reconcile comes next, and keeps the timers.
        placement = derive(view, assignment, group, self._begin())
        self._forget(group.id)
        self.backoffs.clear(Attempt.AUTOSCALER, group.id)
        view.ledger.put(placement)
        view.count_room(node)
        # Its tasks may repel the assistants that are there.
        self._review_assistants(
            view.ledger.on_node[node.name] if group.id in view.ledger.with_affinity_rules else [placement]
        )

    def _review_assistants(self, placements: list[Placement]) -> None:
        for pod in (pod for each in placements for pod in self.view.cluster.assistants_in(each.group.run.uid)):
            self.work.add(Kind.ASSISTANT, pod.uid)

    def _forget(self, id: str) -> None:
        """Takes a group out of the ledger or the queue. Its own key then removes any scout."""
        if placement := self.view.ledger.placements.get(id):
            self.view.ledger.remove(placement)
        elif queued := self.view.queue.waiting.get(id):
            self.view.queue.remove(queued)
        self.waits.pop(id, None)
        self.view.unanswered_anchors.discard(id)
        if id in self.view.cluster.scouts or (Kind.GROUP, id) in self.timers:
            self.work.add(Kind.GROUP, id)

    def _reconcile_group(self, id: str, reconcile: Reconcile) -> None:
        view = self.view
        if queued := view.queue.waiting.get(id):
            self._current(queued.group.run.uid)
        if placement := view.ledger.placements.get(id):
            self.work.add(Kind.NODE, placement.node)
        elif id.startswith(FOR_A_POD):
            self.work.add(Kind.KEPT_OUT)
        elif id not in view.queue.waiting:
            dismiss_scouts(view, id, reconcile)
        elif isinstance(outcome := admit(view, queued := view.queue.waiting[id], reconcile), Assignment):
            self._assign(queued.group, outcome)
            self.on_admit(queued)
            reconcile.timers.clear()
        else:
            view.queue.put(outcome)

    def _reconcile_node(self, name: str, reconcile: Reconcile) -> None:
        view = self.view
        for root in dict.fromkeys(placement.group.run.uid for placement in view.ledger.on_node[name]):
            self._current(root)
        for placement in sorted(view.ledger.on_node[name], key=lambda placement: placement.group.order):
            derived = derive(view, placement.assignment, placement.group, reconcile, placement.lacks)
            if not derived.is_like(placement):
                view.ledger.put(derived)
                self._review_assistants([derived])
        for placement in reconcile_node(view, view.cluster.node_state(name), reconcile):
            self._forget(placement.group.id)
            view.cluster.touch_run(placement.group.run.uid)
            # It may be assigned here again at once. With its old timers it would then leave again, without end.
            reconcile.stop_timers(placement.group.id)
            if placement.group.waiting:
                reconcile.back_off(Attempt.MOVE, placement.group.id, name)
        for id, lack in reconcile.lacks.items():
            if lack is not view.ledger.placements[id].lacks:
                view.ledger.put(replace(view.ledger.placements[id], lacks=lack))
        view.promised.pop(name, None)
        if reconcile.promised:
            view.promised[name] = reconcile.promised
        if not (name in view.ledger.on_node or view.cluster.node_state(name).holds):
            reconcile.timers.clear()
        elif view.cluster.pending:
            self.work.add_at((Kind.KEPT_OUT, ""), reconcile.now + SECONDS[Timer.STATUS])

    def _reconcile_assistant(self, uid: str, reconcile: Reconcile) -> None:
        cluster = self.view.cluster
        if (pod := cluster.assistants.get(uid)) and not pod.deleting:
            root = cluster.run_of_assistant(pod)
            if root:
                self._current(root)
            reconcile_assistant(self.view, pod, self._runs.state(root) if root else None, reconcile)

    def _reconcile_kept_out(self, _: str, reconcile: Reconcile) -> None:
        view, answers = self.view, self.view.cluster.may_start_pods
        awaited = reconcile_kept_out(view, reconcile)
        for name in view.ledger.on_node if awaited.pods.keys() - view.awaited.keys() else ():
            self.work.add(Kind.NODE, name)
        view.awaited = awaited.pods
        before, view.reserved_for_ungrouped = view.reserved_for_ungrouped, reserve_for_ungrouped(view, reconcile.wall)
        if before != view.reserved_for_ungrouped:
            for reserved in filter(None, (before, view.reserved_for_ungrouped)):
                self.work.add(Kind.NODE, reserved[1])
        for reach in answers.keys() - awaited.asked.keys():
            del answers[reach]

    def _ask_for_requeue(self) -> None:
        self._owes_requeue = True
        self.work.add(Kind.REQUEUE)

    def _requeue(self, _: str, reconcile: Reconcile) -> None:
        if self._owes_requeue and reconcile.reached(self._next_requeue):
            self._owes_requeue, self._next_requeue = False, reconcile.now + REQUEUE_PAUSE
            reconcile.writes.append(RequeuePods())

    def _clean_up(self, root: str, reconcile: Reconcile) -> None:
        self._current(root)
        if state := self._runs.state(root):
            clean_up(self.view, state, reconcile)
            reconcile_claims(self.view, state, root in self._outlived, reconcile)

    def _update_status(self, root: str, reconcile: Reconcile) -> None:
        self._current(root)
        state = self._runs.state(root)
        if state and self.unsent.get(root):
            reconcile.writes += self.unsent[root]
        else:
            self.unsent.pop(root, None)
        if state:
            update_status(self.view, state, self.waits, reconcile)


def _inherited(group: GroupState, orphans: list[Placement]) -> Assignment | None:
    """When a new pod shows that two groups are one, the new group stays where the old one was."""
    return next((Assignment(each.node) for each in orphans if each.tasks and each.group.overlaps(group)), None)
