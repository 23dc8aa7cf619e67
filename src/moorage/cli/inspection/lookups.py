"""Objects that a snapshot does not keep whole. Each list is asked for once, however many runs need it."""

import asyncio

from moorage.cli.inspection.site import UNFINISHED, peek_all
from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model import assistant, names
from moorage.model.errors import Manifest


class Lookups:
    """What the user may not read counts as absent."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lists: dict[tuple[str, ...], asyncio.Task[dict[str, Manifest]]] = {}

    async def assistant(self, namespace: str, name: str) -> Manifest | None:
        pods = await self._list(path("v1", "pods", namespace), labelSelector=f"{assistant.COMPONENT}={assistant.NAME}")
        return pods.get(f"{namespace}/{name}")

    async def pending_pod(self, namespace: str, name: str) -> Manifest | None:
        pods = await self._list(path("v1", "pods", namespace), fieldSelector="status.phase=Pending")
        return pods.get(f"{namespace}/{name}")

    async def pods_on(self, node: str) -> list[Manifest]:
        pods = await self._list(path("v1", "pods"), fieldSelector=f"spec.nodeName={node},{UNFINISHED}")
        return list(pods.values())

    async def refusals_of(self, namespace: str, owner: str) -> list[Manifest]:
        """The Events in which a workload says that it could not make its pod."""
        events = await self._list(path("v1", "events", namespace), fieldSelector="reason=FailedCreate")
        return [event for event in events.values() if event["involvedObject"].get("name") == owner]

    async def told(self, namespace: str, uid: str) -> list[Manifest]:
        """Moorage's Events on that run, oldest first."""
        events = await self._list(path("v1", "events", namespace), fieldSelector=f"source={names.COMPONENT}")
        own = (event for event in events.values() if event["involvedObject"].get("uid") == uid)
        return sorted(own, key=lambda e: (e["metadata"]["creationTimestamp"], int(e["metadata"]["resourceVersion"])))

    async def _list(self, where: str, **query: str) -> dict[str, Manifest]:
        async def read() -> dict[str, Manifest]:
            found = await peek_all(self._client, where, query)
            return {f"{obj['metadata']['namespace']}/{obj['metadata']['name']}": obj for obj in found}

        key = (where, *query.values())
        if key not in self._lists:
            self._lists[key] = asyncio.create_task(read())
        return await self._lists[key]
