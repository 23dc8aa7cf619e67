import pytest

from moorage.controller import release
from moorage.controller.manifests import gated, pause_pod
from moorage.controller.options import Options
from moorage.kube.client import ApiError
from moorage.kube.paths import path, path_of
from moorage.model.errors import MoorageError
from moorage.model.pods import Role
from moorage.model.resources import Resources
from tests.cli.inspection.commands import data, text, told
from tests.sandbox.manifests import FOREVER, claim, namespace, node, pipeline_run, pod, storage_class, task


def own_pods(sandbox):
    return [each for each in sandbox.pods(live=True) if each.role not in ("task", "other")]


def gates(sandbox):
    return sorted(each.task or each.name for each in sandbox.pods(role="task", live=True, ungated=None) if each.gated)


def gated_pod(name, memory="1Gi", **options):
    return pod(name, memory, seconds=0.5, schedulingGates=[{"name": "moorage.dev/berth"}], **options)


async def test_runs_in_flight_finish_after_a_killed_controller_is_released(sandbox):
    controller = await sandbox.start_controller("--lease-duration=2s", "--overcommit=1")
    await sandbox.apply(node("first"), storage_class(), claim("cache"))
    clone, link = task("clone", "10Gi", "w", seconds=FOREVER), task("link", "15Gi", "w", after="clone")
    await sandbox.apply(pipeline_run("holder", clone, link, claims={"w": "cache"}))
    running = await sandbox.running("clone")
    await sandbox.apply(pipeline_run("sharer", task("share", "4Gi", "w"), claims={"w": "cache"}))
    await sandbox.apply(pipeline_run("pair", task("left", "7Gi", "w"), task("right", "7Gi", "w")))
    await sandbox.apply(pod("rival", "2Gi", seconds=0.1, nodeSelector={"kubernetes.io/hostname": "first"}))
    await told(sandbox, "sharer")
    await told(sandbox, "pair")
    with pytest.raises(MoorageError, match=r"leads, and it would undo this.*--force"):
        await text(sandbox, "release", False, False)
    controller.process.kill()
    sandbox.controllers.clear()
    # Left alone, the scheduler would spread the waiting pods over these.
    await sandbox.apply(node("second", "64Gi"), node("third", "64Gi"))
    left = own_pods(sandbox)
    assert {each.role for each in left} == {"anchor", "hold", "scout"}

    assert "Would lift 3 gates" in await text(sandbox, "release", True, False)
    assert (gates(sandbox), own_pods(sandbox)) == (["left", "right", "share"], left)

    assert "pinned to node first: claim cache is in use there" in await text(sandbox, "release", False, False)
    await sandbox.ended("sharer", "pair")
    # Nobody places the next task. While a pod wound down here, the scheduler could send it away from their claim.
    await sandbox.until(lambda: all(each.finished for each in sandbox.pods(name="rival") + sandbox.pods(task="share")))
    sandbox.finish(running, abruptly=True)

    assert all(run.succeeded and not run.waiting for run in await sandbox.ended("holder", "sharer", "pair"))
    assert sandbox.pods(task="left")[0].node == sandbox.pods(task="right")[0].node
    assert own_pods(sandbox) == []
    assert "nothing to release" in await text(sandbox, "release", False, False)


async def test_asked_to_stop_a_controller_that_is_no_deployment_it_refuses(sandbox):
    await sandbox.start_controller("--lease-duration=2s")

    with pytest.raises(MoorageError, match="Stop it where it runs"):
        await text(sandbox, "release", False, False, True)


async def test_no_pod_is_pinned_or_left_nominated_where_it_cannot_run(sandbox):
    await sandbox.apply(node("old"), node("new"), storage_class(), claim("cache"))
    await sandbox.apply(pod("user", claims="cache", nodeSelector={"kubernetes.io/hostname": "old"}))
    await sandbox.until(lambda: sandbox.pods(name="user", running=True))
    await sandbox.nodes.cordon("old")
    # Another's gate stays, and here keeps the pod from running into the claim.
    both = [{"name": "example.com/queue"}, {"name": "moorage.dev/berth"}]
    await sandbox.apply(pod("next", claims="cache", schedulingGates=both))
    where = path("v1", "pods", "default", "next")
    await sandbox.client.patch(f"{where}/status", {"status": {"nominatedNodeName": "old"}})

    (step,) = (await data(sandbox, "release", False, False))["steps"]

    released = await sandbox.client.get(where)
    assert "node old is cordoned" in step["why"]
    assert released["spec"]["schedulingGates"] == both[:1]
    assert "nodeSelector" not in released["spec"]
    assert "nominatedNodeName" not in released["status"]


