"""A run's life on a cluster that stays as it is."""

import json

import pytest

from moorage.model import names
from moorage.model.selectors import HOSTNAME
from moorage.sandbox import volumes
from moorage.sandbox.chores import timestamp
from moorage.sandbox.names import RESULTS
from tests.controller.support import (
    Scraper,
    build,
    held,
    memory,
    namespaced,
    nodes_of,
    nothing_left,
    on,
    overlap,
    priority_class,
    refused,
    run_path,
    succeed,
    told,
    until_covered,
    until_held,
    waiting,
)  # fmt: skip
from tests.sandbox.manifests import ANYWHERE, FOREVER, claim, node, pipeline_run, pod, storage_class, task


@pytest.mark.parametrize("flags", [(), ("--always-scout",)], ids=["direct", "scouted"])
async def test_run_goes_where_its_largest_task_fits_and_keeps_that_room(sandbox, flags):
    scraper = Scraper()
    await sandbox.start_controller(*flags, scraper.flag)
    # Clouds give a node a hostname that is not its name.
    large = node("large", "32Gi", labels={HOSTNAME: "ip-10-0-0-1"})
    await sandbox.apply(storage_class(), node("small", "16Gi"), large)
    tasks = [
        task(f"t{i}", size, "src", [f"t{i - 1}"][:i], FOREVER) for i, size in enumerate([None, "20Gi", "20Gi", None])
    ]
    await sandbox.apply(pipeline_run("run", *tasks))
    first = await sandbox.running("t0")
    await sandbox.apply(pod("rival", "20Gi"))
    rival = await refused(sandbox, name="rival")

    assert await scraper.value("moorage_held_room", resource="memory") == 20 * 2**30
    assert len(sandbox.pods(role="scout")) == len(flags)
    [anchor] = sandbox.pods(role="anchor", live=True)
    assert anchor.claims == first.claims
    assert anchor.annotations["karpenter.sh/do-not-disrupt"] == "true"
    assert anchor.manifest["metadata"]["ownerReferences"][0]["controller"]
    for name in ("t0", "t1", "t2"):
        running = await sandbox.running(name)
        assert not rival.node
        sandbox.finish(running)
    last = await sandbox.running("t3")
    await sandbox.until(lambda: rival.node)
    sandbox.finish(last)
    await succeed(sandbox, "run")

    assert set(nodes_of(sandbox).values()) == {"large"}
    # Only the end of t1 leaves room that the rival could take and that a later task needs.
    assert sandbox.pods(task="t2")[0].bound < rival.bound
    assert "memory 20Gi" in (await told(sandbox, "Placed")).message
    assert await scraper.value("moorage_handover_seconds_count") == 4
    assert await scraper.value("moorage_mispredictions_total") == 0


async def test_template_claims_follow_the_mode_and_a_users_claim_stays(sandbox, controller):
    await sandbox.apply(storage_class(provisioner=ANYWHERE), node("a"), node("b"), claim("mine"))
    runs = {
        "kept": {},
        "odd": {"mode": "per-task"},
        "off": {"mode": "disabled", "annotations": {names.AUTO_CLEANUP: "true"}},
        "asked": {"annotations": {names.AUTO_CLEANUP: "true"}},
        "whole": {"mode": "pipelineruns", "claims": {"cache": "mine"}},
        "isolated": {"mode": "isolate-pipelinerun"},
    }
    for name, more in runs.items():
        await sandbox.apply(
            pipeline_run(name, task("t", workspace=["src", *more.get("claims", ())]), task("free"), **more)
        )
    await succeed(sandbox, *runs)

    def owners():
        return {c["metadata"].get("ownerReferences", [c["metadata"]])[0]["name"] for c in sandbox.view.claims}

    await sandbox.until(lambda: owners() == {"kept", "odd", "off", "mine"})
    gated = {(p.run, p.task) for p in sandbox.pods(role="task") if p.gated}
    assert gated == {(name, "t") for name in runs if name != "off"} | {("whole", "free"), ("isolated", "free")}
    [warning] = sandbox.events(reason="UnknownMode")
    assert warning.warning and warning.name == "odd" and "'per-task'" in warning.message


