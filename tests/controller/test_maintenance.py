"""Nodes that are cordoned, tainted, drained, silent or gone, and nodes that an autoscaler brings."""

import pytest

from moorage.model import names
from moorage.model.constraints import Taint
from moorage.model.selectors import ZONE
from moorage.sandbox.autoscaler import Autoscaler, AutoscalerSpec, Pool
from tests.controller.support import build, memory, nodes_of, overlap, succeed, told, waiting
from tests.sandbox.manifests import ANYWHERE, FOREVER, LOCAL, node, pipeline_run, storage_class, task


@pytest.mark.parametrize("trouble", ["cordon", "taint"])
async def test_running_task_finishes_and_the_rest_moves_within_the_zone(sandbox, packing, trouble):
    await sandbox.apply(
        storage_class(), node("first", "24Gi"), node("far", "25Gi", zone="b"), node("near", "32Gi"), build()
    )
    clone = await sandbox.running("clone")
    await (sandbox.nodes.cordon("first") if trouble == "cordon" else sandbox.nodes.taint("first", Taint("repair")))
    await sandbox.until(lambda: not sandbox.pods(role="hold", live=True))
    sandbox.finish(clone)
    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"clone": "first", "build": "near"}
    assert "Node first " in (await told(sandbox, "Moved")).message


@pytest.mark.parametrize("trouble", ["drain", "lose", "silence"])
async def test_retried_task_moves_when_its_node_takes_it_along(sandbox, packing, trouble):
    work = task("work", "4Gi", "src", seconds=FOREVER, retries=1)
    await sandbox.apply(storage_class(), node("first", "8Gi"), node("second"), pipeline_run("run", work))
    doomed = await sandbox.running("work")
    assert doomed.node == "first"
    if trouble == "silence":
        await sandbox.nodes.set_ready("first", False)
        await sandbox.until(lambda: "deletionTimestamp" in doomed.manifest["metadata"])
    await (sandbox.nodes.drain("first") if trouble == "drain" else sandbox.nodes.lose("first"))

    sandbox.finish(await sandbox.running("work", node="second"))
    await succeed(sandbox, "run")


async def test_local_volume_waits_for_its_node_and_says_so(sandbox, packing):
    await sandbox.apply(storage_class(provisioner=LOCAL), node("first", "24Gi"), node("second", "32Gi"), build())
    clone = await sandbox.running("clone")
    await sandbox.nodes.cordon("first")
    await sandbox.until(lambda: not sandbox.pods(role="hold", live=True))
    sandbox.finish(clone)

    assert "node first is cordoned" in await waiting(sandbox, "run", "VolumeCannotMove")
    await sandbox.nodes.uncordon("first")
    await succeed(sandbox, "run")


async def test_pod_that_a_cordon_strands_is_made_again(sandbox, packing):
    await sandbox.apply(storage_class(), node("first", "24Gi"), node("second", "32Gi"), build())
    clone = await sandbox.running("clone")
    scheduler = sandbox.plane.scheduler
    scheduler.pause()
    try:
        sandbox.finish(clone)
        [stranded] = await sandbox.until(lambda: [pod for pod in sandbox.pods(task="build") if pod.ungated])
        await sandbox.nodes.cordon("first")
        await sandbox.until(lambda: stranded.deleted)
    finally:
        scheduler.resume()
    await succeed(sandbox, "run")

    assert nodes_of(sandbox)["build"] == "second"


async def test_evicted_anchor_is_made_again_with_the_runs_account(sandbox, controller):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "builder"}}
    await sandbox.apply(
        storage_class(), node("a", "32Gi"), account, build(taskRunTemplate={"serviceAccountName": "builder"})
    )
    clone = await sandbox.running("clone")
    [first] = sandbox.pods(role="anchor")
    await sandbox.client.delete(f"/api/v1/namespaces/default/pods/{first.name}")

    [second] = await sandbox.until(lambda: [a for a in sandbox.pods(role="anchor", running=True) if a is not first])
    assert second.manifest["spec"]["serviceAccountName"] == "builder"
    sandbox.finish(clone)
    await succeed(sandbox, "run")


async def test_claim_that_must_change_architecture_starts_in_a_zone_that_has_both(sandbox, controller):
    arch = "kubernetes.io/arch"
    specs = [{"pipelineTaskName": t, "podTemplate": {"nodeSelector": {arch: t}}} for t in ("amd64", "arm64")]
    run = pipeline_run("run", task("amd64", "1Gi", "src"), task("arm64", "1Gi", "src"), taskRunSpecs=specs)
    arm = node("arm", zone="b", labels={arch: "arm64"})
    await sandbox.apply(storage_class(), node("alone", "2Gi"), node("amd", zone="b"), arm, run)
    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"amd64": "amd", "arm64": "arm"}


async def autoscale(sandbox, flavour, *pools):
    await Autoscaler(sandbox, AutoscalerSpec(pools, flavour=flavour, boot_time=0.5)).start()


