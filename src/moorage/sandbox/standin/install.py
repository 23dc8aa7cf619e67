"""What Tekton's release puts in a cluster, as far as the stand-in needs it."""

import asyncio

from moorage.kube.client import Client
from moorage.kube.paths import path, plural_of
from moorage.model.errors import Manifest
from moorage.sandbox.chores import persist

NAMESPACE = "tekton-pipelines"
VERSIONS = {
    "PipelineRun": "tekton.dev/v1",
    "TaskRun": "tekton.dev/v1",
    "Task": "tekton.dev/v1",
    "Pipeline": "tekton.dev/v1",
    "StepAction": "tekton.dev/v1beta1",
    "CustomRun": "tekton.dev/v1beta1",
    "ResolutionRequest": "resolution.tekton.dev/v1beta1",
}
SERVED_SECONDS = 30


async def install(client: Client) -> None:
    """What is already there is left as it is."""

    async def create(obj: Manifest) -> None:
        await persist(lambda: client.create(obj), moot=(409,))

    async def define(kind: str, version: str) -> None:
        await create(_definition(kind, version))
        while await persist(lambda: client.get(path(version, plural_of(kind)), {"limit": "1"})) is None:
            await asyncio.sleep(0.05)

    async with asyncio.timeout(SERVED_SECONDS):
        await create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        await asyncio.gather(
            create(_settings("config-defaults", {})),
            create(_settings("feature-flags", {"coschedule": "disabled"})),
            *(define(kind, version) for kind, version in VERSIONS.items()),
        )


def _settings(name: str, data: dict[str, str]) -> Manifest:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": data}


def _definition(kind: str, api_version: str) -> Manifest:
    group, version = api_version.split("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural_of(kind)}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural_of(kind), "singular": kind.lower()},
            "versions": [served],
        },
    }
