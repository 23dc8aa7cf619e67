"""Touches holds whenever a scheduler before 1.37 may have forgotten them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence

from moorage.controller.mirror import Mirror
from moorage.controller.writer import Writer
from moorage.kube.lease import LeaseWatch
from moorage.kube.waiting import at_most
from moorage.model import names
from moorage.model.errors import MoorageError
from moorage.model.pods import Pod
from moorage.model.times import format_time

SCHEDULER_LEASE = "kube-scheduler"
SCHEDULER_NAMESPACES = ("kube-system", "openshift-kube-scheduler")
RELIST_SECONDS = 60.0
"""The longest that the scheduler's client waits before it tries a broken watch again."""
WATCH_LAG = 5.0
"""The scheduler's watch may have broken this much earlier than Moorage's."""
TOUCHES_AT_ONCE = 16
SHORTEST_REST = 1.0
LONGEST_REST = 2.5


class Reminders:
    """A scheduler that starts forgets a hold until the pod is updated.

    It fills its cache before it leads. So holds are touched while its Lease is overdue, which reaches it before it
    places a rival, and again when the Lease changes hands. With no Lease to go by, they are touched every second,
    or less often while the API server is slow, since touches would then be a good part of its load.

    It also misses a hold that it first sees in a list. When this replica's watch of pods breaks, the scheduler's has
    most likely broken too, so the holds that are made from then on are touched until it must have listed them.
    """

    def __init__(self, leases: Sequence[LeaseWatch], mirror: Mirror) -> None:
        """Made before this replica leads, since the outage that breaks a watch often ends a leader's term too."""
        self._leases, self._mirror = leases, mirror
        self._first_seen: dict[str, float] = {}
        self._gap_began = self._relisted_by = -math.inf
        self._limit = asyncio.Semaphore(TOUCHES_AT_ONCE)
        tell_mirror = mirror.pods.on_gap

        def on_gap(begins: bool) -> None:
            tell_mirror(begins)
            if begins:
                self._note_gap()

        mirror.pods.on_gap = on_gap

    @property
    def _lease(self) -> LeaseWatch:
        """Of the places where a scheduler keeps its Lease, the one where it was last renewed."""
        return min(self._leases, key=lambda lease: lease.age)

    async def run(self, writer: Writer) -> None:
        holder, due = self._lease.holder, time.monotonic() + SHORTEST_REST
        while True:
            lease = self._lease
            lease.changed.clear()
            await at_most(0.25, lease.changed)
            began = time.monotonic()
            new_scheduler, holder = lease.holder != holder, lease.holder
            if not new_scheduler and began < due:
                continue
            holds = self._survey(began)
            forgotten = holds if new_scheduler else self._may_be_forgotten(holds, began)
            await asyncio.gather(*(self._touch(hold, writer) for hold in forgotten))
            took = time.monotonic() - began
            due = began + min(max(10 * took, SHORTEST_REST), LONGEST_REST)

    def _note_gap(self) -> None:
        now = time.monotonic()
        if now >= self._relisted_by:
            self._gap_began = now
        self._relisted_by = now + RELIST_SECONDS

    def _survey(self, now: float) -> list[Pod]:
        """The holds. Their age is counted from here, since their own stamps are by the API server's wall clock."""
        holds = [hold for node in self._mirror.cluster.nodes.values() for hold in node.holds.values() if hold.nominated]
        self._first_seen = {hold.uid: self._first_seen.get(hold.uid, now) for hold in holds}
        return holds

    def _may_be_forgotten(self, holds: list[Pod], now: float) -> list[Pod]:
        """Leaves out those that are new, whose nominations have just been news to the scheduler."""
        if self._lease.overdue:
            since = -math.inf
        elif now < self._relisted_by:
            since = self._gap_began - WATCH_LAG
        else:
            return []
        return [hold for hold in holds if since < self._first_seen[hold.uid] < now]

    async def _touch(self, hold: Pod, writer: Writer) -> None:
        patch = {"metadata": {"annotations": {names.TOUCHED: format_time(time.time(), micro=True)}}}
        async with self._limit:
            with contextlib.suppress(MoorageError):
                await writer.patch_pod(hold, patch)
