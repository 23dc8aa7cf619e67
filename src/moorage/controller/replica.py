"""One controller process. It always watches and serves the webhook, and it decides while it holds the Lease."""

import asyncio
import contextlib
import gc
import logging
import re
import secrets
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.controller import manifests, policy
from moorage.controller.guard import probe_holds
from moorage.controller.leader import Leader, catch_up, predict_placed_runs
from moorage.controller.learning.process import learn
from moorage.controller.metrics import Metrics
from moorage.controller.mirror import TEKTON, Mirror
from moorage.controller.options import Address, Options
from moorage.controller.owner import Owner
from moorage.controller.registration import Registration
from moorage.controller.reminders import SCHEDULER_LEASE, SCHEDULER_NAMESPACES, Reminders
from moorage.controller.stalls import StallDetector
from moorage.controller.webhooks import Webhooks
from moorage.controller.writer import Writer
from moorage.kube.client import ApiError, Client
from moorage.kube.config import Connection
from moorage.kube.histories import definition
from moorage.kube.lease import Election, LeaseWatch
from moorage.kube.paths import path_of
from moorage.kube.waiting import race
from moorage.model import names
from moorage.model.errors import InputError, Manifest, MoorageError
from moorage.model.sizes import Sizing
from moorage.placement.state.changes import Changes

log = logging.getLogger(__name__)

OLDEST_KUBERNETES = 30
REQUEST_SECONDS = 5.0
MAX_REVIEW_BYTES = 8 << 20
"""An AdmissionReview has two copies of an object, and the API server takes objects of 3 MiB."""


async def kubernetes_minor(client: Client) -> int:
    version = await client.get("/version")
    found = re.match(r"v\d+\.(\d+)", version.get("gitVersion", ""))
    return int(found[1]) if found else OLDEST_KUBERNETES


async def serve(connection: Connection, options: Options, stop: asyncio.Event) -> None:
    # Unpacking a list cannot be done in small steps, so it would stall the webhook.
    async with Client(connection, REQUEST_SECONDS, compress=False, retry=False) as client:
        await race(Replica(client, options).run(), stop.wait())


