"""The simulated nodes and volumes, against the real scheduler and controller manager."""

import asyncio

import pytest

from moorage.kube.client import ApiError, Client
from moorage.kube.config import Connection
from moorage.kube.paths import path
from moorage.model.constraints import Taint
from moorage.sandbox.cluster import WaitedInVain
from moorage.sandbox.volumes import reach_of
from tests.sandbox.manifests import (
    ANYWHERE,
    FOREVER,
    LOCAL,
    ZONAL,
    claim,
    namespace,
    node,
    pipeline_run,
    pod,
    storage_class,
    task,
)
from tests.sandbox.support import fault_kinds, immediate, started


async def test_pod_is_recorded_from_creation_to_its_end(sandbox):
    await sandbox.apply(node("n1"), pod("job", "2Gi", seconds=0.2, schedulingGates=[{"name": "example.com/wait"}]))
    await sandbox.client.patch(path("v1", "pods", "default", "job"), {"spec": {"schedulingGates": None}})

    [job] = await sandbox.until(lambda: sandbox.pods(phase="Succeeded"))

    assert (job.node, str(job.requests), job.role) == ("n1", "memory 2Gi", "other")
    assert job.gated < job.ungated < job.bound <= job.started < job.ended < job.finished
    assert job.ended - job.started >= 0.2


async def test_node_rejects_a_pod_that_overfills_it_and_takes_one_that_fits_exactly(sandbox):
    await sandbox.apply(node("n1"), pod("a", "10Gi", nodeName="n1"), pod("b", "7Gi", nodeName="n1"))
    await sandbox.apply(pod("c", "6Gi", nodeName="n1"))

    await started(sandbox, "c")
    [rejected] = await sandbox.until(lambda: sandbox.pods(phase="Failed"))

    assert (rejected.name, rejected.manifest["status"]["reason"], rejected.started) == ("b", "OutOfmemory", None)
    assert fault_kinds(sandbox) == ["OutOfmemory"]


@pytest.mark.parametrize(
    ("access", "second_node", "fault"),
    [("ReadWriteOnce", "n2", "MultiAttach"), ("ReadWriteOncePod", "n1", "ReadWriteOncePod")],
)
async def test_claim_in_use_is_a_fault_and_the_pod_waits_for_it(sandbox, access, second_node, fault):
    await sandbox.apply(node("n1"), node("n2"), immediate(), claim("data", access))
    await sandbox.apply(pod("first", claims="data", nodeName="n1"))
    first = await started(sandbox, "first")

    await sandbox.apply(pod("second", claims="data", nodeName=second_node))
    await sandbox.until(lambda: sandbox.faults)
    sandbox.finish(first)

    assert (await started(sandbox, "second")).started >= first.finished
    assert fault_kinds(sandbox) == [fault]


async def test_claims_are_shared_as_their_access_modes_allow(sandbox):
    await sandbox.apply(node("n1"), node("n2"), immediate(), claim("once"), claim("many", "ReadWriteMany"))
    await sandbox.apply(*(pod(name, claims=["once", "many"], nodeName="n1") for name in "ab"))
    await sandbox.apply(pod("c", claims="many", nodeName="n2"))

    await sandbox.until(lambda: len(sandbox.pods(running=True)) == 3)

    assert sandbox.faults == []


async def test_provisioner_sets_how_far_a_volume_reaches(sandbox):
    provisioners = {"any": ANYWHERE, "zonal": ZONAL, "local": LOCAL, "cloud": "ebs.csi.aws.com"}
    await sandbox.apply(node("n1", zone="b"))
    for name, provisioner in provisioners.items():
        await sandbox.apply(storage_class(name, provisioner, default=False), claim(name, storageClassName=name))
    await sandbox.apply(pod("user", claims=provisioners))

    await started(sandbox, "user")

    zone = "topology.kubernetes.io/zone=b"
    reach = {volume["spec"]["storageClassName"]: str(reach_of(volume)) for volume in sandbox.view.volumes}
    assert reach == {"any": "any node", "zonal": zone, "local": "kubernetes.io/hostname=n1", "cloud": zone}


async def test_volume_cannot_be_mounted_outside_its_zone_and_goes_with_its_claim(sandbox):
    await sandbox.apply(node("n1", zone="a"), immediate(provisioner=ZONAL), claim("data"))
    await sandbox.until(lambda: sandbox.view.volumes)
    await sandbox.apply(node("n2", zone="b"), pod("far", claims="data", nodeName="n2"))

    await sandbox.until(lambda: sandbox.faults)
    await sandbox.client.delete(path("v1", "pods", "default", "far"))
    await sandbox.client.delete(path("v1", "persistentvolumeclaims", "default", "data"))

    await sandbox.until(lambda: not sandbox.view.volumes)
    assert fault_kinds(sandbox) == ["VolumeNodeAffinity"]


async def test_drained_pod_gets_a_final_phase_before_it_goes(sandbox):
    await sandbox.apply(node("n1"), pod("web"))
    web = await started(sandbox, "web")

    await sandbox.nodes.drain("n1")
    await sandbox.until(lambda: web.deleted)

    assert web.phase == "Succeeded"
    assert web.ended <= web.finished < web.deleted
    assert "EvictionByEvictionAPI" in [c.get("reason") for c in web.manifest["status"]["conditions"]]


