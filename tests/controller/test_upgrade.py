"""What the release with a webhook on `pods/status` leaves in a cluster. Its objects are spelled out as it made them."""

from moorage.kube.paths import path_of
from moorage.model import names
from moorage.sandbox.controllers import WEBHOOKS
from tests.controller.support import holds, namespaced, refused, succeed, until_held
from tests.sandbox.manifests import FOREVER, node, pipeline_run, pod, storage_class, task


def take_back_webhook(gate):
    [rule], client = gate["rules"], gate["clientConfig"]
    ends = "oldObject != null && !(has(oldObject.status.phase) && oldObject.status.phase in ['Succeeded', 'Failed'])"
    return gate | {
        "name": "take-back.moorage.dev",
        "clientConfig": client | {"url": client["url"].replace("/gate", "/take-back")},
        "rules": [
            rule | {"operations": ["UPDATE"], "resources": ["pods/status"]},
            rule | {"operations": ["DELETE"], "resources": ["pods"]},
        ],
        "matchConditions": [{"name": "pod-ends", "expression": ends}],
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 1,
    }


def old_hold(name, size, notes):
    """It has no limit on CPU and no resize policy."""
    container = {
        "name": "pause",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": {"cpu": "0", "memory": size}, "limits": {"memory": size}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "schedulingGates": [{"name": "moorage.dev/hold"}],
        "terminationGracePeriodSeconds": 0,
    }
    hold = namespaced("Pod", name, spec, names.NAMESPACE)
    hold["metadata"]["labels"] = {"moorage.dev/role": "hold", "app.kubernetes.io/managed-by": "moorage"}
    hold["metadata"]["annotations"] = {"moorage.dev/node": "a", "moorage.dev/serves": "default/run", **notes}
    return hold


async def test_earlier_releases_webhooks_are_replaced_and_its_holds_taken_over(sandbox, controller):
    tasks = [
        task("clone", "8Gi", "src", seconds=FOREVER),
        task("build", "20Gi", "src", "clone"),
        task("test", "6Gi", "src", "build", FOREVER),
    ]
    await sandbox.apply(storage_class(), node("a", "32Gi"), pipeline_run("run", *tasks))
    clone = await sandbox.running("clone")
    await until_held(sandbox, "12Gi")
    await controller.process.stop()
    gate, parts = (await sandbox.client.get(WEBHOOKS))["webhooks"]
    await sandbox.client.patch(WEBHOOKS, {"webhooks": [gate, take_back_webhook(gate)]})
    for hold in holds(sandbox):
        await sandbox.client.delete(path_of(hold.manifest), grace=0)
    ending = old_hold(f"hold-{clone.uid}", "8Gi", {"moorage.dev/ending-pod": clone.uid})
    for hold in await sandbox.apply(old_hold("hold-old", "12Gi", {}), ending):
        await sandbox.client.patch(path_of(hold) + "/status", {"status": {"nominatedNodeName": "a"}})
    await sandbox.apply(pod("rival", "20Gi"))
    rival = await refused(sandbox, name="rival")
    old = holds(sandbox)

    await controller.restart()

    async def replaced():
        return (await sandbox.client.get(WEBHOOKS))["webhooks"] == [gate, parts]

    await sandbox.until(replaced)
    await sandbox.until(lambda: "honours holds" in controller.process.log())
    assert holds(sandbox) == old and len(old) == 2
    sandbox.finish(clone)
    last = await sandbox.running("test")
    await sandbox.until(lambda: rival.bound)
    sandbox.finish(last)
    await succeed(sandbox, "run")

    assert sandbox.pods(task="build")[0].finished < rival.bound
    assert all(each.gated for each in sandbox.pods(role="task")) and len(sandbox.pods(role="anchor")) == 1
