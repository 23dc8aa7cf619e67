"""Stops the controller, so that `release` has the last word."""

import asyncio
import time

from moorage.cli.inspection.site import UNFINISHED, Leadership, leadership
from moorage.controller.install.installation import CONTROLLER_LABELS, NAME
from moorage.kube.client import ApiError, Client
from moorage.kube.paths import path

PATIENCE = 45.0
"""Longer than a pod's grace period. A pod that is still listed by then is on a node that does not answer."""


async def stop_controller(client: Client, namespace: str) -> Leadership:
    """Scales the Deployment to zero. It also waits for the standby, which can gate pods and take the Lease."""
    try:
        await client.patch(path("apps/v1", "deployments", namespace, NAME) + "/scale", {"spec": {"replicas": 0}})
    except ApiError as error:
        if error.status != 404:
            raise
        return await leadership(client, namespace)
    labels = ",".join(f"{key}={value}" for key, value in CONTROLLER_LABELS.items())
    deadline = time.monotonic() + PATIENCE
    while True:
        pods = await client.items(path("v1", "pods", namespace), {"labelSelector": labels, "fieldSelector": UNFINISHED})
        lead = await leadership(client, namespace)
        if not (pods or lead.alive) or time.monotonic() > deadline:
            return lead
        await asyncio.sleep(0.25)
