"""The sandbox runs no container. This does for the chart's controller and Job what a cluster would, with processes."""

import asyncio
import time

from moorage.kube.paths import path
from moorage.model.times import format_time
from tests.controller.install.tools import moorage, start_deployment

DEPLOYMENT = path("apps/v1", "deployments", "moorage-system", "moorage")
JOB = path("batch/v1", "jobs", "moorage-system", "moorage-uninstall")


class Workloads:
    def __init__(self, sandbox):
        self.controller = None
        self.job_log = ""
        self._sandbox, self._template = sandbox, None

    async def during(self, command):
        """Awaits the command, and follows what it asks of the two workloads meanwhile and at its end."""
        work = asyncio.ensure_future(command)
        job = asyncio.create_task(self._run_job())
        try:
            while True:
                over = work.done()
                await self._follow_deployment()
                if job.done():
                    job.result()
                if over:
                    return work.result()
                await asyncio.wait([work], timeout=0.1)
        finally:
            work.cancel()
            job.cancel()

    async def _follow_deployment(self):
        deployment = await self._sandbox.client.find(DEPLOYMENT)
        template = deployment["spec"]["template"] if deployment and deployment["spec"]["replicas"] else None
        if template != self._template:
            if self.controller:
                assert await self.controller.process.stop() == 0
            self.controller = template and await start_deployment(self._sandbox, deployment)
            self._template = template

    async def _run_job(self):
        client = self._sandbox.client
        while not (job := await client.find(JOB)):
            await asyncio.sleep(0.1)
        spec, now = job["spec"]["template"]["spec"], format_time(time.time())
        meta = {"name": "hook", "namespace": "moorage-system"}
        await client.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}, dry_run=True)
        account = await self._sandbox.plane.kubeconfig_for("moorage-system", spec["serviceAccountName"])
        self.job_log = await moorage(*spec["containers"][0]["args"], env={"KUBECONFIG": str(account)})
        conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        await client.patch(f"{JOB}/status", {"status": status})