async def test_pods_of_task_runs_that_are_over_and_stranded_pods_are_deleted(plane, sandbox):
    await sandbox.apply(node("closed"))
    await sandbox.nodes.cordon("closed")
    head = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun"}
    pinned = pod(
        "stranded", annotations={"moorage.dev/node": "closed"}, nodeSelector={"kubernetes.io/hostname": "closed"}
    )
    for each, outcome in ((gated_pod("cancelled"), "False"), (pinned, "Unknown")):
        name = each["metadata"]["name"]
        (owner,) = await sandbox.apply({**head, "metadata": {"name": name}, "spec": {}})
        status = {"status": {"conditions": [{"type": "Succeeded", "status": outcome}]}}
        await plane.client.patch(path("tekton.dev/v1", "taskruns", "default", name) + "/status", status)
        each["metadata"]["ownerReferences"] = [
            {**head, "name": name, "uid": owner["metadata"]["uid"], "controller": True}
        ]
        await sandbox.apply(each)
    await sandbox.apply(pod("lookalike", labels={"moorage.dev/role": "hold"}))

    await text(sandbox, "release", False, False)

    assert [each["metadata"]["name"] for each in await plane.client.items(path("v1", "pods"))] == ["lookalike"]


@pytest.mark.parametrize(("is_bound", "left"), [(False, []), (True, ["stranded"])])
async def test_a_stranded_pod_that_changes_after_it_was_read_stays_only_if_bound(sandbox, monkeypatch, is_bound, left):
    await sandbox.apply(node("closed"))
    await sandbox.nodes.cordon("closed")
    pin = {"annotations": {"moorage.dev/node": "closed"}, "nodeSelector": {"kubernetes.io/hostname": "closed"}}
    head = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun"}
    (owner,) = await sandbox.apply({**head, "metadata": {"name": "stranded"}, "spec": {}})
    pinned = pod("stranded", **pin)
    pinned["metadata"]["ownerReferences"] = [
        {**head, "name": "stranded", "uid": owner["metadata"]["uid"], "controller": True}
    ]
    await sandbox.apply(pinned)
    perform, where = release._perform, path("v1", "pods", "default", "stranded")

    async def change_first(*arguments):
        await sandbox.client.patch(where, {"metadata": {"labels": {"changed": "true"}}})
        if is_bound:
            binding = {"metadata": {"name": "stranded"}, "target": {"name": "closed"}}
            await sandbox.client.send("POST", f"{where}/binding", binding)
        await perform(*arguments)

    monkeypatch.setattr(release, "_perform", change_first)
    done = await release.release(sandbox.client, "moorage-system")

    assert [(step.action, step.name, step.error) for step in done.steps] == [("delete", "stranded", "")]
    assert [each["metadata"]["name"] for each in await sandbox.client.items(path("v1", "pods"))] == left


async def test_a_pod_that_a_hold_kept_out_starts_though_nothing_else_happens(sandbox):
    await sandbox.apply(node("only"), namespace("moorage-system"))
    hold = gated(pause_pod(Options(), Role.HOLD, Resources.parse({"memory": "15Gi"})))
    hold["metadata"]["annotations"]["moorage.dev/node"] = "only"
    await sandbox.apply(hold)
    (hold,) = await sandbox.client.items(path("v1", "pods"))
    await sandbox.client.patch(path_of(hold) + "/status", {"status": {"nominatedNodeName": "only"}})
    await sandbox.until(lambda: sandbox.pods(nominated_node="only"))
    await sandbox.apply(pod("rival", "8Gi"))
    await sandbox.until(
        lambda: "Unschedulable" in str([each.manifest["status"] for each in sandbox.pods(name="rival")])
    )

    await text(sandbox, "release", False, False)

    await sandbox.until(lambda: sandbox.pods(name="rival", running=True), timeout=10)
    await sandbox.until(lambda: not own_pods(sandbox))


async def test_a_pin_that_a_policy_refuses_is_left_out_and_a_refused_gate_is_reported(sandbox):
    await sandbox.apply(node("only"), storage_class(), claim("cache"), pod("user", claims="cache"))
    await sandbox.until(lambda: sandbox.pods(name="user", running=True))
    await sandbox.apply(gated_pod("free", claims="cache"), gated_pod("locked"))
    await sandbox.stop_tekton()
    meta = {"name": "steered", "annotations": {"pipeline.tekton.dev/affinity-assistant": "helper"}}
    (owner,) = await sandbox.apply({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": meta, "spec": {}})
    steered = gated_pod("steered", claims="cache")
    reference = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": "steered", "controller": True}
    steered["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
    labels = {"app.kubernetes.io/component": "affinity-assistant", "app.kubernetes.io/instance": "helper"}
    await sandbox.apply(steered, pod("helper-0", labels=labels, nodeName="only"))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    checks = [{"expression": "!has(object.spec.nodeSelector) && object.metadata.name != 'locked'"}]
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "strict"}}
    await sandbox.apply(
        head
        | {
            "kind": "ValidatingAdmissionPolicy",
            "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": checks},
        },
        head
        | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": "strict", "validationActions": ["Deny"]}},
    )

    async def in_force():
        try:
            await sandbox.client.patch(path("v1", "pods", "default", "locked"), {"metadata": {"labels": {"a": "b"}}})
        except ApiError:
            return True

    await sandbox.until(in_force)

    free, locked, remade = (await data(sandbox, "release", False, False, exit_code=1))["steps"]

    assert (free["error"], free["why"]) == ("", "left to the scheduler, since a pin to node only was refused")
    assert (remade["action"], remade["error"]) == ("delete", "")
    assert remade["why"].endswith("a pin to node only was refused")
    assert "ValidatingAdmissionPolicy" in locked["error"]
    await sandbox.until(lambda: sandbox.pods(name="free")[0].started)
