"""The memory that simulated tasks use: whom a kubelet evicts for it, and the metrics API that reports it.

That API is a custom kind here, whose objects the sandbox writes. To a client it looks as metrics-server's does.
"""

import asyncio
from collections.abc import Mapping

from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.kube.usage import API
from moorage.model.errors import Manifest
from moorage.model.quantity import format_quantity
from moorage.sandbox.chores import persist, timestamp
from moorage.sandbox.history import PodRecord

WINDOW_SECONDS = 1
"""metrics-server's is 15 s, but tasks here last seconds and not minutes."""


def metrics_definition() -> Manifest:
    group, version = API.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"pods.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodMetrics", "plural": "pods", "singular": "podmetrics"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


async def report(client: Client, pod: PodRecord, step: str, memory: int) -> None:
    """For as long as the pod runs. As by metrics-server, it is first reported after a window."""
    where = path(API, "pods", pod.namespace)
    containers = [{"name": step, "usage": {"cpu": "1", "memory": format_quantity(memory)}}]
    head = {"apiVersion": API, "kind": "PodMetrics", "metadata": {"name": pod.name, "labels": pod.labels}}
    await asyncio.sleep(WINDOW_SECONDS)
    if pod.running:
        first = {**head, "timestamp": timestamp(), "window": f"{WINDOW_SECONDS}s", "containers": containers}
        await persist(lambda: client.send("POST", where, first), moot=(403, 404, 409))
    while pod.running:
        await persist(lambda: client.patch(f"{where}/{pod.name}", {"timestamp": timestamp()}))
        await asyncio.sleep(WINDOW_SECONDS)
    await persist(lambda: client.delete(f"{where}/{pod.name}"))


def victim(uses: Mapping[PodRecord, int], allocatable: int) -> PodRecord | None:
    """Of the pods that use more than they request, the lowest priority goes first, and then the furthest over."""
    over = {pod: use - pod.requests["memory"] for pod, use in uses.items() if use > pod.requests["memory"]}
    if sum(uses.values()) <= allocatable:
        return None
    return max(over, key=lambda pod: (-pod.manifest["spec"].get("priority", 0), over[pod]), default=None)
