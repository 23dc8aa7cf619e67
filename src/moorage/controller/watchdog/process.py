"""Reads the Lease, and runs one release after another for as long as Moorage is down."""

import asyncio
import contextlib
import logging
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec
from msgspec import Struct

from moorage.controller.options import Address
from moorage.controller.watchdog.metrics import Metrics
from moorage.controller.watchdog.outage import Outage, Term
from moorage.kube.client import Client
from moorage.kube.config import Connection
from moorage.kube.paths import path
from moorage.kube.waiting import race
from moorage.model import names
from moorage.model.errors import MoorageError

log = logging.getLogger(__name__)

READ_SECONDS = 3.0
"""Less than a leader gives a renewal. So an API server that is too slow for the leader counts as away."""
READ_PAUSE, READ_PAUSE_IN_A_RELEASE = 1.0, 0.1
SHORTEST_PAUSE, LONGEST_PAUSE = 2.0, 30.0
"""Between releases. Each lists all pods, but a replica that starts and crashes again can gate pods at any time."""


class Options(Struct, frozen=True):
    namespace: str | None
    """None where it was not given."""
    patience: float
    metrics_listen: Address | None
    kubeconfig: Path | None
    context: str | None


async def serve(options: Options, stop: asyncio.Event) -> None:
    metrics = Metrics()
    async with (
        Client(Connection.load(options.kubeconfig, options.context), READ_SECONDS) as client,
        metrics.served(options.metrics_listen) if options.metrics_listen else contextlib.nullcontext(),
    ):
        await race(Watchdog(client, options, metrics).run(), stop.wait())


class Watchdog:
    """It asks for the Lease each time. A watch that has silently broken would look like a leader that has stopped."""

    def __init__(self, client: Client, options: Options, metrics: Metrics) -> None:
        self._client, self._options, self._metrics = client, options, metrics
        self._namespace = options.namespace or names.NAMESPACE
        self._outage = Outage(options.patience)
        # A missing Lease in the default namespace may only mean that Moorage is installed in another.
        self._is_at_home = options.namespace is not None
        self._last_read: float | None = None
        self._error = ""
        self._is_writing = False

    async def run(self) -> None:
        log.info("watching", extra={"lease": f"{self._namespace}/{names.LEASE}", "patience": self._options.patience})
        while True:
            await self._until(down=True)
            log.warning("no replica leads, so runs are released", extra={"seconds": round(self._outage.seconds)})
            self._metrics.releasing.set(1)
            await race(self._release_again_and_again(), self._until(down=False))
            self._metrics.releasing.set(0)
            log.info("stopped releasing", extra={"cause": self._error or "a replica has the Lease"})

    async def _until(self, down: bool) -> None:
        while await self._is_down() != down:
            await asyncio.sleep(READ_PAUSE_IN_A_RELEASE if self._is_writing else READ_PAUSE)

    async def _is_down(self) -> bool:
        """False also where that cannot be known."""
        try:
            async with asyncio.timeout(READ_SECONDS):
                lease = await self._client.find(path("coordination.k8s.io/v1", "leases", self._namespace, names.LEASE))
        except (MoorageError, TimeoutError) as error:
            cause = str(error) or "The API server did not answer in time."
            if cause != self._error:
                log.warning("lease not read", extra={"error": cause})
            self._error, self._last_read, self._metrics.is_ready = cause, None, False
            return False
        now, before = time.monotonic(), self._last_read
        self._error, self._last_read, self._metrics.is_ready = "", now, True
        self._is_at_home |= lease is not None
        if self._is_at_home:
            # A longer gap means that this process was frozen, and the API server may have been too.
            self._outage.saw(Term.of(lease), 0 if before is None else min(now - before, READ_PAUSE + READ_SECONDS))
        return self._outage.calls_for_release

    async def _release_again_and_again(self) -> None:
        pause = SHORTEST_PAUSE
        while True:
            # What a release lets go or deletes leads to new pods, which the next one has to look at.
            pause = SHORTEST_PAUSE if await self._release() else min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _release(self) -> bool:
        """Whether it changed anything."""
        try:
            steps = msgspec.json.decode(await self._run_once(), type=list[dict[str, str]])
        except (MoorageError, OSError, msgspec.DecodeError) as error:
            log.error("release failed", extra={"error": str(error)})
            self._metrics.releases.labels("failed").inc()
            return False
        done = [step for step in steps if not step["error"]]
        for step in steps:
            fields = {"object": f"{step.pop('namespace')}/{step.pop('name')}"} | {k: v for k, v in step.items() if v}
            if step["error"]:
                log.error("step failed", extra=fields)
            else:
                log.info("released", extra=fields)
        for step in done:
            self._metrics.steps.labels(step["action"]).inc()
        self._metrics.releases.labels("done" if len(done) == len(steps) else "failed").inc()
        return bool(done)

    async def _run_once(self) -> bytes:
        arguments = (self._namespace, str(self._options.kubeconfig or ""), self._options.context or "")
        child = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            "moorage.controller.watchdog.once",
            *arguments,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
        )
        self._is_writing = True
        try:
            output, errors = await child.communicate()
        finally:
            self._is_writing = False
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    child.kill()
                await child.wait()
        if child.returncode:
            raise MoorageError(errors.decode(errors="replace").strip() or f"It ended with status {child.returncode}.")
        return output
