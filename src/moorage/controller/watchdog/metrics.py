"""The watchdog's metrics and health checks. Their names and labels are part of the interface."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from moorage.controller.options import Address
from moorage.model.errors import InputError

_PREFIX = "moorage_watchdog_"


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.is_ready = False
        ready = Gauge(f"{_PREFIX}ready", "1 while it can read the Lease.", registry=registry)
        ready.set_function(lambda: self.is_ready)
        self.releasing = Gauge(f"{_PREFIX}releasing", "1 while it takes Moorage to be down.", registry=registry)
        self.releases = Counter(f"{_PREFIX}releases", "Releases: done or failed.", ["outcome"], registry=registry)
        self.steps = Counter(f"{_PREFIX}steps", "Steps: ungate, delete or clear.", ["action"], registry=registry)
        # Prometheus sees no increase in a series that begins at 1.
        for outcome in ("done", "failed"):
            self.releases.labels(outcome)
        ProcessCollector(registry=registry)

    @contextlib.asynccontextmanager
    async def served(self, address: Address) -> AsyncIterator[None]:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, address[0] or None, address[1]).start()
            except OSError as error:
                where = f"{address[0]}:{address[1]}"
                raise InputError(f"Cannot listen on {where}: {error.strerror}. Change --metrics-listen.") from error
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            return web.Response(body=generate_latest(self.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
        if request.path == "/readyz" and not self.is_ready:
            return web.Response(status=503, text="The Lease cannot be read. The log has the cause.\n")
        return web.Response(text="ok\n") if request.path in ("/healthz", "/readyz") else web.Response(status=404)