async def test_changing_the_default_mode_spares_the_claims_of_runs_that_have_ended(sandbox):
    first = await sandbox.start_controller()
    await sandbox.apply(storage_class(), node("a"), pipeline_run("old", task("t", workspace="src")))
    await succeed(sandbox, "old")
    [kept] = sandbox.view.claims
    await first.process.stop()
    ended = sandbox.runs(name="old")[0].manifest["status"]["completionTime"]
    await sandbox.until(lambda: timestamp() > ended)

    await sandbox.start_controller("--coschedule=pipelineruns")
    await sandbox.apply(pipeline_run("new", task("t", workspace="src")))
    await succeed(sandbox, "new")

    await sandbox.until(lambda: list(sandbox.view.claims) == [kept])


async def test_peak_that_fits_no_node_runs_in_turns(sandbox, controller):
    await sandbox.apply(storage_class(), node("a"), node("b"))
    await sandbox.apply(pipeline_run("run", *(task(name, "12Gi", "src", seconds=0.3) for name in "xyz")))
    await succeed(sandbox, "run")

    assert len(set(nodes_of(sandbox).values())) == 1
    assert "take turns" in (await told(sandbox, "Placed")).message


async def test_run_that_cannot_finish_does_not_start_and_says_why_once(sandbox, controller):
    await sandbox.apply(storage_class(), node("small"), build(first=0.1))

    said = await waiting(sandbox, "run", "NoSuitableNode")
    assert "task build" in said and "16Gi of the 20Gi of memory" in said and "Add a suitable node" in said
    scout = await refused(sandbox, role="scout")
    assert scout.requests == memory("20Gi") and not nodes_of(sandbox)
    await sandbox.apply(node("other"))
    await sandbox.apply(node("large", "32Gi"))
    await succeed(sandbox, "run")

    assert [event.warning for event in sandbox.events(reason="NoSuitableNode")] == [True]


async def test_task_that_may_be_skipped_does_not_keep_the_run_from_starting(sandbox, controller):
    check = task("check", workspace="src")
    check["taskSpec"]["results"] = [{"name": "train"}]
    when = [{"input": "$(tasks.check.results.train)", "operator": "in", "values": ["yes"]}]
    await sandbox.apply(
        storage_class(), node("a"), pipeline_run("run", check, task("train", "500Gi", "src", when=when))
    )

    await succeed(sandbox, "run")


async def test_task_that_fits_nowhere_and_may_fail_does_not_keep_the_run_from_starting(sandbox, controller):
    extra = task("extra", "500Gi", "src", after="clone", timeout="2s", onError="continue")
    tasks = (task("clone", workspace="src"), extra, task("push", workspace="src", after="extra"))
    await sandbox.apply(storage_class(), node("a"), pipeline_run("run", *tasks))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "a", "push": "a"}


async def test_matrix_over_a_result_is_planned_again_once_the_result_is_known(sandbox, controller):
    find = task("find", workspace="src")
    find["taskSpec"]["results"] = [{"name": "shards", "type": "array"}]
    find["taskSpec"]["metadata"]["annotations"][RESULTS] = json.dumps({"shards": ["a", "b", "c"]})
    matrix = {"params": [{"name": "shard", "value": "$(tasks.find.results.shards[*])"}]}
    test = task("test", "4Gi", "src", "pause", matrix=matrix)
    test["taskSpec"]["params"] = [{"name": "shard"}]
    await sandbox.apply(storage_class(), node("a"))
    await sandbox.apply(pipeline_run("run", find, task("pause", None, "src", "find", FOREVER), test))
    pause = await sandbox.running("pause")

    await until_held(sandbox, "12Gi")
    sandbox.finish(pause)
    await succeed(sandbox, "run")


async def test_sidecars_count_until_their_pod_ends(sandbox, controller):
    first = task("first", "20Gi", "src", linger=FOREVER)
    await sandbox.apply(
        storage_class(), node("a", "32Gi"), pipeline_run("run", first, task("next", "20Gi", "src", "first"))
    )
    lingering = await sandbox.running("first")
    await sandbox.apply(pod("rival", "20Gi"))

    assert "Task next needs memory 20Gi" in await waiting(sandbox, "run", "WaitingForTurn")
    sandbox.finish(lingering)
    await succeed(sandbox, "run")


