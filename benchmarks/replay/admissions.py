"""Sends admission requests at a steady rate, from a process of its own, and prints their latencies as JSON.

Arguments: the port, the seconds to go on for unless it gets SIGTERM, and `claim` or `size` for what the pod is gated
for. Standard input has the CA bundle.
"""

import asyncio
import json
import signal
import ssl
import sys
import time

import aiohttp
import uvloop

from benchmarks.replay import objects

RATE = 200


async def main(port, seconds, gated_for):
    run = objects.pipeline_run(0)
    run["metadata"]["uid"] = "run"
    task_run = objects.task_run(run, "build")
    task_run["metadata"]["uid"] = "task-run"
    pod = objects.task_pod(task_run, "4Gi", "new")
    if gated_for == "size":
        # No size is above its task's limit.
        del pod["spec"]["volumes"], pod["spec"]["containers"][0]["resources"]["limits"]
    review = {"request": {"uid": "1", "namespace": "ci-0", "object": pod}}
    body, latencies, stop = objects.encode(review), [], asyncio.Event()
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=sys.stdin.read()))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async with aiohttp.ClientSession(connector=connector) as http:

        async def ask():
            began = time.perf_counter()
            async with http.post(f"https://127.0.0.1:{port}/gate", data=body) as response:
                if "patch" not in (await response.json())["response"]:
                    raise RuntimeError("The pod was not gated.")
            latencies.append(time.perf_counter() - began)

        # An API server keeps its connections open.
        await asyncio.gather(*(ask() for _ in range(8)))
        latencies.clear()
        print("sending", flush=True)
        start = time.perf_counter()
        async with asyncio.TaskGroup() as requests:
            for index in range(int(RATE * seconds)):
                await asyncio.sleep(start + index / RATE - time.perf_counter())
                if stop.is_set():
                    break
                requests.create_task(ask())
    print(json.dumps(latencies))


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]))