async def test_no_execute_taint_evicts(sandbox):
    await sandbox.apply(node("n1"), pod("web"))
    web = await started(sandbox, "web")

    await sandbox.nodes.taint("n1", Taint("repair", effect="NoExecute"))

    await sandbox.until(lambda: web.deleted)
    assert [change.what for change in sandbox.history.changes] == ["added", "tainted repair:NoExecute"]


async def test_nothing_is_heard_from_a_node_until_it_is_ready_again(sandbox):
    await sandbox.apply(node("n1"), pod("job"))
    job = await started(sandbox, "job")

    await sandbox.nodes.set_ready("n1", False)
    sandbox.finish(job)
    await sandbox.until(lambda: sandbox.view.nodes.get("n1")["spec"].get("taints"))
    await sandbox.holds_for(lambda: job.phase == "Running", 0.3)
    await sandbox.nodes.set_ready("n1", True)

    await sandbox.until(lambda: job.phase == "Succeeded" and not sandbox.view.nodes.get("n1")["spec"].get("taints"))


async def test_pods_of_a_lost_node_fail_and_free_their_claims(sandbox):
    await sandbox.apply(node("n1"), node("n2"), immediate(), claim("data"), pod("old", claims="data", nodeName="n1"))
    old = await started(sandbox, "old")

    await sandbox.nodes.lose("n1")
    await sandbox.until(lambda: old.deleted)
    await sandbox.apply(pod("new", claims="data"))

    assert (await started(sandbox, "new")).node == "n2"
    assert old.phase == "Failed"


async def test_kubelets_and_scheduler_outlast_restarts(sandbox):
    await sandbox.apply(node("n1"), pod("before", "12Gi"))
    before = await started(sandbox, "before")

    restart = asyncio.create_task(sandbox.plane.restart_api_server())
    await asyncio.sleep(0)
    sandbox.finish(before)
    await restart
    await sandbox.plane.restart_scheduler()
    await sandbox.apply(pod("after", "12Gi"))

    await started(sandbox, "after")
    assert before.phase == "Succeeded"


async def test_wait_in_vain_shows_the_pods_and_why_they_wait(sandbox):
    await sandbox.apply(node("n1"), pod("huge", "1Ti"))
    await sandbox.until(lambda: sandbox.events(reason="FailedScheduling"))

    with pytest.raises(WaitedInVain, match=r"(?s)default/huge.*Insufficient memory"):
        await sandbox.until(lambda: sandbox.pods(running=True), timeout=0.1)


async def test_reset_leaves_the_cluster_as_it_began(sandbox, shared_cluster):
    flags = path("v1", "configmaps", "tekton-pipelines", "feature-flags")
    for _ in range(2):
        await sandbox.apply(node("n1"), immediate(), namespace("team"), claim("data", namespace="team"))
        await sandbox.apply(pod("web", claims="data", namespace="team"))
        await sandbox.client.patch(flags, {"data": {"coschedule": "workspaces"}})
        await started(sandbox, "web")
        usual = sandbox.kubelets.teardown, sandbox.kubelets.detach
        sandbox.kubelets.teardown = sandbox.kubelets.detach = 600

        await shared_cluster.reset()

        assert await sandbox.client.find(path("v1", "namespaces", name="team")) is None
        assert await sandbox.client.items(path("v1", "persistentvolumes")) == []
        assert (await sandbox.client.get(flags))["data"]["coschedule"] == "disabled"
        assert (sandbox.kubelets.teardown, sandbox.kubelets.detach) == usual


async def test_task_outlasted_by_its_sidecar_takes_room_until_the_test_ends_it(sandbox):
    await sandbox.apply(node("n1"), pipeline_run("r", task("build", seconds=FOREVER, linger=FOREVER)))
    build = await sandbox.running("build")

    sandbox.finish(build)
    [run] = await sandbox.ended("r")
    assert run.succeeded and build.running and build.phase == "Running"
    sandbox.finish(build)

    await sandbox.until(lambda: build.phase == "Succeeded")


async def test_task_fails_when_it_is_told_to(sandbox):
    tasks = task("flaky", fail_attempts=1, retries=1), task("doomed", after="flaky", seconds=FOREVER)
    await sandbox.apply(node("n1"), pipeline_run("r", *tasks))

    sandbox.finish(await sandbox.running("doomed"), failed=True)
    [run] = await sandbox.ended("r")
    await sandbox.until(lambda: not sandbox.pods(live=True))

    assert run.succeeded is False
    assert [(p.task, p.phase) for p in sandbox.pods()] == [
        ("flaky", "Failed"),
        ("flaky", "Succeeded"),
        ("doomed", "Failed"),
    ]


async def test_service_account_has_only_its_own_rights(sandbox):
    async with Client(Connection.load(await sandbox.plane.kubeconfig_for("default", "default"))) as client:
        with pytest.raises(ApiError, match='"system:serviceaccount:default:default" cannot list'):
            await client.items(path("v1", "nodes"))


async def test_replicas_behind_the_service_gate_pods_after_the_first_is_gone(sandbox):
    first = await sandbox.start_controller(behind_service=True)
    second = await sandbox.start_controller(behind_service=True)

    assert await first.process.stop() == 0
    await second.until_leading()
    await sandbox.apply(node("n1"), storage_class(), pipeline_run("r", task("build", workspace="src")))

    assert (await sandbox.ended("r"))[0].succeeded
    assert sandbox.pods(task="build")[0].gated
