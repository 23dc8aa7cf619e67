from unittest.mock import AsyncMock

import pytest

from moorage.controller.install.installation import Installation, manifests
from moorage.kube.paths import path
from moorage.model import names
from moorage.sandbox.controllers import WEBHOOKS
from moorage.sandbox.processes import free_port
from tests.cli.inspection.commands import data, run, tenant, text
from tests.controller.install.tools import execute, shell_for, start_deployment
from tests.sandbox.manifests import namespace, node, pod

FLAGS = path("v1", "configmaps", "tekton-pipelines", "feature-flags")
WATCHDOG = path("apps/v1", "deployments", "moorage-system", "moorage-watchdog")
OLD_KEY = "disable-affinity-assistant"
READY = {"status": {"replicas": 2, "readyReplicas": 2}}


async def doctor(sandbox, probe=False, **options):
    return {check["name"]: check for check in (await data(sandbox, "doctor", probe, **options))["checks"]}


async def test_before_installing_it_probes_holds_and_leaves_nothing(sandbox, uninstalled):
    await sandbox.apply(node("only"))
    await sandbox.client.patch(FLAGS, {"data": {"coschedule": "pipelineruns"}})
    namespaces = await sandbox.client.items(path("v1", "namespaces"))

    checks = await doctor(sandbox, probe=True)

    assert {name: check["result"] for name, check in checks.items()} == {
        **dict.fromkeys(("Kubernetes", "Tekton", "Nodes", "coschedule", "RBAC", "Holds", "Sizes"), "ok"),
        "Controller": "todo",
        **dict.fromkeys(("Flags", "Watchdog", "Preemption", "Namespace", "Webhook"), "skipped"),
    }
    assert await sandbox.client.items(path("v1", "pods")) == []
    assert await sandbox.client.items(path("v1", "namespaces")) == namespaces
    assert "1 step to take" in await text(sandbox, "doctor", False)


@pytest.mark.parametrize(
    ("version", "flags", "is_on"),
    [
        ("v0.68.0", {"coschedule": "workspaces", OLD_KEY: "true"}, False),
        ("v0.70.0", {"coschedule": None, OLD_KEY: "True"}, False),
        ("v0.68.0", {"coschedule": "workspaces", OLD_KEY: "false"}, True),
        ("v0.68.0", {"coschedule": "pipelineruns", OLD_KEY: "true"}, True),
        ("v1.0.0", {"coschedule": "workspaces", OLD_KEY: "true"}, True),
        ("v1.0.0", {"coschedule": "disabled", OLD_KEY: "false"}, False),
        ("devel", {"coschedule": "workspaces", OLD_KEY: "true"}, False),
        ("devel", {"coschedule": "workspaces", OLD_KEY: "true", "enable-wait-exponential-backoff": "false"}, True),
    ],
)
async def test_the_older_flag_turns_the_assistant_off_only_before_tekton_1(sandbox, version, flags, is_on):
    meta = {"name": "pipelines-info", "namespace": "tekton-pipelines"}
    await sandbox.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"version": version}})
    await sandbox.client.patch(FLAGS, {"data": flags})

    message = (await doctor(sandbox))["coschedule"]["message"]

    assert ("Assistant places the pods" if is_on else "assistant is off") in message


async def test_under_the_operator_the_install_has_tektons_namespace(sandbox):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "operator.tekton.dev",
        "scope": "Cluster",
        "names": {"kind": "TektonConfig", "plural": "tektonconfigs"},
    }
    spec["versions"] = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
    meta = {"name": "tektonconfigs.operator.tekton.dev"}
    await sandbox.apply(
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": meta, "spec": spec},
        namespace("openshift-pipelines"),
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "feature-flags", "namespace": "openshift-pipelines"},
        },
    )
    await sandbox.until(lambda: sandbox.client.find(path("operator.tekton.dev/v1alpha1", "tektonconfigs")))
    config = {"apiVersion": "operator.tekton.dev/v1alpha1", "kind": "TektonConfig", "metadata": {"name": "config"}}
    await sandbox.apply(config | {"spec": {"targetNamespace": "openshift-pipelines"}})

    checks = await doctor(sandbox)

    assert "--tekton-namespace openshift-pipelines" in checks["Controller"]["command"]


