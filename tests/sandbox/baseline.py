"""Puts a cluster back as it was, much sooner than deleting namespaces or starting a new one would."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple, Self

from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model.errors import Manifest, MoorageError
from moorage.sandbox.chores import persist
from moorage.sandbox.plane import DEFINITIONS

# The API server makes these itself, and again after a restart.
ITS_OWN = {"apiservices", "flowschemas", "prioritylevelconfigurations", "ipaddresses", "servicecidrs"}
RESTORED = ("configmaps", "namespaces", "serviceaccounts")
# What could refuse a deletion, or make more objects, goes first.
FIRST = ("webhookconfigurations", "admissionpolicybindings", "namespaces", "statefulsets")
PASSES = 20


class Found(NamedTuple):
    api_version: str
    plural: str
    obj: Manifest

    @property
    def path(self) -> str:
        meta = self.obj["metadata"]
        return path(self.api_version, self.plural, meta.get("namespace", ""), meta["name"])


class Baseline:
    def __init__(self, client: Client, kinds: list[tuple[str, str]], kept: Iterable[Found]) -> None:
        self._client, self._kinds = client, kinds
        self._kept = {found.path: found for found in kept}
        self._slots = asyncio.Semaphore(16)

    @classmethod
    async def take(cls, client: Client) -> Self:
        groups = (await client.get("/apis"))["groups"]
        versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
        custom = {version for version, _ in await _custom_kinds(client)}
        kinds = [
            (version, resource["name"])
            for version in versions
            if version not in custom and not version.startswith(("events.k8s.io/", "tekton.dev/"))
            for resource in (await client.get(path(version, "").removesuffix("/")))["resources"]
            if {"list", "delete"} <= set(resource["verbs"]) and resource["name"] not in ITS_OWN
        ]
        return cls(client, kinds, (found for found in await _survey(client, kinds) if found.plural != "events"))

    async def restore(self) -> None:
        for earlier_passes in range(PASSES):
            present = await _survey(self._client, self._kinds)
            extra = [found for found in present if not self._is_kept(found)]
            # Events about what has just been deleted trickle in for a while, and do no harm.
            if not extra or (earlier_passes and all(found.plural == "events" for found in extra)):
                return await self._undo_changes({found.path: found.obj for found in present})
            await asyncio.gather(*(self._delete(found) for found in extra if found.plural.endswith(FIRST)))
            await asyncio.gather(*(self._delete(found) for found in extra if not found.plural.endswith(FIRST)))
            await asyncio.gather(*(self._finalize(found) for found in extra if found.plural == "namespaces"))
        raise MoorageError(f"{extra[0].path} keeps coming back. Stop whatever makes it.")

    def _is_kept(self, found: Found) -> bool:
        meta = found.obj["metadata"]
        if meta.get("namespace", "").startswith("kube-") and found.plural in ("leases", "serviceaccounts"):
            return True
        # The controller manager would make these again, and may not have got to them when the baseline was taken.
        is_default = found.plural == "serviceaccounts" and meta["name"] == "default"
        return found.path in self._kept or (
            is_default and path("v1", "namespaces", name=meta["namespace"]) in self._kept
        )

    async def _delete(self, found: Found) -> None:
        async with self._slots:
            # Without its finalizers a CRD would leave its objects in etcd, to come back with it.
            patient = found.plural == "customresourcedefinitions"
            await persist(lambda: self._client.delete(found.path, grace=0))
            if patient:
                await asyncio.sleep(0.1)
            elif found.obj["metadata"].get("finalizers"):
                await persist(lambda: self._client.patch(found.path, {"metadata": {"finalizers": None}}))

    async def _finalize(self, found: Found) -> None:
        """The namespace controller would wait five seconds before it looked."""
        if namespace := await self._client.find(found.path):
            await persist(lambda: self._client.replace(f"{found.path}/finalize", {**namespace, "spec": {}}))

    async def _undo_changes(self, present: dict[str, Manifest]) -> None:
        for where, (_, plural, obj) in self._kept.items():
            if plural not in RESTORED or obj["metadata"].get("namespace") == "kube-system":
                continue
            kept = {key: obj["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
            if where not in present:
                await self._client.create({**obj, "metadata": kept})
            elif present[where]["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]:
                await self._client.replace(where, {**obj, "metadata": kept})


async def _custom_kinds(client: Client) -> list[tuple[str, str]]:
    definitions = await client.items(DEFINITIONS)
    return [
        (f"{spec['group']}/{version['name']}", spec["names"]["plural"])
        for spec in (definition["spec"] for definition in definitions)
        for version in spec["versions"]
        if version["storage"]
    ]


async def _survey(client: Client, kinds: list[tuple[str, str]]) -> list[Found]:
    async def of(version: str, plural: str) -> list[Found]:
        page = await persist(lambda: client.get(path(version, plural)), moot=(404, 405)) or {}
        head = {"apiVersion": version, "kind": page.get("kind", "").removesuffix("List")}
        # On 1.30, an empty list of some kinds has no `items` at all.
        return [Found(version, plural, head | obj) for obj in page.get("items") or ()]

    lists = await asyncio.gather(*(of(*kind) for kind in [*await _custom_kinds(client), *kinds]))
    return [found for part in lists for found in part]
