"""What else runs in a cluster, or happens to it. Nothing places the runs here but the scheduler."""

import pytest

from moorage.kube.paths import path
from moorage.model import names as model
from moorage.model.errors import ObjectError
from moorage.sandbox import names
from tests.sandbox.manifests import ANYWHERE, FOREVER, claim, namespace, node, pipeline_run, pod, storage_class, task
from tests.sandbox.trials import event, own_kind, play

PROXY = {"name": "proxy", "image": "busybox", "resources": {"requests": {"cpu": "250m"}}}


def unassisted(sandbox, folder, *objects):
    return play(sandbox, folder, *objects, assistant="disabled")


async def test_injector_adds_its_containers_only_where_it_is_asked_to(sandbox, tmp_path):
    injector = own_kind("Injector", containers=[PROXY], namespaceLabels={"mesh": "on"}, unlessAnnotated={"skip": "me"})
    runs = [
        pipeline_run("meshed", task("a"), namespace="in"),
        pipeline_run("excused", task("a"), namespace="in", annotations={"skip": "me"}),
        pipeline_run("outside", task("a")),
    ]

    timeline = await unassisted(sandbox, tmp_path, node("n1"), namespace("in", {"mesh": "on"}), injector, *runs)

    assert timeline.ok
    assert {span.run: span.requests for span in timeline.pods} == {
        "meshed": {"cpu": "250m"},
        "excused": {},
        "outside": {},
    }


async def test_injector_with_a_bad_container_is_bad_input(sandbox, tmp_path):
    injector = own_kind("Injector", containers=[PROXY | {"name": "Not a name"}])

    with pytest.raises(ObjectError, match="Not a name") as raised:
        await unassisted(sandbox, tmp_path, node("n1"), injector, pipeline_run("r", task("a")))

    assert (raised.value.obj["kind"], raised.value.path) == ("Injector", ("spec", "containers", 0, "name"))


async def test_scheduler_that_a_run_names_is_started(sandbox, tmp_path):
    run = pipeline_run("r", task("a"), taskRunTemplate={"podTemplate": {"schedulerName": "batch"}})

    timeline = await unassisted(sandbox, tmp_path, node("n1"), run)

    assert timeline.ok and "stands in for the scheduler batch" in " ".join(timeline.notes)
    assert await sandbox.until(lambda: sandbox.events(reason="Scheduled", source="batch"))


async def test_attach_limit_and_a_namespaces_selector_keep_pods_off_a_node(sandbox, tmp_path):
    driver = {"name": "disks.example", "nodeID": "full", "allocatable": {"count": 1}}
    limit = {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "full"}}
    pooled = namespace("pooled")
    pooled["metadata"]["annotations"] = {"scheduler.alpha.kubernetes.io/node-selector": "pool=ci"}
    objects = [
        node("full", "64Gi", "64"),
        node("small", "4Gi", "2", labels={"pool": "ci"}),
        limit | {"spec": {"drivers": [driver]}},
        storage_class(provisioner="disks.example"),
        claim("data"),
        pod("database", claims="data", nodeSelector={"kubernetes.io/hostname": "full"}),
        pooled,
        pipeline_run("free", task("a", "1Gi")),
        pipeline_run("mounts", task("a", "1Gi", "src")),
        pipeline_run("pooled", task("a", "1Gi"), namespace="pooled"),
    ]

    timeline = await unassisted(sandbox, tmp_path, *objects)

    assert {run.name: run.nodes for run in timeline.runs} == {
        "free": ["full"],
        "mounts": ["small"],
        "pooled": ["small"],
    }


async def test_shutdown_fails_the_nodes_pods_and_frees_their_volumes(sandbox, tmp_path):
    run = pipeline_run("r", task("build", workspace="src", seconds=2, retries=1))
    objects = node("n1"), node("n2"), storage_class(provisioner=ANYWHERE), run, event("shutDown", task="build")

    timeline = await unassisted(sandbox, tmp_path, *objects)

    lost, retry = sandbox.pods(task="build")
    assert timeline.ok and lost.node != retry.node
    assert (lost.phase, lost.manifest["status"]["reason"]) == ("Failed", "Terminated")
    assert [e.message for e in timeline.events if e.node == lost.node] == ["not ready", f"pod {lost.name} shut down"]


async def test_custom_task_sets_off_a_run_and_is_approved_once_that_has_succeeded(sandbox, tmp_path):
    gate = {"name": "gate", "taskRef": {"apiVersion": "example.dev/v1", "kind": "Approval"}}
    release = pipeline_run("release", gate, task("ship", after="gate"))
    checks = pipeline_run("checks", task("scan", seconds=0.5), annotations={names.AFTER_TASK: "release/gate"})
    approval = event("approve", task="gate", afterRun="checks")

    timeline = await unassisted(sandbox, tmp_path, node("n1"), release, checks, approval)

    assert timeline.ok
    assert sandbox.runs(name="checks")[0].ended < sandbox.pods(task="ship")[0].created


async def test_plain_pods_length_counts_from_the_creation_of_the_runs(sandbox, tmp_path):
    objects = node("n1"), pod("batch", "12Gi", seconds=0.5), pipeline_run("r", task("a", "12Gi"))

    timeline = await play(sandbox, tmp_path, *objects)

    [batch] = (span for span in timeline.pods if span.name == "batch")
    assert timeline.ok and batch.started < 0 and batch.ended >= 0.5


async def test_timeouts_are_defaulted_and_run_while_a_pod_is_gated(sandbox, controller):
    run = pipeline_run("r", task("huge", "1Ti", "src", timeout="3s"), task("other", seconds=FOREVER))
    await sandbox.apply(node("n1"), storage_class(), run)

    [huge] = await sandbox.until(lambda: [each for each in sandbox.pods(task="huge") if each.deleted])
    await sandbox.until(lambda: "Failed: 1" in sandbox.runs(name="r")[0].message)

    task_runs = await sandbox.client.items(path("tekton.dev/v1", "taskruns"))
    found = {t["metadata"]["labels"][model.PIPELINE_TASK]: t for t in task_runs}
    assert {name: t["spec"]["timeout"] for name, t in found.items()} == {"huge": "3s", "other": "1h0m0s"}
    assert found["huge"]["status"]["conditions"][0]["reason"] == "TaskRunTimeout"
    assert huge.gated and not huge.bound and huge.manifest["spec"]["activeDeadlineSeconds"] == 4
    stored = sandbox.runs(name="r")[0].manifest
    assert stored["spec"]["timeouts"] == {"pipeline": "1h0m0s"} and stored["status"]["startTime"]