async def test_after_installing_it_finds_each_thing_that_breaks(sandbox, uninstalled):
    objects = await sandbox.apply(node("only"), *manifests(Installation("r.example/m:1")))
    controller = await start_deployment(sandbox, objects[-1])
    await sandbox.client.patch(path("apps/v1", "deployments", "moorage-system", "moorage") + "/status", READY)

    async def says(name, result, words, exit_code=None):
        check = (await doctor(sandbox, exit_code=exit_code))[name]
        return check["result"] == result and words in check["message"]

    await sandbox.until(lambda: says("Webhook", "ok", "reaches it"))
    assert await says("Watchdog", "warning", "has no ready pod")
    await sandbox.client.patch(WATCHDOG + "/status", {"status": {"replicas": 1, "readyReplicas": 1}})
    assert (await text(sandbox, "doctor", True)).endswith("All is well.")

    await sandbox.client.delete(path("scheduling.k8s.io/v1", "priorityclasses", name=names.PRIORITY_CLASS))
    assert await says("Preemption", "failed", "There is no PriorityClass", exit_code=1)
    await sandbox.client.delete(path("rbac.authorization.k8s.io/v1", "clusterrolebindings", name="moorage-watchdog"))
    await sandbox.until(lambda: says("RBAC", "failed", "moorage-watchdog may not list pods"))
    await sandbox.client.delete(WATCHDOG)
    assert await says("Watchdog", "warning", "There is no Deployment")

    controller.process.pause()
    hooks = (await sandbox.client.get(WEBHOOKS))["webhooks"]
    hooks[0]["clientConfig"]["url"] = f"https://127.0.0.1:{free_port()}/gate"
    await sandbox.client.patch(WEBHOOKS, {"webhooks": hooks})
    await sandbox.until(lambda: says("Webhook", "failed", "no answer"))
    assert "port 9443" in (await doctor(sandbox, exit_code=1))["Webhook"]["remedy"]

    controller.process.resume()
    await controller.process.stop()
    await sandbox.apply(pod("left", schedulingGates=[{"name": "moorage.dev/berth"}]))
    assert await says("Controller", "failed", "1 task pod gated", exit_code=1)

    await sandbox.client.delete(
        path("rbac.authorization.k8s.io/v1", "rolebindings", "tekton-pipelines", "moorage-tekton")
    )
    await sandbox.until(lambda: says("RBAC", "failed", "list configmaps/config-defaults in tekton-pipelines"))


async def test_the_hosts_network_needs_a_namespace_that_admits_it(sandbox, uninstalled, tmp_path):
    await sandbox.apply(*manifests(Installation("r.example/m:1", host_network=True)))
    assert (await doctor(sandbox, exit_code=1))["Namespace"]["result"] == "ok"

    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await sandbox.client.patch(path("v1", "namespaces", name="moorage-system"), {"metadata": {"labels": labels}})
    check = (await doctor(sandbox, exit_code=1))["Namespace"]
    await execute("sh", "-c", check["command"], env=await shell_for(sandbox, tmp_path))

    assert (check["result"], (await doctor(sandbox, exit_code=1))["Namespace"]["result"]) == ("failed", "ok")


async def test_a_namespace_that_helm_made_gets_a_command_that_exempts_it_from_default_selectors(sandbox, tmp_path):
    await sandbox.apply(namespace("moorage-system", {"pod-security.kubernetes.io/enforce": "restricted"}))

    check = (await doctor(sandbox))["Namespace"]
    await execute("sh", "-c", check["command"], env=await shell_for(sandbox, tmp_path))

    assert (check["result"], (await doctor(sandbox))["Namespace"]["result"]) == ("warning", "ok")
    stored = await sandbox.client.get(path("v1", "namespaces", name="moorage-system"))
    assert stored["metadata"]["annotations"] == manifests(Installation(""))[0]["metadata"]["annotations"]


async def test_what_a_tenant_may_not_check_is_a_warning_and_the_rest_goes_on(sandbox):
    output = await run(await tenant(sandbox, "ci"), "doctor", True)

    assert output.startswith("ok       Kubernetes")
    assert "warning  Holds       Not checked. You may not list nodes." in output


@pytest.mark.parametrize(
    ("answers", "words"),
    [([False, True], "honours them"), ([False] * 3, "ignores them"), ([False, None, None], "no clear answer")],
)
async def test_holds_count_as_ignored_only_after_several_probes(sandbox, monkeypatch, answers, words):
    """The sandbox's scheduler honours holds, so the probe's answers are given."""
    monkeypatch.setattr("moorage.cli.inspection.doctor.holds_are_honoured", AsyncMock(side_effect=answers))
    await sandbox.apply(node("only"))

    assert words in (await doctor(sandbox, probe=True))["Holds"]["message"]