@pytest.mark.parametrize("flavour", ["cluster-autoscaler", "karpenter"])
async def test_autoscaler_sees_the_whole_peak_though_todays_nodes_are_small(sandbox, flavour):
    await sandbox.apply(storage_class(), node("small"))
    await autoscale(sandbox, flavour, Pool("large", {"cpu": 16, "memory": "64Gi"}, labels={ZONE: "a"}))
    await sandbox.start_controller()
    await sandbox.apply(pipeline_run("run", *(task(name, "12Gi", "src", seconds=1) for name in "xy")))
    await succeed(sandbox, "run")

    [scout] = sandbox.pods(role="scout")
    assert scout.requests == memory("24Gi")
    assert "podAffinity" not in scout.manifest["spec"]["affinity"]
    assert overlap(*sandbox.pods(role="task"))


@pytest.mark.parametrize("flavour", ["cluster-autoscaler", "karpenter"])
async def test_peak_that_the_autoscaler_declines_is_asked_for_in_turns_from_zero(sandbox, flavour):
    await sandbox.apply(storage_class(provisioner=ANYWHERE))
    await autoscale(sandbox, flavour, Pool("small", {"cpu": 4, "memory": "16Gi"}))
    await sandbox.start_controller()
    await sandbox.apply(pipeline_run("run", *(task(name, "12Gi", "src") for name in "xy")))
    await succeed(sandbox, "run")

    assert [scout.requests for scout in sandbox.pods(role="scout")] == [memory("24Gi"), memory("12Gi")]


@pytest.mark.parametrize("flavour", ["cluster-autoscaler", "karpenter"])
async def test_autoscaler_that_does_not_count_holds_adds_a_node_for_a_run_that_they_keep_out(sandbox, flavour):
    await sandbox.apply(storage_class(), node("only", "32Gi"))
    await autoscale(sandbox, flavour, Pool("new", {"cpu": 4, "memory": "32Gi"}, labels={ZONE: "a"}))
    await sandbox.start_controller()
    await sandbox.apply(build("first"))
    await sandbox.running("clone", run="first")
    await sandbox.apply(build("second"))

    assert (await sandbox.running("clone", run="second")).node == "new-1"


async def test_runs_whose_scouts_land_on_one_new_node_all_stay_there(sandbox):
    await sandbox.apply(storage_class())
    await sandbox.start_controller("--autoscaler=present")
    runs = [f"run-{index}" for index in range(4)]
    await sandbox.apply(*(build(name, "4Gi", first=0.1) for name in runs))
    await sandbox.until(lambda: len(sandbox.pods(role="scout")) == len(runs))
    await sandbox.apply(node("new", "32Gi"))
    await succeed(sandbox, *runs)

    assert len(sandbox.pods(role="scout")) == len(runs)


async def test_karpenter_adds_a_node_where_the_scout_fits_but_its_group_does_not(sandbox):
    await sandbox.apply(storage_class(), node("crowded", "64Gi", room={"pods": "2"}))
    await autoscale(sandbox, "karpenter", Pool("new", {"cpu": 4, "memory": "32Gi"}, labels={ZONE: "a"}))
    await sandbox.start_controller()
    # The scout takes one pod slot, and these tasks take three.
    await sandbox.apply(pipeline_run("run", *(task(name, "6Gi", "source", seconds=0.1) for name in "abc")))
    await succeed(sandbox, "run")

    assert set(nodes_of(sandbox).values()) == {"new-1"}


async def test_isolated_runs_make_a_tainted_pool_grow_by_a_node_each(sandbox):
    await sandbox.apply(storage_class(provisioner=ANYWHERE), node("system"))
    taints = (Taint("ci"),)
    await autoscale(
        sandbox, "karpenter", Pool("ci", {"cpu": 4, "memory": "16Gi"}, labels={"pool": "ci"}, taints=taints)
    )
    await sandbox.start_controller("--coschedule=isolate-pipelinerun")
    template = {"podTemplate": {"nodeSelector": {"pool": "ci"}, "tolerations": [{"key": "ci", "operator": "Exists"}]}}
    runs = ("one", "two", "three")
    await sandbox.apply(*(build(name, "1Gi", taskRunTemplate=template) for name in runs))
    clones = [await sandbox.running("clone", run=name) for name in runs]

    assert len({clone.node for clone in clones}) == 3
    assert all(names.ISOLATED in anchor.labels for anchor in sandbox.pods(role="anchor"))
    for clone in clones:
        sandbox.finish(clone)
    await succeed(sandbox, *runs)


async def test_pod_that_the_scheduler_takes_for_a_deleted_one_is_made_again(sandbox, controller):
    def run(name):
        return pipeline_run(name, task(name, "20Gi", "source", seconds=FOREVER if name == "first" else 0.1))

    await sandbox.apply(storage_class(), node("a", "32Gi"), run("first"))
    first = await sandbox.running("first")
    await sandbox.apply(run("second"))
    [mistaken] = await sandbox.until(lambda: sandbox.pods(task="second"))
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"}
    where = f"/api/v1/namespaces/default/pods/{mistaken.name}/status"
    await sandbox.client.patch(where, {"status": {"conditions": [refusal]}})
    sandbox.finish(first)
    await succeed(sandbox, "second")

    assert mistaken.deleted and not mistaken.ungated
