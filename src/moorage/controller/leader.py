"""What the replica with the Lease does: runs the planner and carries out its batches."""

import asyncio
import contextlib
import logging
import time

from moorage.controller import manifests
from moorage.controller.metrics import Metrics
from moorage.controller.mirror import Mirror
from moorage.controller.options import Options
from moorage.controller.writer import Writer
from moorage.kube.waiting import at_most
from moorage.kube.watch import Breather
from moorage.model.errors import MoorageError
from moorage.model.pods import Role
from moorage.planning.planner import TELL, Planner
from moorage.planning.writes import Annotate, Batch, Failure, Outcome, Record, Ungate

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 32
TELLINGS_AT_ONCE = 2
"""Events and annotations have a lane of their own, so that a flood of them delays no pod."""


async def catch_up(options: Options, mirror: Mirror, writer: Writer) -> None:
    """Waits until the view has every pod that an earlier leader wrote, by waiting for a later pod of its own."""
    for attempt in range(20):
        try:
            marker = await writer.create_pod(manifests.gated(manifests.pause_pod(options, Role.PROBE)))
        except MoorageError as error:
            # A new namespace takes no pod until it has its service account.
            if attempt == 19:
                log.warning("cannot make pods in own namespace", extra={"error": str(error)})
            await asyncio.sleep(0.05 * (attempt + 1))
        else:
            await mirror.pods.reaches(mirror.pods.version_of(marker.uid))
            break
    for pod in list(mirror.cluster.probes.values()):
        with contextlib.suppress(MoorageError):
            await writer.delete_pod(pod)


class Leader:
    def __init__(self, options: Options, mirror: Mirror, writer: Writer, metrics: Metrics) -> None:
        self._mirror, self._writer, self._metrics = mirror, writer, metrics
        self._planner = Planner(mirror.cluster, options.settings, mirror.runs, time.time)
        self._lane, self._side_lane = asyncio.Semaphore(BATCHES_AT_ONCE), asyncio.Semaphore(TELLINGS_AT_ONCE)

    async def run(self) -> None:
        planner, changed, breather = self._planner, self._mirror.changed, Breather()
        planner.on_turn = lambda kind, seconds: self._metrics.decision_seconds.labels(kind).observe(seconds)
        self._metrics.planner = planner
        try:
            async with asyncio.TaskGroup() as batches:
                while True:
                    changed.clear()
                    for batch in planner.round():
                        if batch:
                            batches.create_task(self._perform(batch))
                        await breather.breathe()
                    await self._rest(planner.next_round - time.time())
        finally:
            self._metrics.planner = None

    async def _rest(self, seconds: float) -> None:
        if seconds > 0:
            # The event loop's timers have a grain of a millisecond, and may ring that much early.
            await at_most(min(seconds, 60) + 0.001, self._mirror.changed)
        else:
            await asyncio.sleep(0)

    async def _perform(self, batch: Batch) -> None:
        gated_since = {w: self._mirror.gated_since.get(w.pod.uid) for w in batch.writes if isinstance(w, Ungate)}
        try:
            async with self._side_lane if batch.key[0] == TELL else self._lane:
                failure = await self._writer.perform(batch)
        except Exception:
            log.exception("batch failed", extra={"kind": batch.key[0], "key": batch.key[1]})
            failure = Failure(batch.writes[0], Outcome.UNSURE)
        for write in batch.writes[: batch.writes.index(failure.write) if failure else None]:
            if isinstance(write, Ungate) and (since := gated_since[write]):
                self._metrics.handover_seconds.observe(time.monotonic() - since)
            elif isinstance(write, Annotate) and write.wait:
                self._metrics.waits.labels(write.wait.reason).inc()
            elif isinstance(write, Record) and write.reason in ("Placed", "Moved"):
                (self._metrics.placements if write.reason == "Placed" else self._metrics.moves).inc()
        self._planner.finished(batch, failure)
        self._mirror.changed.set()
