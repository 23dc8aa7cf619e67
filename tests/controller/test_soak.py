"""Many runs, with a fault every few seconds. MOORAGE_SOAK_RUNS=200 gives the full soak."""

import asyncio
import itertools
import os
import random
from collections import Counter

from moorage.model.constraints import Taint
from moorage.sandbox.chores import persist
from tests.controller.support import nothing_left
from tests.sandbox.manifests import claim, node, pipeline_run, pod, storage_class, task

RUNS = int(os.environ.get("MOORAGE_SOAK_RUNS", "16"))
AT_ONCE = 10
FAULT_EVERY = 2.5
FLAGS = ("--lease-duration=6s",)


def random_run(rng, name):
    cache = rng.random() < 0.15
    tasks = []
    for index in range(rng.randint(2, 4)):
        after = [earlier["name"] for earlier in tasks if rng.random() < 0.6]
        workspaces = ["src"] * (rng.random() < 0.85) + ["cache"] * (cache and rng.random() < 0.6)
        size, seconds = rng.choice(["1Gi", "2Gi", "4Gi", "10Gi"]), round(rng.uniform(0.2, 1.5), 2)
        # A drain or a lost node fails the attempt that it hits.
        tasks.append(task(f"t{index}", size, workspaces, after, seconds, retries=5))
    mode = rng.choice([None] * 6 + ["pipelineruns", "pipelineruns", "isolate-pipelinerun"])
    return pipeline_run(name, *tasks, claims={"cache": "cache"}, mode=mode)


class Faults:
    KINDS = (
        "kill_replica", "cordon", "rival", "stop_replica", "drain", "restart_scheduler", "taint", "replace_node",
        "restart_api_server",
    )  # fmt: skip

    def __init__(self, sandbox, rng):
        self.sandbox, self.rng, self.done = sandbox, rng, Counter()
        self.nodes = [f"n{index}" for index in range(6)]
        self._serial = itertools.count(len(self.nodes))

    async def inflict(self, over):
        for kind in itertools.cycle(self.KINDS):
            await asyncio.sleep(FAULT_EVERY)
            if over():
                return
            await getattr(self, kind)()
            self.done[kind] += 1

    async def kill_replica(self):
        await self._replace_replica(clean=False)

    async def stop_replica(self):
        await self._replace_replica(clean=True)

    async def _replace_replica(self, clean):
        oldest = self.sandbox.controllers[0]
        await oldest.process.stop() if clean else oldest.process.kill()
        assert "Traceback" not in oldest.process.log()
        self.sandbox.controllers.remove(oldest)
        await self.sandbox.start_controller(*FLAGS, behind_service=True)

    async def _for_a_while(self, begin, end, *more):
        name = self.rng.choice(self.nodes)
        await begin(name, *more)
        await asyncio.sleep(1)
        await end(name, *more)

    async def cordon(self):
        await self._for_a_while(self.sandbox.nodes.cordon, self.sandbox.nodes.uncordon)

    async def drain(self):
        await self._for_a_while(self.sandbox.nodes.drain, self.sandbox.nodes.uncordon)

    async def taint(self):
        await self._for_a_while(self.sandbox.nodes.taint, self.sandbox.nodes.untaint, Taint("repair"))

    async def rival(self):
        await self.sandbox.apply(pod(f"rival-{next(self._serial)}", "10Gi", seconds=3))

    async def replace_node(self):
        await self.sandbox.nodes.lose(self.nodes.pop(0))
        self.nodes.append(f"n{next(self._serial)}")
        await self.sandbox.apply(node(self.nodes[-1]))

    async def restart_scheduler(self):
        await self.sandbox.plane.restart_scheduler()

    async def restart_api_server(self):
        await self.sandbox.plane.restart_api_server()


def is_a_slips_doing(sandbox, fault, slipped):
    """A replica that is killed takes its webhook calls along, and the scheduler may put such a pod on any node."""
    claims = {name for each in sandbox.pods() if f"{each.namespace}/{each.name}" == fault.pod for name in each.claims}
    live = (each for each in slipped if each.created <= fault.time <= (each.ended or fault.time))
    return fault.kind == "MultiAttach" and any(claims.intersection(each.claims) for each in live)


async def test_every_run_finishes_and_nothing_is_left(sandbox):
    rng = random.Random(1)
    faults = Faults(sandbox, random.Random(2))
    for _ in range(2):
        await sandbox.start_controller(*FLAGS, behind_service=True)
    await sandbox.apply(storage_class(), claim("cache"), *map(node, faults.nodes))
    runs = iter([random_run(rng, f"run-{index}") for index in range(RUNS)])

    async def lane():
        for run in runs:
            await persist(lambda run=run: sandbox.apply(run))
            await sandbox.ended(run["metadata"]["name"], timeout=120)

    lanes = asyncio.gather(*(lane() for _ in range(AT_ONCE)))
    await asyncio.gather(lanes, faults.inflict(lanes.done))
    await nothing_left(sandbox)

    assert [run.name for run in sandbox.runs() if not run.succeeded] == []
    assert len(sandbox.runs()) == RUNS and faults.done
    assert not any("Traceback" in controller.process.log() for controller in sandbox.controllers)
    await sandbox.until(lambda: not any("deletionTimestamp" in each["metadata"] for each in sandbox.view.claims))
    slipped = [pod for pod in sandbox.pods(role="task") if pod.claims and not pod.gated]
    sandbox.faults[:] = [fault for fault in sandbox.faults if not is_a_slips_doing(sandbox, fault, slipped)]
    print(f"{RUNS} runs, {len(sandbox.pods(role='task'))} pods ({len(slipped)} past the gate), {dict(faults.done)}")
