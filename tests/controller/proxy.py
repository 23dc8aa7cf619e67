"""Stands between a controller and the sandbox's API server, so that a test can spoil their talk."""

import asyncio
import contextlib
import json

import aiohttp
from aiohttp import web

from moorage.kube.client import ApiError, Unreachable
from moorage.sandbox.processes import free_port

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}}


class Proxy:
    def __init__(self, client, kubeconfig):
        self.client, self.kubeconfig = client, kubeconfig
        self.writes = []
        """Method and path of every write that was passed on."""
        self.stored = []
        """The same, of those that the API server has accepted."""
        self.before = lambda request, body: None
        """May give a status to answer with, in place of the API server."""
        self.after = lambda request, body: None
        """May give a status to answer a write with, though it was stored."""
        self.watch_delay = 0
        self.flowing = asyncio.Event()
        """While it is clear, watches lose their events."""
        self.flowing.set()
        self._watches = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, client, folder):
        port = free_port()
        config = {
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        }
        proxy = cls(client, folder / "proxy.kubeconfig")
        proxy.kubeconfig.write_text(json.dumps(config))
        runner = web.ServerRunner(web.Server(proxy._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        try:
            yield proxy
        finally:
            await runner.cleanup()

    def cut_watches(self):
        for request in list(self._watches.values()):
            if request.transport:
                request.transport.abort()

    async def expire_watches(self):
        for response, request in list(self._watches.items()):
            with contextlib.suppress(ConnectionError):
                await response.write(json.dumps(EXPIRED).encode() + b"\n")
                request.transport.close()

    async def _handle(self, request):
        body = json.loads(data) if (data := await request.read()) else None
        if status := self.before(request, body):
            return _failure(status)
        if request.method != "GET":
            # Before it is passed on, since a watch can show a write before its answer is back.
            self.writes.append((request.method, request.path))
        forever = aiohttp.ClientTimeout(total=None)
        try:
            arguments = (request.method, request.path, body, request.query, request.content_type, forever)
            async with self.client.request(*arguments) as answer:
                if "watch" in request.query:
                    return await self._stream(request, answer)
                content = await answer.read()
        except ApiError as error:
            return web.json_response({"reason": error.reason, "message": error.message}, status=error.status)
        except Unreachable:
            return _failure(502)
        if request.method != "GET":
            self.stored.append((request.method, request.path))
            if status := self.after(request, body):
                return _failure(status)
        return web.Response(body=content, content_type="application/json")

    async def _stream(self, request, answer):
        response = _Stream()
        await response.prepare(request)
        self._watches[response] = request
        try:
            async for line in answer.content:
                await asyncio.sleep(self.watch_delay)
                if self.flowing.is_set():
                    await response.write(line)
        finally:
            del self._watches[response]
        return response


class _Stream(web.StreamResponse):
    __hash__ = object.__hash__


def _failure(status):
    return web.json_response({"message": "spoilt by the test"}, status=status)


def is_placement(request):
    """Whether it is a write other than the Lease's, the webhooks' or a dry run."""
    return (
        request.method != "GET"
        and "dryRun" not in request.query
        and ("/pods" in request.path or "tekton" in request.path)
    )
