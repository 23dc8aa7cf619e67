"""Frees the runs that a controller has left, and removes its pods. `placement.release` decides how."""

import asyncio
import contextlib
from functools import partial
from itertools import groupby
from typing import Any

from msgspec import Struct

from moorage.controller import manifests
from moorage.controller.options import Options
from moorage.controller.replica import kubernetes_minor
from moorage.kube import objects
from moorage.kube.cache import Identity
from moorage.kube.client import STRATEGIC_PATCH, ApiError, Client
from moorage.kube.decoding import Decode, Json
from moorage.kube.paths import path, path_of
from moorage.kube.pods import decode_pod
from moorage.kube.watch import Watch
from moorage.model import names
from moorage.model.errors import Manifest, MoorageError
from moorage.model.pods import Pod, Role
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.selectors import HOSTNAME
from moorage.placement.release import Action, Step, release_steps
from moorage.placement.state.cluster import Cluster
from moorage.tekton.live import read_run

WRITES_AT_ONCE = 16
DELETE_TRIES = 5
DELETION_WAKES_FROM = 33
"""Before this minor version, deleting a hold wakes no waiting pod (kubernetes/kubernetes#129058)."""


class Release(Struct, rename="camel"):
    dry_run: bool
    steps: list[Step]


async def release(client: Client, namespace: str, dry_run: bool = False) -> Release:
    """`namespace` is Moorage's. A step that fails gets its `error`, and the others go on."""
    cluster = Cluster()
    pods = Watch(client, path("v1", "pods"), partial(decode_pod, namespace), cluster.apply)
    # Pods come first, so that each one's TaskRun and claims are in the lists that follow.
    await pods.load()
    await _read_surroundings(client, cluster)
    steps = release_steps(cluster)
    if not dry_run:
        await _perform(client, cluster, pods.items, steps)
        if any(step.what == Role.HOLD for step in steps):
            await _wake_scheduler(client, namespace)
    return Release(dry_run, steps)


async def _read_surroundings(client: Client, cluster: Cluster) -> None:
    """Far less than the controller reads: no Pipeline, no Task, and of a run only its progress."""

    async def load(api: str, plural: str, decode: Decode[Any]) -> None:
        try:
            await Watch(client, path(api, plural), decode, cluster.apply).load()
        except ApiError as error:
            # Tekton may have been removed first.
            if error.status != 404:
                raise

    await load("tekton.dev/v1", "taskruns", partial(_decode_run, TASK_RUN))
    await load("tekton.dev/v1", "pipelineruns", partial(_decode_run, PIPELINE_RUN))
    await load("v1", "persistentvolumeclaims", objects.decoder(objects.read_claim))
    await load("v1", "persistentvolumes", objects.decoder(objects.read_volume))
    await load("storage.k8s.io/v1", "storageclasses", objects.decoder(objects.read_storage_class))
    await load("v1", "nodes", objects.decode_node)


def _decode_run(kind: str, raw: Json) -> tuple[Identity, RunRecord]:
    live = read_run(kind, raw)
    return Identity(live.record.uid, live.version), live.record


async def _perform(client: Client, cluster: Cluster, pods: dict[str, Pod], steps: list[Step]) -> None:
    lane = asyncio.Semaphore(WRITES_AT_ONCE)

    async def attempt(step: Step) -> None:
        try:
            async with lane:
                if pod := pods.get(step.uid):
                    await _write_pod(client, cluster, step, pod)
                else:
                    where = path("tekton.dev/v1", step.what.lower() + "s", step.namespace, step.name)
                    await client.patch(where, {"metadata": {"annotations": {names.WAITING: None}}})
        except MoorageError as error:
            # A 409 says that the name is now another object's, or that the scheduler has got to the pod.
            if not (isinstance(error, ApiError) and error.status in (404, 409)):
                step.error = str(error)

    for _, alike in groupby(steps, lambda step: (step.what in (Role.TASK, Role.ASSISTANT), step.what == Role.HOLD)):
        await asyncio.gather(*map(attempt, alike))


async def _write_pod(client: Client, cluster: Cluster, step: Step, pod: Pod) -> None:
    where = path("v1", "pods", step.namespace, step.name)
    if step.action is Action.DELETE:
        if pod.version and not pod.gated:
            await _delete_unless_bound(client, pod, where)
        else:
            await client.delete(where, grace=0, uid=step.uid)
        return
    if pod.nominated not in ("", step.node):
        await client.patch(f"{where}/status", {"status": {"nominatedNodeName": None}})
    if step.action is Action.UNGATE:
        await _ungate(client, cluster, step, pod, where)


async def _delete_unless_bound(client: Client, pod: Pod, where: str) -> None:
    """A task pod that has no gate may have started since it was read. But a refusal changes its version too."""
    version = str(pod.version)
    for _ in range(DELETE_TRIES):
        try:
            await client.delete(where, grace=0, uid=pod.uid, version=version)
            return
        except ApiError as error:
            if error.status != 409:
                raise
        # A list, which needs no further right.
        unbound = {"fieldSelector": f"metadata.name={pod.name},spec.nodeName="}
        found = await client.items(path("v1", "pods", pod.namespace), unbound)
        if not found or found[0]["metadata"]["uid"] != pod.uid:
            return
        version = found[0]["metadata"]["resourceVersion"]
    raise MoorageError("The pod kept changing while it was being deleted. Release again.")


async def _ungate(client: Client, cluster: Cluster, step: Step, pod: Pod, where: str) -> None:
    hostname = cluster.node_state(step.node).hostname
    lift: Manifest = {"schedulingGates": [{"$patch": "delete", "name": names.GATE}]}
    if hostname and HOSTNAME not in dict(pod.constraints.node_selector):
        meta = {"uid": pod.uid, "annotations": {names.NODE: step.node}}
        try:
            pinned = {"metadata": meta, "spec": {**lift, "nodeSelector": {HOSTNAME: hostname}}}
            await client.patch(where, pinned, STRATEGIC_PATCH)
            return
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
        cause, step.node = f"a pin to node {step.node} was refused", ""
        if pod.owner in cluster.runs and cluster.runs[pod.owner].steered:
            step.action, step.why = Action.DELETE, f"Tekton makes it again, to follow its assistant, since {cause}"
            await client.delete(where, grace=0, uid=pod.uid)
            return
        step.why = f"left to the scheduler, since {cause}"
    await client.patch(where, {"metadata": {"uid": pod.uid}, "spec": lift}, STRATEGIC_PATCH)


async def _wake_scheduler(client: Client, namespace: str) -> None:
    if await kubernetes_minor(client) < DELETION_WAKES_FROM:
        # Without it the scheduler still tries again, within five minutes.
        with contextlib.suppress(ApiError):
            await client.delete(
                path_of(await client.create(manifests.requeue_trigger(Options(namespace=namespace)))), grace=0
            )
