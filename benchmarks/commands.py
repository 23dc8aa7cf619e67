"""The processor time of `explain`, `status` and `sizes`, in a replayed namespace with 1,000 runs."""

import asyncio
import json
import resource
import sys

from benchmarks.replay import objects
from benchmarks.replay.stage import Stage
from moorage.model import names

NODES, OTHER_PODS, PIPELINES = 50, 1000, 2000
"""A twentieth of the pipelines is of the namespace."""
ENDED, RUNNING, WAITING = 800, 50, 100
"""One more run for each node fills it."""
LIMITS = {f"{name}_processor_s": 2 for name in ("status", "explain_ended", "explain_waiting", "sizes", "suggest")}


async def _processor_seconds(stage, *arguments):
    """With what it printed."""
    command = (sys.executable, "-m", "moorage", *arguments, "-n", "ci-0", f"--kubeconfig={stage.kubeconfig}")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = await asyncio.create_subprocess_exec(*command, "-o", "json", stdout=asyncio.subprocess.PIPE)
    printed, _ = await process.communicate()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if process.returncode:
        raise RuntimeError(f"{' '.join(arguments)} has failed.")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, json.loads(printed)


async def measure(scale=1):
    stage = Stage(NODES, OTHER_PODS, RUNNING, learned=int(scale * PIPELINES), one_namespace=True)
    ended = [stage.runs.add_finished(objects.node_name(index % NODES)) for index in range(int(scale * ENDED))]
    async with stage.running():
        large, waiting = [stage.runs.add_too_large_to_share() for _ in range(NODES + int(scale * WAITING))], []

        async def all_are_told():
            # Runs of one second have no order, so any of them may get the nodes.
            waiting[:] = (run for run in large if (run["metadata"].get("annotations") or {}).get(names.WAITING))
            return len(waiting) == len(large) - NODES

        await stage.until(all_are_told)
        asked = {
            "status": ("status",),
            "explain_ended": ("explain", ended[-1]["metadata"]["name"]),
            "explain_waiting": ("explain", waiting[-1]["metadata"]["name"]),
            "sizes": ("sizes",),
            "suggest": ("sizes", "--suggest"),
        }
        answers = {name: await _processor_seconds(stage, *arguments) for name, arguments in asked.items()}
    if not (answers["explain_ended"][1]["tasks"] and answers["explain_waiting"][1]["findings"][0]["expectedStart"]):
        raise RuntimeError("explain has left out the work that was to be measured.")
    return {f"{name}_processor_s": seconds for name, (seconds, _) in answers.items()}
