"""What a volume is decides where its tasks go, whatever its claim says."""

import pytest

from moorage.kube.paths import path
from moorage.model.selectors import HOSTNAME
from tests.controller.support import nodes_of, succeed, waiting
from tests.sandbox.manifests import FOREVER, claim, node, pipeline_run, pod, storage_class, task


def volume(name, access="ReadWriteOnce", on=None, **spec):
    if on:
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [on]}]}
        spec |= {"local": {"path": "/dev/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    spec |= {"storageClassName": "manual", "accessModes": [access], "capacity": {"storage": "1Gi"}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def folder(access):
    return volume("folder", access, hostPath={"path": "/srv/ci"}), claim("work", access, storageClassName="manual")


def fan_out(name, first=0.1):
    shards = (task(f"shard-{index}", "2Gi", "src", after="clone", seconds=0.5) for index in range(3))
    return pipeline_run(name, task("clone", workspace="src", seconds=first), *shards, claims={"src": "work"})


async def test_host_path_for_many_ties_the_tasks_of_each_run_but_not_the_runs(sandbox, controller):
    await sandbox.apply(*map(node, "abc"), *folder("ReadWriteMany"), fan_out("one", FOREVER), fan_out("two", FOREVER))

    for name in ("one", "two"):
        await sandbox.until(lambda name=name: nodes_of(sandbox, run=name))
    for clone in sandbox.pods(task="clone"):
        sandbox.finish(clone)

    await succeed(sandbox, "one", "two")
    one, two = (set(nodes_of(sandbox, run=name).values()) for name in ("one", "two"))
    assert len(one) == len(two) == 1 and one != two


@pytest.mark.parametrize("access", ["ReadWriteOnce", "ReadWriteMany"])
async def test_run_that_has_written_to_a_host_path_waits_for_its_node(sandbox, controller, access):
    await sandbox.apply(*map(node, "ab"), *folder(access), fan_out("run", FOREVER))
    clone = await sandbox.running("clone")
    where = path("v1", "nodes", name=clone.node)

    await sandbox.client.patch(where, {"spec": {"unschedulable": True}})
    sandbox.finish(clone)
    assert f"node {clone.node} is cordoned" in await waiting(sandbox, "run", "VolumeCannotMove")
    await sandbox.client.patch(where, {"spec": {"unschedulable": False}})

    await succeed(sandbox, "run")
    assert set(nodes_of(sandbox).values()) == {clone.node}


def build_with(source):
    build = task("build", "1Gi", "src", after="clone")
    build["taskSpec"]["volumes"] = [{"name": "cache", **source}]
    build["taskSpec"]["steps"][0]["volumeMounts"] = [{"name": "cache", "mountPath": "/cache"}]
    return pipeline_run("run", task("clone", workspace="src"), build)


@pytest.mark.parametrize("form", ["dataSource", "dataSourceRef", "ephemeral"])
async def test_run_starts_where_a_later_tasks_clone_can_be_made(sandbox, controller, form):
    warmer = pod("warmer", claims="warm", seconds=0.1, nodeSelector={HOSTNAME: "b"})
    await sandbox.apply(storage_class(), node("a", "64Gi", zone="a"), node("b", zone="b"), claim("warm"), warmer)
    await sandbox.until(lambda: [each for each in sandbox.pods(name="warmer") if each.finished])
    source = {"kind": "PersistentVolumeClaim", "name": "warm"}

    if form == "ephemeral":
        template = {"spec": claim("", dataSource=source)["spec"]}
        await sandbox.apply(build_with({"ephemeral": {"volumeClaimTemplate": template}}))
    else:
        cache = claim("cache", **{form: source})
        await sandbox.apply(cache, build_with({"persistentVolumeClaim": {"claimName": "cache"}}))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "b", "build": "b"}


async def test_run_starts_where_a_free_volume_has_a_later_claims_mode(sandbox, controller):
    manual = storage_class("manual", "kubernetes.io/no-provisioner", default=False)
    volumes = volume("raw", on="a", volumeMode="Block"), volume("formatted", on="b")
    await sandbox.apply(storage_class(), manual, node("a", "64Gi"), node("b"), *volumes)

    cache = claim("cache", storageClassName="manual")
    await sandbox.apply(cache, build_with({"persistentVolumeClaim": {"claimName": "cache"}}))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "b", "build": "b"}
