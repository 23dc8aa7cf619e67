"""Watches over the one thing that holds depend on: that the scheduler counts them."""

import asyncio
import contextlib
import logging
import time

from moorage.controller.mirror import Mirror
from moorage.controller.options import Options
from moorage.controller.probe import holds_are_honoured, probe_node
from moorage.controller.writer import Writer
from moorage.kube.client import Client
from moorage.kube.lease import LeaseWatch
from moorage.kube.waiting import at_most
from moorage.model import names
from moorage.model.errors import MoorageError
from moorage.model.pods import Pod
from moorage.model.times import format_time
from moorage.planning.writes import Nudge

log = logging.getLogger(__name__)

OVERDUE = 3.0
"""The scheduler renews its Lease every 2 seconds."""
TOUCHES_AT_ONCE = 16
LONGEST_REST = 2.5


async def probe_holds(client: Client, options: Options, mirror: Mirror, writer: Writer) -> None:
    """Holds are taken to work until two probes in a row show that they do not."""
    cluster, failed, pause = mirror.cluster, False, 0.25
    while True:
        answer = None
        if node := probe_node(room.node for room in cluster.rooms.values() if room.node):
            try:
                answer = await holds_are_honoured(client, options, node)
                if not cluster.deletion_wakes:
                    # The probe's hold may have had the pod slot that a pending pod lacked.
                    await writer.write(Nudge())
            except MoorageError as error:
                log.warning("holds not probed", extra={"error": str(error)})
            pause = 0.25 if answer is not None else min(max(pause * 2, 5), 600)
        if answer or (answer is False and failed):
            break
        failed = answer is False
        await asyncio.sleep(pause)
    if answer != cluster.holds_work:
        cluster.holds_work = answer
        cluster.changes.rooms |= dict.fromkeys(cluster.rooms)
        mirror.changed.set()
    if answer:
        log.info("the scheduler honours holds")
    else:
        log.warning("the scheduler ignores holds, so runs are placed but their room is not held")


async def remind_scheduler(lease: LeaseWatch, mirror: Mirror, writer: Writer) -> None:
    """Before 1.37, a scheduler that starts forgets a hold until the pod is updated.

    It fills its cache before it leads. So holds are touched while its Lease is overdue, which reaches it before it
    places a rival, and again when the Lease changes hands. With no Lease to go by, they are touched every second,
    or less often while the API server is slow, since touches would then be a good part of its load.
    """
    holder, due = lease.holder, time.monotonic() + 1
    known: set[str] = set()
    limit = asyncio.Semaphore(TOUCHES_AT_ONCE)

    async def touch(hold: Pod) -> None:
        patch = {"metadata": {"annotations": {names.TOUCHED: format_time(time.time(), micro=True)}}}
        async with limit:
            with contextlib.suppress(MoorageError):
                await writer.patch_pod(hold, patch)

    while True:
        lease.changed.clear()
        await at_most(0.25, lease.changed)
        in_doubt = not lease.holder or lease.age > OVERDUE
        if lease.holder != holder or (in_doubt and time.monotonic() >= due):
            holds = [hold for room in mirror.cluster.rooms.values() for hold in room.holds.values() if hold.nominated]
            if lease.holder == holder:
                # One that was made since the last round has just been news to the scheduler.
                holds, known = [hold for hold in holds if hold.uid in known], {hold.uid for hold in holds}
            holder, began = lease.holder, time.monotonic()
            await asyncio.gather(*map(touch, holds))
            due = began + min(max(10 * (time.monotonic() - began), 1), LONGEST_REST)