async def test_hold_gives_way_to_its_own_runs_claimless_task_but_not_to_a_rival(sandbox, controller):
    tasks = (task("clone", workspace="src", seconds=FOREVER), task("scan", "12Gi", after="clone"))
    await sandbox.apply(storage_class(), node("a"))
    # The probe's end makes the scheduler try the task again, which clears a nomination that has just been made.
    await sandbox.until(lambda: "honours holds" in controller.process.log())
    await sandbox.apply(pipeline_run("run", *tasks, task("build", "12Gi", "src", "scan")))
    clone = await sandbox.running("clone")
    await sandbox.apply(pod("rival", "12Gi"))
    rival = await refused(sandbox, name="rival")
    sandbox.finish(clone)
    await succeed(sandbox, "run")

    await sandbox.until(lambda: rival.bound)
    assert rival.bound > sandbox.pods(task="build")[0].bound


async def test_runs_that_hold_each_others_room_do_not_deadlock(sandbox, controller):
    def run(name, here, there):
        tasks = (task("clone", workspace="src", seconds=FOREVER), task("scan", "12Gi", after="clone"))
        specs = [{"pipelineTaskName": t, "podTemplate": on(n)} for t, n in (("clone", here), ("scan", there))]
        return pipeline_run(name, *tasks, task("build", "12Gi", "src", "scan"), taskRunSpecs=specs)

    await sandbox.apply(storage_class(), node("a"), node("b"), run("one", "a", "b"), run("two", "b", "a"))
    for clone in [await sandbox.running("clone", run=name) for name in ("one", "two")]:
        sandbox.finish(clone)

    await succeed(sandbox, "one", "two")


async def test_idle_hold_expires_and_the_group_then_waits_for_its_room(sandbox):
    await sandbox.start_controller("--idle-hold=1s")
    approval = {"name": "ask", "runAfter": ["clone"], "taskRef": {"apiVersion": "example.dev/v1", "kind": "Approval"}}
    run = pipeline_run("run", task("clone", workspace="src"), approval, task("build", "12Gi", "src", "ask"))
    await sandbox.apply(storage_class(), node("a"), run)
    await until_held(sandbox, "12Gi")
    await sandbox.apply(pod("rival", "12Gi"))
    [rival] = await sandbox.until(lambda: sandbox.pods(name="rival", running=True))
    assert sandbox.pods(role="anchor", live=True)

    approved = {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}}
    await sandbox.client.patch("/apis/tekton.dev/v1beta1/namespaces/default/customruns/run-ask/status", approved)
    await sandbox.until(lambda: sandbox.runs(name="run")[0].waiting)
    sandbox.finish(rival)
    await succeed(sandbox, "run")


async def test_child_pipeline_is_part_of_its_isolated_parent(sandbox, controller):
    flags = "/api/v1/namespaces/tekton-pipelines/configmaps/feature-flags"
    await sandbox.client.patch(flags, {"data": {"enable-api-fields": "alpha"}})
    inner = {"workspaces": [{"name": "src"}], "tasks": [task("link", "20Gi", "src")]}
    child = {"name": "child", "runAfter": ["clone"], "workspaces": [{"name": "src"}], "pipelineSpec": inner}
    run = pipeline_run("run", task("clone", workspace="src"), child, mode="isolate-pipelinerun")
    await sandbox.apply(storage_class(), node("small"), node("large", "32Gi"), run)
    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"clone": "large", "link": "large"}
    assert len(sandbox.pods(role="anchor")) == 1


