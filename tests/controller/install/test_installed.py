import re

import pytest

from moorage.kube.client import ApiError, Client
from moorage.kube.config import Connection
from moorage.kube.paths import path
from moorage.sandbox.controllers import WEBHOOKS
from tests.controller.install.tools import execute, moorage, shell_for, start_deployment
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, storage_class, task

pytestmark = pytest.mark.usefixtures("uninstalled")

DEPLOYMENT = path("apps/v1", "deployments", "moorage-system", "moorage")
SECRET = path("v1", "secrets", "moorage-system", "moorage-webhook")


async def refusals(sandbox):
    """The API server's own count of requests that it did not authorize, which no caller can hide."""
    metrics = (await sandbox.client.send("GET", "/metrics")).decode()
    return sum(map(int, re.findall(r'^authorization_attempts_total\{result="(?!allowed).*"\} (\d+)$', metrics, re.M)))


async def test_whole_controller_works_with_its_service_account_alone(sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    text = await moorage("manifests", "--image=r.example/m:1", "--coschedule=pipelineruns", "--always-scout")
    await execute("kubectl", "apply", "--warnings-as-errors", "-f", "-", text=text, env=env)
    await sandbox.apply(node("only"), storage_class(), namespace("ci"))
    before = await refusals(sandbox)

    controller = await start_deployment(sandbox, await sandbox.client.get(DEPLOYMENT))
    clone, link = task("clone", "1Gi", "src", seconds=FOREVER), task("link", "12Gi", "src", after="clone")
    await sandbox.apply(pipeline_run("first", clone, link, namespace="ci"))
    running = await sandbox.running("clone")
    await sandbox.apply(pipeline_run("second", task("big", "16Gi", "src"), namespace="ci"))
    await sandbox.until(lambda: sandbox.runs(name="second")[0].waiting if sandbox.runs(name="second") else None)
    sandbox.finish(running)
    runs = await sandbox.ended("first", "second")
    await sandbox.until(lambda: not sandbox.view.claims and not sandbox.pods(live=True))
    await sandbox.until(lambda: "honours holds" in controller.process.log())

    assert all(run.succeeded for run in runs)
    assert {pod.role for pod in sandbox.pods()} == {"task", "scout", "anchor", "hold", "probe"}
    filled = [(await sandbox.client.get(WEBHOOKS))["webhooks"], (await sandbox.client.get(SECRET))["data"]]
    assert await controller.process.stop() == 0
    assert await refusals(sandbox) == before

    for how in ([], ["--server-side"]):
        await execute("kubectl", "apply", *how, "-f", "-", text=text, env=env)
        assert [(await sandbox.client.get(WEBHOOKS))["webhooks"], (await sandbox.client.get(SECRET))["data"]] == filled

    async with Client(Connection.load(await sandbox.plane.kubeconfig_for("moorage-system", "moorage"))) as account:
        with pytest.raises(ApiError, match="403"):
            await account.items(path("v1", "secrets", "moorage-system"))
    assert await refusals(sandbox) == before + 1


async def test_helm_upgrade_keeps_what_the_leader_wrote_and_the_pod_is_restricted(sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    await sandbox.apply(namespace("moorage-system", {"pod-security.kubernetes.io/enforce": "restricted"}))
    install = ["helm", "upgrade", "--install", "moorage", "charts/moorage", "-n", "moorage-system"]
    await execute(*install, env=env)
    deployment = await sandbox.client.get(DEPLOYMENT)
    controller = await start_deployment(sandbox, deployment)
    await controller.process.stop()
    filled = [(await sandbox.client.get(WEBHOOKS))["webhooks"], (await sandbox.client.get(SECRET))["data"]]

    await execute(*install, "--set", "controller.idleHold=1m", env=env)

    assert [(await sandbox.client.get(WEBHOOKS))["webhooks"], (await sandbox.client.get(SECRET))["data"]] == filled
    meta = {"name": "replica", "namespace": "moorage-system"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": deployment["spec"]["template"]["spec"]}
    assert (await sandbox.client.create(pod, dry_run=True))["spec"]["priority"] == 10**9