class Replica:
    def __init__(self, client: Client, options: Options) -> None:
        self._client, self._options = client, options
        self._mirror = Mirror(client, options)
        self._metrics = Metrics(self._mirror)
        self._registration = Registration(client, options)
        self._schedulers = [LeaseWatch(client, where, SCHEDULER_LEASE, optional=True) for where in SCHEDULER_NAMESPACES]
        self._reminders = Reminders(self._schedulers, self._mirror)
        self._owner = Owner(client, options.namespace)
        self._stalls = StallDetector()
        self._serving = asyncio.Event()
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._election = Election(
            client, options.namespace, names.LEASE, identity, options.lease_duration, self._policy
        )

    async def run(self) -> None:
        self._minor = await self._check_cluster()
        leases = (self._election.seen, *self._schedulers)
        watches = [*self._registration.watches, *(lease.watch for lease in leases), self._owner.watch]
        async with contextlib.AsyncExitStack() as stack:
            if self._options.metrics_listen:
                await stack.enter_async_context(_server(self._status, self._options.metrics_listen, "--metrics-listen"))
            try:
                await race(self._mirror.run(), *(watch.run() for watch in watches), self._work(stack))
            finally:
                await self._election.resign()

    async def _check_cluster(self) -> int:
        client, namespace = self._client, self._options.namespace
        minor = await kubernetes_minor(client)
        if minor < OLDEST_KUBERNETES:
            raise MoorageError(f"This cluster runs Kubernetes 1.{minor}. Moorage needs 1.{OLDEST_KUBERNETES} or later.")
        self._mirror.cluster.deletion_wakes = self._mirror.cluster.resizes = minor >= 33
        if await client.find(f"/apis/{TEKTON}") is None:
            log.warning("Tekton Pipelines is not installed, so this replica waits for it")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        await self._ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}})
        try:
            await self._ensure(manifests.priority_class())
        except ApiError as error:
            log.warning("without its PriorityClass, runs get no scouts or anchors", extra={"error": str(error)})
        try:
            if self._options.settings.sizes is not Sizing.OFF:
                await self._ensure(definition())
        except ApiError as error:
            log.warning("without its CustomResourceDefinition, no sizes are learned", extra={"error": str(error)})
        return minor

    async def _ensure(self, obj: Manifest) -> None:
        """For a controller that was started without its manifests."""
        if await self._client.find(path_of(obj)) is None:
            try:
                await self._client.create(obj)
            except ApiError as error:
                if error.status != 409:
                    raise

    async def _work(self, stack: contextlib.AsyncExitStack) -> None:
        await self._mirror.synced()
        for watch in (*self._registration.watches, self._election.seen.watch, self._owner.watch):
            await watch.synced.wait()
        # What the lists built stays, and a full collection over it would stall the webhook.
        gc.freeze()
        await race(self._registration.follow(), self._serve_webhooks(stack), self._lead_until_stalled())

    async def _serve_webhooks(self, stack: contextlib.AsyncExitStack) -> None:
        webhooks = Webhooks(
            self._mirror, self._metrics, lambda: self._election.has_leader, self._options.settings.take_over
        )
        await self._registration.certified.wait()
        await stack.enter_async_context(
            _server(webhooks.handle, self._options.listen, "--listen", self._registration.tls)
        )
        self._serving.set()
        log.info("ready", extra={"identity": self._election.identity})
        await asyncio.Future()

    async def _lead_until_stalled(self) -> None:
        await race(self._campaign(), self._resign_when_stalled())
        # The webhook is still of use until the liveness probe has this replica restarted.
        await self._stand_by()

    async def _resign_when_stalled(self) -> None:
        """Does not wait for the work to be cancelled, which may hang too."""
        await self._stalls.until_stalled()
        log.error("leader stalled", extra={"work": self._stalls.stalled})
        await self._election.resign()

    async def _campaign(self) -> None:
        while True:
            await race(self._election.win(), self._stand_by())
            log.info("leading")
            await race(self._election.hold(), self._lead())
            log.warning("no longer leading")

    async def _stand_by(self) -> None:
        cluster = self._mirror.cluster
        while True:
            changes, cluster.changes = cluster.changes, Changes()
            for root in changes.runs:
                self._mirror.runs.forget(root)
            await asyncio.sleep(1)

    async def _lead(self) -> None:
        options, mirror, election = self._options, self._mirror, self._election

        def may_write() -> bool:
            return election.leading

        writer = Writer(self._client, options, mirror, self._metrics, may_write, election.identity, self._owner)
        await catch_up(options, mirror, writer, self._stalls)
        await predict_placed_runs(mirror)

        async def guard_holds() -> None:
            reminders = [self._reminders.run(writer)] if self._minor < 37 else []
            await asyncio.gather(probe_holds(self._client, options, mirror, writer), *reminders, asyncio.Event().wait())

        leader = Leader(options, mirror, writer, self._metrics, self._stalls)
        learning = learn(self._client, options.settings, mirror, writer, self._metrics)
        await race(leader.run(), self._registration.maintain(self._serving, may_write), guard_holds(), learning)

    def _policy(self, notes: dict[str, str]) -> dict[str, str]:
        return policy.annotate(notes, self._options.settings, time.time(), self._mirror.cluster.assistant_mode)

    async def _status(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(
                body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )
        if request.path == "/healthz" and (work := self._stalls.stalled):
            return web.Response(status=503, text=f"This replica gave up the Lease, since {work} had stopped.\n")
        if request.path == "/readyz" and not self._serving.is_set():
            return web.Response(status=503, text="The cluster has not been read yet.\n")
        return web.Response(text="ok\n") if request.path in ("/healthz", "/readyz") else web.Response(status=404)


@contextlib.asynccontextmanager
async def _server(
    handler: Callable[[web.BaseRequest], Awaitable[web.Response]],
    address: Address,
    flag: str,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address[0] or None, address[1], ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"Cannot listen on {address[0]}:{address[1]}: {error.strerror}. Change {flag}.") from error
        yield
    finally:
        await runner.cleanup()
