"""Leaving with runs in flight."""

import pytest

from moorage.kube.paths import path
from moorage.model.tasks import Mode
from moorage.sandbox.controllers import LEASE, WEBHOOKS
from tests.controller.install.tools import execute, shell_for
from tests.controller.install.workloads import DEPLOYMENT, Workloads
from tests.controller.support import holds, nothing_left, waiting
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, storage_class, task

pytestmark = pytest.mark.usefixtures("uninstalled")

RELEASE = ("moorage", "-n", "moorage-system")
KINDS = "deployments,jobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,priorityclasses"


def own_roles(sandbox):
    return {pod.role for pod in sandbox.pods(live=True)} - {"task", "assistant", "other"}


async def installed_with_runs_in_flight(sandbox, env, *values, roles=("anchor", "hold", "scout")):
    """One run has its node, a hold, and an anchor unless its assistant is one. The other is gated, with a scout."""
    workloads = Workloads(sandbox)
    restricted = namespace("moorage-system", {"pod-security.kubernetes.io/enforce": "restricted"})
    await sandbox.apply(restricted, node("only"), storage_class())
    await workloads.during(
        execute("helm", "install", *RELEASE, "charts/moorage", "--set=controller.overcommit=1", *values, env=env)
    )
    clone, link = task("clone", "10Gi", "src", seconds=FOREVER), task("link", "15Gi", "src", after="clone")
    await sandbox.apply(pipeline_run("placed", clone, link))
    await sandbox.running("clone")
    await sandbox.apply(pipeline_run("queued", task("build", "12Gi", "src")))
    await waiting(sandbox, "queued", "NoRoom")
    await sandbox.until(lambda: own_roles(sandbox) == set(roles))
    return workloads


async def test_helm_uninstall_alone_frees_the_runs_and_leaves_no_gate_hold_or_anchor(sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    workloads = await installed_with_runs_in_flight(sandbox, env)

    await workloads.during(execute("helm", "uninstall", *RELEASE, env=env))

    assert "Lifted 1 gate" in workloads.job_log
    await nothing_left(sandbox)
    assert await sandbox.client.find(WEBHOOKS) is None
    assert "moorage" not in await execute("kubectl", "get", KINDS, "-A", "-o=name", env=env)
    sandbox.finish(await sandbox.running("clone"))
    assert all(run.succeeded for run in await sandbox.ended("placed", "queued"))


async def test_the_hook_keeps_runs_with_their_assistants_though_it_may_not_read_the_webhook(sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    await sandbox.switch_assistant(Mode.WORKSPACES)
    workloads = await installed_with_runs_in_flight(
        sandbox, env, "--set=controller.takeOver=true", roles=("hold", "scout")
    )

    await workloads.during(execute("helm", "uninstall", *RELEASE, env=env))

    await nothing_left(sandbox)
    sandbox.finish(await sandbox.running("clone"))
    assert all(run.succeeded for run in await sandbox.ended("placed", "queued"))
    assert sandbox.pods(task="build")[-1].manifest["spec"]["affinity"]["podAffinity"]


async def test_holds_and_scouts_outlast_a_restart_and_the_lease_but_not_the_deployment(sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    workloads = await installed_with_runs_in_flight(sandbox, env)
    owner = (await sandbox.client.get(DEPLOYMENT))["metadata"]["uid"]
    kept = [*holds(sandbox), *sandbox.pods(role="scout", live=True)]

    assert await workloads.controller.process.stop() == 0
    await sandbox.client.delete(LEASE)
    stored = [await sandbox.client.get(path("v1", "pods", "moorage-system", pod.name)) for pod in kept]
    assert {ref["uid"] for pod in stored for ref in pod["metadata"]["ownerReferences"]} == {owner}

    await execute("helm", "uninstall", *RELEASE, "--no-hooks", env=env)

    await sandbox.until(lambda: own_roles(sandbox) == {"anchor"})
