"""Bugs to plant in the planner. Each breaks a promise, and the simulation must notice."""

import math
from dataclasses import dataclass
from unittest.mock import patch

from msgspec.structs import replace

from moorage.model.pods import Phase, Pod
from moorage.model.resources import NOTHING
from moorage.placement import awaited, claims, kept_out, planner, release, status
from moorage.placement.admission import choice, lending, reservation
from moorage.placement.node import handover, holding, holds, lifecycle, memory, pending, steps
from moorage.placement.state import backfill, budget, cluster, groups, ledger, neighbours
from moorage.placement.writes import DeleteClaim, MarkClaim


@dataclass(frozen=True)
class Bug:
    promise: int
    owner: object
    name: str
    replacement: object
    """Takes the original function, and then its arguments."""
    seed: int
    """A history that shows it, to spare the tests the search."""

    def planted(self):
        original = getattr(self.owner, self.name)
        return patch.object(self.owner, self.name, lambda *args, **named: self.replacement(original, *args, **named))


def _returns(value):
    return lambda *_, **__: value


def _sized_by_the_first_task(original, group, tasks):
    return groups.floor_of(list(tasks)[:1]) if group.tasks else NOTHING


def _nothing_under_a_quota(original, view, namespace):
    return {"cpu": 0, "memory": 0} if original(view, namespace) else {}


def _deaf_to_warnings(original, self, old, new):
    original(self, *(replace(item, steps=Phase.LIVE) if isinstance(item, Pod) else item for item in (old, new)))


def _withdraws_first(original, self):
    self._reconcile.writes += self._removals
    if not self._removals:
        original(self)


def _never_shrinks(original, *args, **named):
    changes = original(*args, **named)
    return holds.HoldChanges(changes.make, changes.restore, targets=changes.targets)


def _marks_every_claim(original, view, state, claim, reconcile):
    reconcile.writes += [] if claim.goes_with else [MarkClaim(claim, state.run.uid)]


def _judges_by_todays_settings(original, view, state, has_outlived, reconcile):
    run = state.run
    for name in run.template_claims if run.done and view.mode_of(run.namespace, run.mode).whole_run else ():
        if (claim := view.cluster.claims.get((run.namespace, name))) and not (claim.deleting or state.pods):
            reconcile.writes.append(DeleteClaim(claim))
    original(view, state, has_outlived, reconcile)


def _leaves_the_holds(original, cluster):
    return [step for step in original(cluster) if step.what != "hold"]


def _only_the_present_wait(original, *args):
    return (wait for wait in original(*args) if wait[1] == math.inf)


def _gives_up_after_8_s(original, view, request, reserved, wall):
    """A node stops draining once none of its tasks has ended for that long."""
    cluster, node = view.cluster, view.queue.reserver.reserved_node
    tasks = (pod for uid in cluster.owned_pods for pod in cluster.owned_pods[uid] if pod.node == node)
    last_end = max((cluster.runs[pod.owner].ended for pod in tasks if pod.owner in cluster.runs), default=0)
    return wall - max(last_end, view.queue.reserver.request.first.created) > 8 or original(
        view, request, reserved, wall
    )


def _fullest_first(original, self, found):
    return self._view.search.spare[found.node]["memory"], found.node


BUGS = {
    "shared-claims-not-followed": Bug(1, ledger.Ledger, "wanted_on", _returns({}), 87),
    "sized-by-first-task": Bug(2, groups.GroupState, "peak", _sized_by_the_first_task, 18),
    "isolation-ignored": Bug(2, ledger.Ledger, "isolation_bars", _returns(False), 33),
    "no-hold-under-quota": Bug(2, lifecycle, "quota_ceiling", _nothing_under_a_quota, 60),
    "lends-anything": Bug(2, lending, "is_within_overcommit", _returns(True), 183),
    "held-room-unprotected": Bug(2, handover.Handover, "_protected", _returns(NOTHING), 375),
    "no-anchor": Bug(2, lifecycle, "anchor_overhead", _returns(NOTHING), 1),
    "no-early-hold": Bug(2, holding, "rivals", _returns([]), 191),
    "warning-ignored": Bug(2, cluster.Cluster, "apply", _deaf_to_warnings, 253),
    "withdrawals-uncovered": Bug(2, steps._Steps, "_change_holds", _withdraws_first, 2386),
    "learned-sizes-ignored": Bug(2, memory.MemoryTurns, "keeps_waiting", _returns(False), 316),
    "waits-for-memory-for-ever": Bug(6, memory, "patience_end", _returns(math.inf), 536),
    "hold-never-shrinks": Bug(3, holding, "resize_holds", _never_shrinks, 0),
    "waits-in-silence": Bug(4, status, "wait_of", _returns(None), 3),
    "pods-kept-out-in-silence": Bug(4, kept_out, "_whose_hold", _returns(""), 84),
    "always-the-fullest-node": Bug(6, choice.Chooser, "_cost", _fullest_first, 45),
    "timeouts-ignored": Bug(6, budget, "budget_end", _returns(math.inf), 42),
    "budget-for-each-task": Bug(6, budget, "_waits", _only_the_present_wait, 373),
    "drain-given-up-after-8-s": Bug(3, reservation, "passes", _gives_up_after_8_s, 14),
    "younger-tasks-always-pass": Bug(3, backfill.Reservation, "lets_pass", _returns(True), 14),
    "spread-passes-behind-the-pin": Bug(6, neighbours.Skew, "broken_on", _returns(""), 13),
    "claims-deleted-in-any-mode": Bug(5, claims, "_decide", _marks_every_claim, 1),
    "old-runs-judged-by-todays-settings": Bug(5, planner, "reconcile_claims", _judges_by_todays_settings, 3),
    "holds-outrank-running-pods": Bug(6, holding.Holding, "_lowest_victim", _returns(math.inf), 2391),
    "other-namespaces-kept-out": Bug(3, pending, "has_assistant_on", _returns(False), 23),
    "own-helper-kept-out": Bug(3, awaited.Awaited, "_may_start_pods", _returns(False), 128),
    "release-leaves-the-holds": Bug(5, release, "release_steps", _leaves_the_holds, 8),
}
