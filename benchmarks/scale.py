"""The controller in a replayed cluster at Kubernetes' limit of 5,000 nodes and 150,000 pods, and at a tenth of it."""

import asyncio
import base64
import json
import statistics
import sys
import time

from benchmarks.replay import objects
from benchmarks.replay.stage import Stage

FULL = (5000, 150_000, 2000)
TENTH = (500, 15_000, 200)
FINISHED_RUNS, LEARNED = 20_000, 10_000
WARM_UP, DECIDED = 20, 300
EVENTS_A_SECOND = 5000
EVENT_SECONDS = 20


async def decisions(stage):
    """Mean milliseconds to choose a group's node, and to decide a node's next step, over many runs in a row."""
    await stage.runs.play_many(WARM_UP, 1)
    before = await stage.metrics()
    await stage.runs.play_many(DECIDED, 1)
    after = await stage.metrics()

    def mean(kind):
        total, count = (f"moorage_decision_seconds_{part} {kind}" for part in ("sum", "count"))
        return 1000 * (after[total] - before[total]) / (after[count] - before[count])

    return mean("group"), mean("node")


async def follow_events(stage):
    """How far behind it is, in seconds, after a steady stream of pod events, and the share of a core that took."""
    before, began, sent = await stage.metrics(), time.monotonic(), 0
    while sent < EVENTS_A_SECOND * EVENT_SECONDS:
        await asyncio.sleep(0.01)
        due = min(int((time.monotonic() - began) * EVENTS_A_SECOND), EVENTS_A_SECOND * EVENT_SECONDS)
        stage.server.churn(replaced := (due - sent) // 5)
        sent += replaced * 5
    ended = time.monotonic()

    async def caught_up():
        return (await stage.metrics())["moorage_watch_events_total"] >= before["moorage_watch_events_total"] + sent

    await stage.until(caught_up)
    behind, cpu = time.monotonic() - ended, "process_cpu_seconds_total"
    return behind, ((await stage.metrics())[cpu] - before[cpu]) / (time.monotonic() - began)


async def webhook_p99(stage, relisting=False, gated_for="claim"):
    [configuration] = stage.server.stored["mutatingwebhookconfigurations"].values()
    command = (
        sys.executable,
        "-m",
        "benchmarks.replay.admissions",
        str(stage.webhook_port),
        "60" if relisting else "10",
        gated_for,
    )
    load = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE)
    load.stdin.write(base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"]))
    load.stdin.close()
    await load.stdout.readline()
    if relisting:
        stage.server.expire_pod_watch()
        await asyncio.wait_for(stage.server.listed_pods.wait(), 55)
        await asyncio.sleep(0.5)
        load.terminate()
    latencies = json.loads(await load.stdout.read())
    await load.wait()
    return 1000 * statistics.quantiles(latencies, n=100)[98]


async def measure():
    figures = {}
    async with (tenth := Stage(*TENTH)).running():
        small = await decisions(tenth)
    async with (stage := Stage(*FULL)).running() as ready:
        figures["ready_s"] = ready
        figures["ready_processor_s"] = (await stage.metrics())["process_cpu_seconds_total"]
        large = await decisions(stage)
        for name, ours, theirs in zip(("choose_node", "tend_node"), large, small, strict=True):
            figures |= {f"{name}_ms": ours, f"{name}_at_a_tenth_ms": theirs, f"{name}_ratio": ours / theirs}
        figures["behind_events_s"], figures["events_core_share"] = await follow_events(stage)
        figures["gate_p99_ms"] = await webhook_p99(stage)
        figures["gate_p99_relisting_ms"] = await webhook_p99(stage, relisting=True)
        figures["peak_memory_mb"] = stage.memory("VmHWM")
    return figures


async def measure_learned():
    """The full cluster without any record, and then with those of many pipelines."""
    async with (bare := Stage(*FULL)).running():
        await decisions(bare)
        without = bare.memory("VmHWM")
    async with (stage := Stage(*FULL, learned=LEARNED)).running() as ready:
        if (await stage.metrics())["moorage_learned_pipelines"] != LEARNED:
            raise RuntimeError("The controller has not read every record.")
        choose, tend = await decisions(stage)
        return {
            "learned_ready_s": ready,
            "learned_choose_node_ms": choose,
            "learned_tend_node_ms": tend,
            "learned_memory_growth_mb": stage.memory("VmHWM") - without,
            "learned_gate_p99_ms": max([await webhook_p99(stage, gated_for=each) for each in ("claim", "size")]),
            "record_writes_per_run": stage.server.writes["pipelinehistories"] / (WARM_UP + DECIDED),
        }


async def measure_endurance():
    async with (stage := Stage(100, 3000, 0)).running():
        await stage.runs.play_many(1000, 10)
        early = stage.memory("VmRSS")
        await stage.runs.play_many(9000, 10)
        late = stage.memory("VmRSS")
    return {"memory_after_1000_runs_mb": early, "memory_after_10000_runs_mb": late, "memory_growth_mb": late - early}


async def measure_remote_tasks():
    stage = Stage(1000, 0, 2000, resolved=True)
    for index in range(FINISHED_RUNS):
        stage.runs.add_finished(objects.node_name(index % 1000))
    async with stage.running() as ready:
        metrics = await stage.metrics()
        return {
            "remote_ready_s": ready,
            "remote_processor_s": metrics["process_cpu_seconds_total"],
            "remote_peak_memory_mb": stage.memory("VmHWM"),
            "remote_mispredictions": metrics["moorage_mispredictions_total"],
        }