async def test_real_pod_wins_over_its_prediction(sandbox):
    scraper = Scraper()
    await sandbox.start_controller(scraper.flag)
    await sandbox.apply(storage_class(provisioner=ANYWHERE), node("small", "8Gi"), node("large", "32Gi"))
    await sandbox.stop_tekton()
    [run] = await sandbox.apply(pipeline_run("run", task("build", "1Gi"), mode="pipelineruns"))

    def part(obj, owner):
        meta = owner["metadata"]
        reference = {"apiVersion": "tekton.dev/v1", "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]}
        labels = {names.PIPELINE_RUN: "run", names.PIPELINE_TASK: "build", names.TASK_RUN: "run-build"}
        obj["metadata"] |= {"labels": labels, "ownerReferences": [{**reference, "controller": True}]}
        return obj

    [task_run] = await sandbox.apply(
        part(namespaced("TaskRun", "run-build", {}) | {"apiVersion": "tekton.dev/v1"}, run)
    )
    await sandbox.apply(part(pod("run-build-pod", "20Gi"), task_run))

    assert (await sandbox.running("build")).node == "large"
    assert await scraper.value("moorage_mispredictions_total") == 1


async def test_tasks_come_from_refs_and_resolvers(sandbox, controller):
    large = {**namespaced("Task", "large", task("", "20Gi", "src")["taskSpec"]), "apiVersion": "tekton.dev/v1"}
    del large["spec"]["metadata"]
    params = [
        {"name": key, "value": value} for key, value in (("kind", "task"), ("name", "large"), ("namespace", "default"))
    ]
    await sandbox.apply(storage_class(), node("small"), node("large", "64Gi"), large)
    for name, ref in (("named", {"name": "large"}), ("resolved", {"resolver": "cluster", "params": params})):
        link = {"name": "link", "runAfter": ["clone"], "workspaces": [{"name": "src"}], "taskRef": ref}
        await sandbox.apply(pipeline_run(name, task("clone", workspace="src"), link))
    await succeed(sandbox, "named", "resolved")

    assert {pod.node for pod in sandbox.pods(role="task")} == {"large"}


async def test_hold_that_a_preemption_has_cleared_comes_back(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), priority_class("urgent", 1000), build())
    clone = await sandbox.running("clone")

    await sandbox.apply(pod("filler", "10Gi"))
    await sandbox.until(lambda: sandbox.pods(name="filler", running=True))
    await sandbox.apply(pod("urgent", "24Gi", priorityClassName="urgent"))
    [urgent] = await sandbox.until(lambda: sandbox.pods(name="urgent", running=True))
    await until_held(sandbox, "8Gi")
    sandbox.finish(urgent)
    await until_held(sandbox, "20Gi")
    sandbox.finish(clone)
    await succeed(sandbox, "run")


async def test_tasks_that_repel_each_other_take_turns_on_their_placement(sandbox, controller):
    term = {"labelSelector": {"matchLabels": {names.PIPELINE_RUN: "run"}}, "topologyKey": HOSTNAME}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    tasks = (task(name, "1Gi", "src", seconds=0.3) for name in "xy")
    run = pipeline_run("run", *tasks, taskRunTemplate={"podTemplate": {"affinity": affinity}})
    await sandbox.apply(storage_class(), node("a"), node("b"), run)
    await succeed(sandbox, "run")

    assert not overlap(*sandbox.pods(role="task"))
    rule = sandbox.pods(role="scout")[0].manifest["spec"]["affinity"]["podAntiAffinity"]
    assert rule["requiredDuringSchedulingIgnoredDuringExecution"][0]["namespaces"] == ["default"]


async def test_node_whose_anchor_the_scheduler_refuses_is_ruled_out(sandbox, packing):
    # Only the scheduler knows of attach limits.
    driver = {"name": "disk.example", "nodeID": "tight", "allocatable": {"count": 1}}
    limit = {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "tight"}}
    await sandbox.apply(
        storage_class(provisioner="disk.example"),
        node("tight", "4Gi"),
        node("roomy"),
        {**limit, "spec": {"drivers": [driver]}},
    )
    await sandbox.apply(pipeline_run("run", task("t", "1Gi", ["one", "two"])))
    await succeed(sandbox, "run")

    assert [anchor.annotations[names.NODE] for anchor in sandbox.pods(role="anchor")] == ["tight", "roomy"]


async def test_last_pod_slot_is_held_too(sandbox, controller):
    tasks = (task("clone", workspace="src", seconds=FOREVER), task("push", workspace="src", after="clone"))
    await sandbox.apply(storage_class(), node("a", room={"pods": "3"}), pipeline_run("run", *tasks))
    clone = await sandbox.running("clone")
    await sandbox.apply(pod("resident"))
    await sandbox.until(lambda: sandbox.pods(name="resident", running=True))
    await sandbox.apply(pod("rival"))
    await refused(sandbox, name="rival")
    sandbox.finish(clone)

    await succeed(sandbox, "run")


