"""A hold stops no other Tekton run, and no pod that a run has started."""

import pytest

from moorage.kube.paths import path
from moorage.model.tasks import Mode
from tests.controller.support import build, nodes_of, priority_class, refused, succeed, told, until_held, waiting
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, pod, storage_class, task

ENABLED = {"moorage.dev/enabled": "true"}
RBAC = "rbac.authorization.k8s.io"


async def beside(sandbox, mode=Mode.WORKSPACES, *flags):
    await sandbox.switch_assistant(mode)
    await sandbox.client.patch(path("v1", "namespaces", name="default"), {"metadata": {"labels": ENABLED}})
    await sandbox.start_controller("--take-over", "--namespace-selector=moorage.dev/enabled=true", *flags)
    await sandbox.apply(storage_class(), node("a", "32Gi"), namespace("others"))


def may(verb, resource, where, home="default"):
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "deployer", "namespace": where}}
    role = head | {"kind": "Role", "rules": [{"apiGroups": ["", "apps"], "resources": [resource], "verbs": [verb]}]}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": home}]
    return role, head | {"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": "deployer"}, "subjects": subjects}


@pytest.mark.parametrize("workspace", ["src", ()], ids=["behind-its-assistant", "with-no-claim"])
@pytest.mark.quick
async def test_run_of_another_namespace_gets_held_room_at_once(sandbox, workspace):
    """The hold has all the node, a higher priority, and no leave to lend."""
    await beside(sandbox, Mode.WORKSPACES, "--overcommit=1")
    urgent = {"podTemplate": {"priorityClassName": "urgent"}}
    await sandbox.apply(priority_class("urgent", 1000), build(size="32Gi", taskRunTemplate=urgent))
    clone = await sandbox.running("clone")
    await until_held(sandbox, "32Gi")

    await sandbox.apply(pipeline_run("theirs", task("compile", "20Gi", workspace), namespace="others"))

    assert (await sandbox.ended("theirs"))[0].succeeded
    await sandbox.until(lambda: not sandbox.pods(namespace="others", live=True))
    sandbox.finish(clone)
    await succeed(sandbox, "run")


async def test_older_task_of_another_namespace_gets_the_room_that_a_task_leaves(sandbox):
    await beside(sandbox)
    tasks = task("first", "20Gi", "src", seconds=FOREVER), task("second", "20Gi", "src", after="first")
    await sandbox.apply(pipeline_run("run", *tasks))
    first = await sandbox.running("first")
    await sandbox.apply(pipeline_run("theirs", task("compile", "20Gi", "src"), namespace="others"))
    await refused(sandbox, task="compile")
    await sandbox.until(lambda: sandbox.pods(namespace="others", running=True))

    sandbox.finish(first)

    await succeed(sandbox, "run", "theirs")
    assert sandbox.pods(task="compile")[0].started < sandbox.pods(task="second")[0].started


async def test_isolated_run_stays_off_the_node_of_a_run_that_the_assistant_isolates(sandbox):
    await beside(sandbox, Mode.ISOLATE)
    await sandbox.apply(pipeline_run("theirs", task("compile", seconds=FOREVER), mode="disabled"))
    compile = await sandbox.running("compile")

    await sandbox.apply(build(first=0.1))
    await waiting(sandbox, "run", "Isolated")
    sandbox.finish(compile)

    await succeed(sandbox, "run", "theirs")


@pytest.mark.parametrize(
    ("verb", "resource", "where"), [("create", "pods", "default"), ("patch", "deployments", "others")]
)
async def test_pod_that_an_earlier_task_may_have_started_gets_the_room_and_a_rival_does_not(
    sandbox, verb, resource, where
):
    await beside(sandbox)
    tasks = [task("deploy", workspace="src"), task("e2e", workspace="src", after="deploy", seconds=FOREVER)]
    await sandbox.apply(*may(verb, resource, where), namespace("apps"))
    await sandbox.apply(pipeline_run("run", *tasks, task("link", "20Gi", "src", after="e2e")))
    e2e = await sandbox.running("e2e")
    await until_held(sandbox, "20Gi")
    await sandbox.apply(pod("rival", "16Gi", namespace="apps"))
    rival = await refused(sandbox, name="rival")

    await sandbox.apply(pod("helper", "16Gi", seconds=0.1, namespace=where))

    await sandbox.until(lambda: [each for each in sandbox.pods(name="helper") if each.started])
    assert "default/run" in (await told(sandbox, "RoomIsHeld")).message and not rival.bound
    sandbox.finish(e2e)
    await succeed(sandbox, "run")


async def test_pod_that_another_namespaces_run_may_have_started_gets_the_room(sandbox):
    await beside(sandbox)
    await sandbox.apply(*may("create", "pods", "others", home="others"), build())
    await until_held(sandbox, "20Gi")
    await sandbox.apply(pipeline_run("theirs", task("image", seconds=FOREVER), namespace="others"))
    await sandbox.running("image")

    await sandbox.apply(pod("builder", "16Gi", namespace="others"))

    await sandbox.until(lambda: sandbox.pods(name="builder", running=True))
    assert "build" not in nodes_of(sandbox)
