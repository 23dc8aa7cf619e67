"""Runs the real Tekton from a folder with its `config/`, and its `controller`, `webhook` and `resolvers` in `bin/`."""

import asyncio
import os
from pathlib import Path
from typing import Self

import yaml

from moorage.kube.client import ApiError
from moorage.kube.paths import path
from moorage.model.errors import InputError, Manifest
from moorage.sandbox.loading import TEKTON_NAMESPACE
from moorage.sandbox.plane import ControlPlane
from moorage.sandbox.processes import Process, free_port

SERVICE = "tekton-pipelines-webhook"
# Its Deployments are replaced by processes, which run as the administrator and so need no roles.
NEEDED = (
    "Namespace", "CustomResourceDefinition", "ConfigMap", "Secret", "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
)  # fmt: skip
SETTINGS = {
    "feature-flags": {"coschedule": "disabled"},
    "config-observability": {"metrics-protocol": "none"},
    "config-logging": {"loglevel.controller": "warn", "loglevel.webhook": "warn"},
}
IMAGES = (
    "entrypoint-image",
    "nop-image",
    "sidecarlogresults-image",
    "workingdirinit-image",
    "shell-image",
    "shell-image-win",
)


class RealTekton:
    """Tekton listens on every address, so this belongs in a network namespace: see `isolation`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._processes: list[Process] = []
        for program in ("controller", "webhook"):
            if not os.access(folder / "bin" / program, os.X_OK):
                raise InputError(
                    f"--tekton {folder}: it has no executable bin/{program}. Build it from Tekton's source."
                )
        self._manifests = _read(folder)

    def on(self, plane: ControlPlane) -> Self:
        self._plane = plane
        return self

    async def install(self) -> None:
        client, port = self._plane.client, free_port()
        meta = {"name": SERVICE, "namespace": TEKTON_NAMESPACE}
        # Tekton insists on a Service in its webhook configurations. One of this type needs no cluster network.
        service = {"apiVersion": "v1", "kind": "Service", "metadata": meta}
        service_spec = {"spec": {"type": "ExternalName", "externalName": "localhost"}}
        for obj in [*self._manifests, {**service, **service_spec}]:
            try:
                await client.create(_adapted(obj, port))
            except ApiError as error:
                raise InputError(
                    f"--tekton {self._folder}: the API server refuses a part of config/: {error.message}. "
                    "Use the config/ of a Tekton release that suits this Kubernetes."
                ) from error
        env = {
            "WEBHOOK_PORT": str(port),
            "WEBHOOK_SERVICE_NAME": SERVICE,
            "WEBHOOK_SECRET_NAME": "webhook-certs",
            "WEBHOOK_ADMISSION_CONTROLLER_NAME": "webhook.pipeline.tekton.dev",
        }
        await self._plane.wait_for("Tekton's webhook", self._admits, self._spawn("webhook", [], env))

    async def run(self) -> None:
        images = [f"-{image}=sandbox.moorage.dev/{image}" for image in IMAGES]
        flags = [*images, "-disable-ha", "-kube-api-qps=200", "-kube-api-burst=400"]
        started = [self._spawn("controller", flags, {})]
        if os.access(self._folder / "bin/resolvers", os.X_OK):
            # It refuses to start without the hubs' addresses. Nothing can be reached from here anyway.
            hubs = dict.fromkeys(("ARTIFACT_HUB_API", "TEKTON_HUB_API"), f"http://127.0.0.1:{free_port()}")
            env = {"SYSTEM_NAMESPACE": f"{TEKTON_NAMESPACE}-resolvers", "CONFIG_FEATURE_FLAGS_NAME": "feature-flags"}
            started.append(self._spawn("resolvers", [], env | hubs))
        try:
            while True:
                await asyncio.sleep(0.5)
                for process in self._processes:
                    process.check()
        finally:
            for process in started:
                process.kill()

    def _spawn(self, program: str, flags: list[str], env: dict[str, str]) -> Process:
        common = {
            "KUBECONFIG": str(self._plane.kubeconfig),
            "SYSTEM_NAMESPACE": TEKTON_NAMESPACE,
            "METRICS_DOMAIN": "tekton.dev/pipeline",
            "KUBERNETES_MIN_VERSION": "v1.28.0",
            "CONFIG_LEADERELECTION_NAME": f"config-leader-election-{program}",
            "PROBES_PORT": str(free_port()),
        }
        argv = [str(self._folder / "bin" / program), *flags]
        # The files decide what Tekton fetches, for which it would run the user's git and credential helpers.
        self._processes.append(self._plane.shop.spawn(f"tekton-{program}", argv, common | env, bare=True))
        return self._processes[-1]

    async def _admits(self) -> bool:
        """Whether it has filled in its rules and its certificate, and the API server calls it."""
        client = self._plane.client
        for kind in ("mutating", "validating"):
            configurations = await client.items(path("admissionregistration.k8s.io/v1", f"{kind}webhookconfigurations"))
            if not all(hook.get("rules") for each in configurations for hook in each["webhooks"]):
                return False
        spec = {"taskSpec": {"steps": [{"image": "busybox"}]}}
        run = {"apiVersion": "tekton.dev/v1beta1", "kind": "TaskRun", "metadata": {"name": "probe"}, "spec": spec}
        return bool((await client.create(run, dry_run=True))["spec"].get("timeout"))


def _read(folder: Path) -> list[Manifest]:
    found: list[Manifest] = []
    for file in sorted((folder / "config").rglob("*.yaml")):
        try:
            documents = list(yaml.load_all(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        except (OSError, yaml.YAMLError) as error:
            raise InputError(f"{file}: cannot be read as YAML. Copy it again from Tekton's source.") from error
        found += (obj for obj in documents if isinstance(obj, dict) and obj.get("kind") in NEEDED)
    if not any(obj["kind"] == "CustomResourceDefinition" for obj in found):
        raise InputError(f"--tekton {folder}: it has no config/ with Tekton's CRDs. Copy that from Tekton's source.")
    return sorted(found, key=lambda obj: NEEDED.index(obj["kind"]))


def _adapted(obj: Manifest, port: int) -> Manifest:
    conversion = obj.get("spec", {}).get("conversion", {}).get("webhook")
    for caller in [*obj.get("webhooks", ()), *filter(None, [conversion])]:
        caller["clientConfig"]["service"]["port"] = port
    if obj["kind"] == "ConfigMap" and obj["metadata"]["name"] in SETTINGS:
        obj["data"] = (obj.get("data") or {}) | SETTINGS[obj["metadata"]["name"]]
    return obj