async def test_run_borrows_held_room_and_the_older_run_goes_first(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), build("old"))
    old = await sandbox.running("clone", run="old")
    await sandbox.apply(
        pipeline_run("young", task("scan", "20Gi", "src", seconds=FOREVER), task("pack", "20Gi", "src", "scan"))
    )
    scan = await sandbox.running("scan")
    await sandbox.apply(pod("rival", "20Gi"))
    sandbox.finish(old)
    await waiting(sandbox, "old", "WaitingForTurn")
    sandbox.finish(scan)
    await succeed(sandbox, "old", "young")

    [rival] = await sandbox.until(lambda: sandbox.pods(name="rival", running=True))
    assert sandbox.pods(task="build")[0].bound < sandbox.pods(task="pack")[0].bound < rival.bound


async def test_lent_room_is_taken_back_from_a_pod_that_is_deleted_by_force(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), build("old"))
    old = await sandbox.running("clone", run="old")
    await sandbox.apply(pipeline_run("young", task("scan", "20Gi", "src", seconds=FOREVER)))
    scan = await sandbox.running("scan")
    await sandbox.apply(pod("rival", "20Gi"))
    rival = await refused(sandbox, name="rival")
    await until_covered(sandbox, "20Gi")

    await sandbox.client.delete(f"/api/v1/namespaces/{scan.namespace}/pods/{scan.name}", grace=0)
    # Tekton makes the pod again. A deletion in the very moment of that hand-over is a stated limit.
    await sandbox.until(lambda: [each for each in sandbox.pods(task="scan", running=True) if each is not scan])
    await until_covered(sandbox, "20Gi")
    await sandbox.client.delete("/apis/tekton.dev/v1/namespaces/default/pipelineruns/young")
    sandbox.finish(old)
    await succeed(sandbox, "old")

    await sandbox.until(lambda: rival.bound)
    assert sandbox.pods(task="build")[0].bound < rival.bound


async def test_lent_room_is_taken_back_from_a_pod_that_is_deleted_before_it_is_bound(sandbox, controller, monkeypatch):
    await sandbox.apply(storage_class(), node("a", "32Gi"), build("old"))
    old = await sandbox.running("clone", run="old")
    # With no volume, the borrower stays nominated.
    monkeypatch.setattr(volumes, "_is_asked_for", lambda *_: False)
    await sandbox.apply(pipeline_run("young", task("scan", "20Gi", "src")))
    await until_held(sandbox, "12Gi")
    [scan] = sandbox.pods(task="scan")
    await sandbox.apply(pod("rival", "20Gi"))
    rival = await refused(sandbox, name="rival")
    await until_covered(sandbox, "20Gi")

    await sandbox.client.delete(run_path("young"))
    await sandbox.until(lambda: scan.deleted)
    sandbox.finish(old)
    await succeed(sandbox, "old")

    await sandbox.until(lambda: rival.bound)
    assert not scan.bound
    assert sandbox.pods(task="build")[0].bound < rival.bound


async def test_nothing_is_lent_with_overcommit_one(sandbox):
    await sandbox.start_controller("--overcommit=1")
    await sandbox.apply(storage_class(), node("a", "32Gi"), build("old"))
    old = await sandbox.running("clone", run="old")
    await sandbox.apply(build("young", first=0.1))

    assert "memory 20Gi" in await waiting(sandbox, "young", "NoRoom")
    assert held(sandbox) == memory("20Gi")
    sandbox.finish(old)
    await succeed(sandbox, "old", "young")


async def test_odd_run_stops_no_other_and_logs_have_no_parameter_values(sandbox):
    controller = await sandbox.start_controller("--log-level=debug")
    await sandbox.apply(storage_class(), node("a", "32Gi"))
    odd = pipeline_run("odd", task("t", workspace="src"), status="PipelineRunPending")
    odd["spec"]["workspaces"] = "not a list"
    await sandbox.apply(odd, build(first=0.1, params=[{"name": "token", "value": "hunter2"}]))
    await succeed(sandbox, "run")
    await sandbox.client.delete(run_path("odd"))
    await nothing_left(sandbox)

    lines = [json.loads(line) for line in controller.process.log().splitlines()]
    assert any(line["message"] == "object ignored" and line["object"] == "odd" for line in lines)
    assert "hunter2" not in controller.process.log()
