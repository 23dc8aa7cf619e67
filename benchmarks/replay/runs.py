"""Plays Tekton, the scheduler and the volume provisioner for the replayed cluster, with no delay."""

import asyncio
import itertools

from benchmarks.replay import objects, remote
from benchmarks.replay.objects import TASKS
from moorage.controller import manifests
from moorage.controller.options import Options
from moorage.model import names
from moorage.model.constraints import DEFAULT_SCHEDULER
from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.runs import RunRecord
from moorage.model.selectors import HOSTNAME
from moorage.placement.state.groups import group_id
from moorage.placement.state.quotas import ANCHOR_LIMITS
from moorage.placement.writes import Level, MakeAnchor, MakeHold

SUCCEEDED = {"conditions": [{"type": "Succeeded", "status": "True"}]}
REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "pod anti-affinity"}


class Runs:
    def __init__(self, server, one_namespace=False):
        self._server = server
        self._serials = itertools.count(step=objects.NAMESPACES if one_namespace else 1)
        self._bound = {}
        server.on_pod = self._schedule
        server.put("storageclasses", {"metadata": {"name": "standard"}, "volumeBindingMode": "WaitForFirstConsumer"})

    def _schedule(self, pod):
        meta, spec = pod["metadata"], pod["spec"]
        if (
            spec.get("nodeName")
            or spec.get("schedulingGates")
            or not (node := spec.get("nodeSelector", {}).get(HOSTNAME))
        ):
            return
        if meta["labels"].get(names.ROLE) == "probe":
            pod["status"] = {"conditions": [REFUSED]}
        else:
            spec["nodeName"], pod["status"] = node, {"phase": "Running"}
        if (meta["namespace"], meta["name"]) in self._server.stored["pods"]:
            self._server.put("pods", pod)
        if waiter := self._bound.pop(meta["uid"], None):
            waiter.set_result(None)

    def _begin(self, make_run=objects.pipeline_run):
        put = self._server.put
        run = put("pipelineruns", make_run(next(self._serials)))
        claim = objects.claim(run)
        volume = put("persistentvolumes", {"metadata": {"name": claim["metadata"]["name"]}, "spec": {"claimRef": {}}})
        claim["spec"]["volumeName"] = volume["metadata"]["name"]
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        return run, put("persistentvolumeclaims", claim), volume

    def place(self, node, resolved=False):
        """Adds a run in its first task, with the anchor and the hold that an earlier leader would have made."""
        put, options = self._server.put, Options()
        run, claim, _ = self._begin(remote.pipeline_run if resolved else objects.pipeline_run)
        for request in remote.requests(run, live=True) if resolved else ():
            put("resolutionrequests", request)
        meta, claims = run["metadata"], (claim["metadata"]["name"],)
        (task, memory), peak = TASKS[0], TASKS[1][1]
        pod = objects.task_pod(put("taskruns", objects.task_run(run, task)), memory, claims[0])
        record = RunRecord(meta["uid"], "PipelineRun", meta["namespace"], meta["name"])
        model = Pod("", meta["namespace"], "", SLOT)
        group = group_id(meta["uid"], task)
        anchor = MakeAnchor(group, record, model, node, node, claims, NOTHING, ANCHOR_LIMITS, False)
        for bound in (pod, manifests.anchor(options, anchor)):
            put("pods", {**bound, "spec": {**bound["spec"], "nodeName": node}, "status": {"phase": "Running"}})
        size = Resources.parse({"memory": peak}) - Resources.parse({"memory": memory})
        hold = manifests.hold(options, MakeHold(node, size, Level(0, ""), str(record), DEFAULT_SCHEDULER))
        put("pods", {**hold, "status": {"nominatedNodeName": node}})

    def add_finished(self, node):
        """Adds a run that has ended and is not pruned yet, with its requests, TaskRuns, pods and claim."""
        put = self._server.put
        run, claim, _ = self._begin(remote.pipeline_run)
        run["status"] |= SUCCEEDED
        for request in remote.requests(run, live=False):
            put("resolutionrequests", request)
        for task, memory in remote.TASKS:
            results = [{"name": "digest", "type": "string", "value": f"sha256:{0:064x}"}]
            status = SUCCEEDED | dict.fromkeys(("startTime", "completionTime"), run["metadata"]["creationTimestamp"])
            task_run = put("taskruns", objects.task_run(run, task) | {"status": status | {"results": results}})
            pod = objects.task_pod(task_run, memory, claim["metadata"]["name"])
            put("pods", {**pod, "spec": {**pod["spec"], "nodeName": node}, "status": {"phase": "Succeeded"}})
        return run

    def add_too_large_to_share(self):
        """Adds a run with a gated pod, of which no node has room for two."""
        run, claim, _ = self._begin()
        memory = Resources.parse(objects.node(0)["status"]["allocatable"]) * 0.51
        task_run = self._server.put("taskruns", objects.task_run(run, TASKS[0][0]))
        pod = objects.task_pod(task_run, memory.to_manifest()["memory"], claim["metadata"]["name"])
        pod["spec"]["schedulingGates"] = [{"name": names.GATE}]
        self._server.put("pods", pod)
        return run

    async def play(self):
        """One run from its creation to its deletion."""
        server = self._server
        run, claim, volume = self._begin()
        made = [("pipelineruns", run), ("persistentvolumeclaims", claim), ("persistentvolumes", volume)]
        for task, memory in TASKS:
            task_run = server.put("taskruns", objects.task_run(run, task))
            pod = objects.task_pod(task_run, memory, claim["metadata"]["name"])
            pod["spec"]["schedulingGates"] = [{"name": names.GATE}]
            bound = self._bound[server.put("pods", pod)["metadata"]["uid"]] = asyncio.Future()
            await asyncio.wait_for(bound, 60)
            server.put("pods", {**pod, "status": {"phase": "Succeeded"}})
            server.put("taskruns", {**task_run, "status": SUCCEEDED})
            made += [("taskruns", task_run), ("pods", pod)]
        server.put("pipelineruns", {**run, "status": SUCCEEDED})
        for plural, obj in made:
            # Later, as a pruner would.
            asyncio.get_running_loop().call_later(1, server.remove, plural, obj)

    async def play_many(self, count, at_once):
        tickets = iter(range(count))

        async def lane():
            for _ in tickets:
                await self.play()

        await asyncio.gather(*(lane() for _ in range(at_once)))
