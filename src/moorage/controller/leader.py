"""What the replica with the Lease does: runs the planner and carries out its batches."""

import asyncio
import contextlib
import logging
import math
import time

from moorage.controller import manifests
from moorage.controller.metrics import Metrics
from moorage.controller.mirror import Mirror
from moorage.controller.options import Options
from moorage.controller.stalls import StallDetector
from moorage.controller.writer import WRITES_AT_ONCE, Writer
from moorage.kube.waiting import at_most, race
from moorage.kube.watch import Breather
from moorage.model.errors import MoorageError
from moorage.model.pods import Role
from moorage.model.tasks import Mode
from moorage.placement.planner import Planner
from moorage.placement.reasons import Reason
from moorage.placement.workqueue import Kind
from moorage.placement.writes import Annotate, Batch, Failure, Outcome, Record, Ungate

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 32
STATUSES_AT_ONCE = 2
"""Events and annotations have a lane of their own, so that a flood of them delays no pod."""
LONGEST_REST = 60.0
"""Less than the patience for a stall, so that a quiet cluster is no alarm."""
SLOW_PREDICTIONS_SECONDS = 2.0
"""How long a new leader keeps all runs waiting for the predictions of a few."""
SECONDS_PER_WRITE = 20.0
"""The most that a slow API server can make a write take: two requests that time out, and a pause that it asks for."""


async def catch_up(options: Options, mirror: Mirror, writer: Writer, stalls: StallDetector) -> None:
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
            version = mirror.pods.version_of(marker.uid)
            await race(mirror.pods.reaches(version), _expect_pods(mirror, stalls))
            break
    for pod in list(mirror.cluster.probes.values()):
        with contextlib.suppress(MoorageError):
            await writer.delete_pod(pod)


async def predict_placed_runs(mirror: Mirror) -> None:
    """A planner that found a run without its prediction would give up the room that is held for its later tasks."""
    cluster = mirror.cluster
    owners = (uid for uid in cluster.owned_pods if any(pod.live for pod in cluster.owned_pods[uid] if not pod.steered))
    roots = (cluster.runs.get(uid) for uid in dict.fromkeys(map(cluster.root_of, owners)))
    runs = [run for run in roots if run and mirror.runs.mode_of(run.namespace, run.mode) is not Mode.DISABLED]
    await mirror.predictions.prepare(runs, SLOW_PREDICTIONS_SECONDS)


async def _expect_pods(mirror: Mirror, stalls: StallDetector, may_be_quiet: bool = False) -> None:
    """A leader that sees no pods lifts no gates. A watch that is merely behind, or listing again, is no alarm."""
    pods = mirror.pods
    with stalls.expect("the watch of pods") as work:
        while True:
            before = pods.received, pods.version
            await asyncio.sleep(0.25)
            if (pods.received, pods.version) != before or (may_be_quiet and pods.connected):
                work.progressed()


class Leader:
    def __init__(
        self, options: Options, mirror: Mirror, writer: Writer, metrics: Metrics, stalls: StallDetector
    ) -> None:
        self._mirror, self._writer, self._metrics, self._stalls = mirror, writer, metrics, stalls
        self._writes_under_way = 0
        self._planner = Planner(mirror.cluster, options.settings, mirror.runs, time.monotonic, time.time)
        self._lane, self._side_lane = asyncio.Semaphore(BATCHES_AT_ONCE), asyncio.Semaphore(STATUSES_AT_ONCE)

    async def run(self) -> None:
        planner = self._planner
        planner.on_reconcile = lambda kind, seconds: self._metrics.decision_seconds.labels(kind).observe(seconds)
        planner.on_admit = self._metrics.count_wait
        self._metrics.planner = planner
        try:
            await race(self._plan(), _expect_pods(self._mirror, self._stalls, may_be_quiet=True))
        finally:
            self._metrics.planner = None

    async def _plan(self) -> None:
        planner, breather = self._planner, Breather()
        with self._stalls.expect("the planner") as work:
            async with asyncio.TaskGroup() as batches:
                while True:
                    self._mirror.changed.clear()
                    for batch in planner.round():
                        if batch:
                            batches.create_task(self._perform(batch))
                            work.progressed()
                        await breather.breathe()
                    work.progressed()
                    await self._rest(planner.next_round - time.monotonic())
                    work.progressed()

    async def _rest(self, seconds: float) -> None:
        if seconds > 0:
            # The event loop's timers have a grain of a millisecond, and may ring that much early.
            await at_most(min(seconds, LONGEST_REST) + 0.001, self._mirror.changed)
        else:
            await asyncio.sleep(0)

    async def _perform(self, batch: Batch) -> None:
        gated_since = {w: self._mirror.gated_since.get(w.pod.uid) for w in batch.writes if isinstance(w, Ungate)}
        async with self._side_lane if batch.key[0] in (Kind.STATUS, Kind.KEPT_OUT) else self._lane:
            failure = await self._write(batch)
        for write in batch.writes[: batch.writes.index(failure.write) if failure else None]:
            if isinstance(write, Ungate) and (since := gated_since[write]):
                self._metrics.handover_seconds.observe(time.monotonic() - since)
            elif isinstance(write, Annotate) and write.wait:
                self._metrics.waits.labels(write.wait.reason).inc()
            elif isinstance(write, Record) and write.reason in (Reason.PLACED, Reason.MOVED):
                (self._metrics.placements if write.reason is Reason.PLACED else self._metrics.moves).inc()
        self._planner.finished(batch, failure)
        self._mirror.changed.set()

    async def _write(self, batch: Batch) -> Failure | None:
        count = len(batch.writes)
        self._writes_under_way += count
        # Each write may first have to wait for those of other batches.
        turns = count * math.ceil(self._writes_under_way / WRITES_AT_ONCE)
        try:
            with self._stalls.expect("a batch of writes", turns * SECONDS_PER_WRITE):
                return await self._writer.perform(batch)
        except (Exception, asyncio.CancelledError) as error:
            # A cancellation that leaks out of a library would end this task in silence, and leave its key busy.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("batch failed", extra={"kind": batch.key[0], "key": batch.key[1]})
            return Failure(batch.writes[0], Outcome.UNSURE)
        finally:
            self._writes_under_way -= count
