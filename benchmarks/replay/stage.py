"""A controller process against a replayed cluster."""

import asyncio
import contextlib
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.replay import histories, objects
from benchmarks.replay.runs import Runs
from benchmarks.replay.server import Server
from moorage.model import names
from moorage.sandbox.processes import free_port

PATIENCE = 180


class Stage:
    def __init__(self, nodes, other_pods, live_runs, resolved=False, learned=0, one_namespace=False):
        self.server = Server(nodes, other_pods)
        self.runs = Runs(self.server, one_namespace)
        self.live_runs = live_runs
        self.webhook_port, self._metrics_port = free_port(), free_port()
        self.server.put("namespaces", {"metadata": {"name": names.NAMESPACE}})
        for record in histories.records(learned):
            self.server.put("pipelinehistories", record)
        for index in range(live_runs):
            self.runs.place(objects.node_name(index * 2 % nodes), resolved)

    @contextlib.asynccontextmanager
    async def running(self):
        """Gives the seconds from the controller's start until it serves and has read every placement back."""
        port = free_port()
        runner = web.ServerRunner(web.Server(self.server.handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(runner.cleanup)
            self._http = await stack.enter_async_context(aiohttp.ClientSession())
            renewals = asyncio.create_task(self._renew_scheduler_lease())
            stack.callback(renewals.cancel)
            self.kubeconfig = kubeconfig = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "kubeconfig"
            cluster = {"name": "replay", "cluster": {"server": f"http://127.0.0.1:{port}"}}
            context = {"name": "replay", "context": {"cluster": "replay"}}
            kubeconfig.write_text(
                json.dumps({"current-context": "replay", "clusters": [cluster], "contexts": [context]})
            )
            began = time.monotonic()
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "moorage", "controller", f"--kubeconfig={kubeconfig}", "--log-level=warning"),
                f"--listen=127.0.0.1:{self.webhook_port}",
                f"--webhook-url=https://127.0.0.1:{self.webhook_port}",
                f"--metrics-listen=127.0.0.1:{self._metrics_port}",
            )
            stack.push_async_callback(self.process.wait)
            stack.callback(self.process.kill)
            await self.until(self._is_ready, 0.2)
            yield time.monotonic() - began

    async def _renew_scheduler_lease(self):
        while True:
            meta = {"name": "kube-scheduler", "namespace": "kube-system", "uid": "scheduler"}
            spec = {"holderIdentity": "one", "leaseDurationSeconds": 15, "renewTime": str(time.time())}
            self.server.put("leases", {"metadata": meta, "spec": spec})
            await asyncio.sleep(1)

    async def _is_ready(self):
        with contextlib.suppress(aiohttp.ClientError):
            metrics = await self.metrics()
            registered = self.server.stored["mutatingwebhookconfigurations"]
            return registered and metrics.get("moorage_berths") == self.live_runs
        return False

    async def until(self, condition, pause=0.02):
        async with asyncio.timeout(PATIENCE):
            while not await condition():
                if self.process.returncode is not None:
                    raise RuntimeError("The controller exited.")
                await asyncio.sleep(pause)

    async def metrics(self):
        """By name and label values, such as `moorage_decision_seconds_sum node`."""
        async with self._http.get(f"http://127.0.0.1:{self._metrics_port}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}

    def memory(self, field):
        """In MB: `VmRSS` now, or `VmHWM` at its peak."""
        return _memory(self.process.pid, field)

    def memory_of_children(self, field):
        pid = self.process.pid
        return sum(_memory(child, field) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


def _memory(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6
