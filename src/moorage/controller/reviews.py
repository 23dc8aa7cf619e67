"""Asks the API server what a task's service account may do."""

import asyncio
import logging

from moorage.kube.client import ApiError, Client
from moorage.model.tenants import Reach

log = logging.getLogger(__name__)

WAYS_TO_START_A_POD = (
    ("create", "", "pods"),
    ("create", "apps", "deployments"),
    ("patch", "apps", "deployments"),
    ("create", "apps", "statefulsets"),
    ("create", "apps", "replicasets"),
    ("create", "apps", "daemonsets"),
    ("create", "batch", "jobs"),
    ("create", "batch", "cronjobs"),
)


async def may_start_pods(client: Client, reach: Reach) -> bool:
    """Where Moorage may not ask, the answer is yes: a run is better off unprotected than stuck behind its own hold."""
    who = {
        "user": f"system:serviceaccount:{reach.home}:{reach.account or 'default'}",
        "groups": ["system:serviceaccounts", f"system:serviceaccounts:{reach.home}", "system:authenticated"],
    }

    async def is_allowed(verb: str, group: str, resource: str) -> bool:
        what = {"namespace": reach.namespace, "verb": verb, "group": group, "resource": resource}
        head = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
        answer = await client.create({**head, "spec": {**who, "resourceAttributes": what}})
        return bool(answer["status"].get("allowed"))

    try:
        return any(await asyncio.gather(*(is_allowed(*way) for way in WAYS_TO_START_A_POD)))
    except ApiError as error:
        if error.status != 403:
            raise
        log.warning("may not ask what a service account can do", extra={"error": str(error)})
        return True
