"""The stand-in gives runs the life cycle that Tekton gives them."""

import base64
import json

import pytest

from moorage.kube.paths import path, path_of
from moorage.sandbox import names
from moorage.sandbox.standin.conditions import condition_of
from moorage.tekton.claims import template_claim_name
from tests.sandbox.manifests import FOREVER, node, pipeline_run, storage_class, task

TASK_RUNS = path("tekton.dev/v1", "taskruns", "default")
CUSTOM_RUNS = path("tekton.dev/v1beta1", "customruns", "default")
REQUESTS = path("resolution.tekton.dev/v1beta1", "resolutionrequests", "default")
QUICK = {"steps": [{"name": "work", "image": "busybox", "command": ["sleep"], "args": ["0"]}]}


@pytest.fixture
async def cluster(sandbox):
    await sandbox.apply(node("only", memory="64Gi"), storage_class())
    return sandbox


def tekton(kind, name, spec, **metadata):
    return {"apiVersion": "tekton.dev/v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def skipped(run):
    return {entry["name"]: entry["reason"] for entry in run.manifest["status"].get("skippedTasks", ())}


def with_results(name, results, **declared):
    source = task(name)
    source["taskSpec"]["results"] = [{"name": key, "type": shape} for key, shape in declared.items()]
    source["taskSpec"]["metadata"]["annotations"][names.RESULTS] = json.dumps(results)
    return source


async def reason_of(cluster, name, collection=TASK_RUNS):
    return condition_of(await cluster.client.find(f"{collection}/{name}") or {}).reason


async def until_reason(cluster, name, reason, collection=TASK_RUNS):
    async def reached():
        return await reason_of(cluster, name, collection) == reason

    await cluster.until(reached)


async def test_run_makes_task_runs_pods_and_claims_as_tekton_names_them(cluster):
    manifest = pipeline_run(
        "build",
        task("clone", workspace="src", seconds=0.2),
        task("test", workspace="src", after="clone"),
        annotations={"team": "web", "tekton.dev/auto-cleanup-pvc": "true"},
    )
    manifest["metadata"]["labels"] = {"app": "shop"}
    await cluster.apply(manifest)

    [run] = await cluster.ended("build")

    clone, test = cluster.pods()
    assert (run.reason, run.message) == ("Succeeded", "Tasks Completed: 2 (Failed: 0, Cancelled 0), Skipped: 0")
    assert (clone.name, test.name) == ("build-clone-pod", "build-test-pod")
    assert clone.ended < test.created
    task_run = await cluster.client.get(f"{TASK_RUNS}/build-clone")
    assert clone.labels == {
        "app": "shop",
        "app.kubernetes.io/managed-by": "tekton-pipelines",
        "tekton.dev/memberOf": "tasks",
        "tekton.dev/pipeline": "build",
        "tekton.dev/pipelineRun": "build",
        "tekton.dev/pipelineRunUID": run.uid,
        "tekton.dev/pipelineTask": "clone",
        "tekton.dev/taskRun": "build-clone",
        "tekton.dev/taskRunUID": task_run["metadata"]["uid"],
    }
    assert clone.annotations["team"] == "web"
    assert clone.manifest["spec"]["containers"][0]["args"][-4:] == ["-entrypoint", "sleep", "--", "0.2"]
    assert clone.manifest["metadata"]["ownerReferences"][0]["uid"] == task_run["metadata"]["uid"]
    assert task_run["metadata"]["ownerReferences"][0]["uid"] == run.uid
    assert task_run["status"]["podName"] == clone.name
    status = run.manifest["status"]
    assert [child["name"] for child in status["childReferences"]] == ["build-clone", "build-test"]
    assert status["startTime"] <= status["completionTime"]
    # With coschedule disabled, Tekton leaves the claim whatever the annotation says.
    [name] = clone.claims
    claim = await cluster.client.get(path("v1", "persistentvolumeclaims", "default", name))
    assert name == template_claim_name(manifest["spec"]["workspaces"][0], run.uid)
    assert claim["metadata"]["ownerReferences"][0]["uid"] == run.uid
    assert "deletionTimestamp" not in claim["metadata"]


async def test_failures_are_retried_ignored_or_stop_the_run(cluster):
    on_failure = [{"input": "$(tasks.status)", "operator": "in", "values": ["Failed"]}]
    on_success = [{"input": "$(tasks.bad.status)", "operator": "in", "values": ["Succeeded"]}]
    await cluster.apply(
        pipeline_run("retried", task("flaky", fail_attempts=2, retries=2)),
        pipeline_run("ignored", task("bad", fail_attempts=9, onError="continue"), task("next", after="bad")),
        pipeline_run(
            "stopped",
            task("bad", fail_attempts=9, retries=1),
            task("next", after="bad"),
            final=[task("alert", when=on_failure), task("cheer", when=on_success)],
        ),
    )

    retried, ignored, stopped = await cluster.ended("retried", "ignored", "stopped")

    assert retried.succeeded
    assert [pod.name[13:] for pod in cluster.pods(task="flaky")] == ["-pod", "-pod-retry1", "-pod-retry2"]
    earlier = (await cluster.client.get(f"{TASK_RUNS}/retried-flaky"))["status"]["retriesStatus"]
    assert [status["podName"] for status in earlier] == ["retried-flaky-pod", "retried-flaky-pod-retry1"]
    assert ignored.succeeded
    assert await reason_of(cluster, "ignored-bad") == "FailureIgnored"
    assert await reason_of(cluster, "ignored-next") == "Succeeded"
    assert stopped.reason == "Failed"
    assert skipped(stopped) == {"next": "PipelineRun was stopping", "cheer": "When Expressions evaluated to false"}
    assert await reason_of(cluster, "stopped-alert") == "Succeeded"


async def test_results_decide_matrices_and_skips(cluster):
    uses = {"params": [{"name": "p", "value": "$(tasks.off.results.tag)"}]}
    off = with_results("off", {}, tag="string")
    off["when"] = [{"input": "$(tasks.list.results.go)", "operator": "in", "values": ["yes"]}]
    await cluster.apply(
        pipeline_run(
            "fan",
            with_results("list", {"all": ["a", "b", "c"], "go": "no"}, all="array", go="string"),
            task("each", matrix={"params": [{"name": "item", "value": "$(tasks.list.results.all[*])"}]}),
            off,
            task("ordered", after="off"),
            task("needy", **uses),
            task("dragged", after="needy"),
        )
    )

    [run] = await cluster.ended("fan")

    assert run.reason == "Completed"
    assert sorted(pod.name for pod in cluster.pods(task="each")) == [f"fan-each-{n}-pod" for n in range(3)]
    assert (await cluster.client.get(f"{TASK_RUNS}/fan-each-2"))["spec"]["params"] == [{"name": "item", "value": "c"}]
    assert skipped(run) == {
        "off": "When Expressions evaluated to false",
        "needy": "Results were missing",
        "dragged": "Parent Tasks were skipped",
    }


@pytest.mark.parametrize(
    ("wish", "first", "finally_runs"),
    [
        ("Cancelled", "TaskRunCancelled", False),
        ("CancelledRunFinally", "TaskRunCancelled", True),
        ("StoppedRunFinally", "Succeeded", True),
    ],
)
async def test_run_is_cancelled_or_stopped(cluster, wish, first, finally_runs):
    tasks = task("first", seconds=FOREVER), task("second", after="first")
    [created] = await cluster.apply(pipeline_run("run", *tasks, final=[task("tidy")]))
    pod = await cluster.running("first")

    await cluster.client.patch(path_of(created), {"spec": {"status": wish}})
    if first == "Succeeded":
        await cluster.until(lambda: cluster.runs(reason="StoppedRunningFinally"))
        cluster.finish(pod)

    [run] = await cluster.ended("run")
    await until_reason(cluster, "run-first", first)
    assert run.reason == "Cancelled"
    assert not cluster.pods(task="second")
    assert bool(cluster.pods(task="tidy")) == finally_runs
    await cluster.until(lambda: bool(pod.deleted) == (first == "TaskRunCancelled"))


async def test_timeouts_end_a_task_the_tasks_or_the_run(cluster):
    await cluster.apply(
        pipeline_run("one", task("slow", seconds=FOREVER, timeout="2s")),
        pipeline_run("part", task("slow", seconds=FOREVER), final=[task("tidy")], timeouts={"tasks": "2s"}),
        pipeline_run("whole", task("slow", seconds=FOREVER), final=[task("never")], timeouts={"pipeline": "2s"}),
    )

    runs = await cluster.ended("one", "part", "whole")

    assert [run.reason for run in runs] == ["Failed", "PipelineRunTimeout", "PipelineRunTimeout"]
    assert await reason_of(cluster, "one-slow") == "TaskRunTimeout"
    assert await reason_of(cluster, "part-tidy") == "Succeeded"
    await cluster.until(lambda: all(pod.deleted for pod in cluster.pods(task="slow")))
    assert not cluster.pods(task="never")


async def test_pending_run_starts_only_when_released(cluster):
    [created] = await cluster.apply(pipeline_run("queued", task("work", workspace="src"), status="PipelineRunPending"))
    [run] = await cluster.until(lambda: cluster.runs(reason="PipelineRunPending"))
    assert "startTime" not in run.manifest["status"]
    assert not await cluster.client.items(TASK_RUNS)

    await cluster.client.patch(path_of(created), {"spec": {"status": None}})

    assert (await cluster.ended("queued"))[0].succeeded


async def test_task_run_alone_gets_its_own_claim_and_ends_before_its_sidecar(cluster):
    template = pipeline_run("x", task("x", workspace="src"))["spec"]["workspaces"]
    spec = task("x", workspace="src", linger=FOREVER)["taskSpec"]
    await cluster.apply(tekton("Task", "serve", spec, annotations=spec.pop("metadata")["annotations"]))
    await cluster.apply(tekton("TaskRun", "alone", {"taskRef": {"name": "serve"}, "workspaces": template}))

    [run] = await cluster.ended("alone")

    [pod] = cluster.pods()
    assert run.succeeded
    assert (pod.phase, pod.labels["tekton.dev/task"]) == ("Running", "serve")
    assert pod.claims == (template_claim_name(template[0], run.uid),)


async def test_pod_deleted_before_it_ran_is_made_again(cluster):
    await cluster.apply(pipeline_run("run", task("huge", memory="100Gi")))
    await until_reason(cluster, "run-huge", "ExceededNodeResources")

    await cluster.client.delete(path("v1", "pods", "default", "run-huge-pod"))

    again = await cluster.until(lambda: cluster.pods()[1:])
    assert [pod.name for pod in again] == ["run-huge-pod"]


async def test_task_run_over_quota_sleeps_until_it_is_updated(cluster):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "0"}}}
    await cluster.apply(quota, pipeline_run("run", task("work")))
    await until_reason(cluster, "run-work", "ExceededResourceQuota")
    await cluster.holds_for(lambda: not cluster.pods(), 0.3)

    await cluster.client.delete(path_of(quota))
    await cluster.holds_for(lambda: not cluster.pods(), 1)
    await cluster.client.patch(f"{TASK_RUNS}/run-work", {"metadata": {"annotations": {"woken": "1"}}})

    assert (await cluster.ended("run"))[0].succeeded


async def test_custom_tasks_wait_for_their_duration_or_an_approval(cluster):
    wait = {"name": "wait", "taskRef": {"apiVersion": "example.dev/v1", "kind": "Wait"}}
    wait["params"] = [{"name": "duration", "value": "100ms"}]
    gate = {"name": "gate", "runAfter": ["wait"], "taskRef": {"apiVersion": "example.dev/v1", "kind": "ApprovalTask"}}
    deploy = task("deploy", params=[{"name": "by", "value": "$(tasks.gate.results.approver)"}])
    await cluster.apply(pipeline_run("run", wait, gate, deploy))
    await until_reason(cluster, "run-gate", "Running", CUSTOM_RUNS)
    await cluster.holds_for(lambda: not cluster.pods(), 1.2)

    approved = {"status": {"conditions": [{"type": "Succeeded", "status": "True", "reason": "Approved"}]}}
    await cluster.client.patch(f"{CUSTOM_RUNS}/run-gate/status", approved)

    assert (await cluster.ended("run"))[0].succeeded
    assert [pod.task for pod in cluster.pods()] == ["deploy"]


async def test_child_pipeline_is_a_run_of_its_own_on_its_parents_claim(cluster):
    inner = {"workspaces": [{"name": "data"}], "tasks": [task("inner", workspace="data")]}
    child = {"name": "child", "pipelineSpec": inner, "workspaces": [{"name": "data", "workspace": "src"}]}
    await cluster.apply(pipeline_run("root", task("first", workspace="src"), {**child, "runAfter": ["first"]}))
    run = cluster.view.runs

    [root] = await cluster.ended("root")

    first, inner = cluster.pods()
    assert root.succeeded
    assert (inner.name, inner.claims) == ("root-child-inner-pod", first.claims)
    assert run.get("root-child", "default")["metadata"]["ownerReferences"][0]["uid"] == root.uid


async def test_references_are_resolved_or_fail_the_run(cluster):
    def by(resolver, **params):
        ref = {"resolver": resolver, "params": [{"name": key, "value": value} for key, value in params.items()]}
        return {"name": "work", "taskRef": ref}

    await cluster.apply(
        tekton("Task", "shared", QUICK, namespace="kube-public"),
        pipeline_run("near", by("cluster", kind="task", name="shared", namespace="kube-public")),
        pipeline_run("far", by("git", pathInRepo="lint.yaml")),
        pipeline_run("lost", task("first"), {"name": "work", "taskRef": {"name": "absent"}}),
    )
    await cluster.until(lambda: cluster.runs(name="far", reason="ResolvingTaskRef"))
    [request] = await cluster.client.items(REQUESTS, {"labelSelector": "resolution.tekton.dev/type=git"})
    data = base64.b64encode(json.dumps(tekton("Task", "lint", QUICK)).encode()).decode()
    await cluster.client.patch(f"{path_of(request)}/status", {"status": {"data": data}})

    runs = await cluster.ended("near", "far", "lost")

    assert [run.reason for run in runs] == ["Succeeded", "Succeeded", "CouldntGetTask"]
    assert sorted(pod.labels["tekton.dev/task"] for pod in cluster.pods()) == ["lint", "shared"]


async def test_malformed_run_fails_alone(cluster):
    await cluster.apply(tekton("PipelineRun", "odd", {"pipelineSpec": {"tasks": 3}}), pipeline_run("fine", task("a")))

    odd, fine = await cluster.ended("odd", "fine")

    assert (odd.reason, fine.reason) == ("PipelineValidationFailed", "Succeeded")
    assert "spec.pipelineSpec.tasks" in odd.message


async def test_runs_go_on_through_restarts(cluster):
    chain = [task(f"t{n}", after=[f"t{n - 1}"] if n else []) for n in range(3)]
    runs = [f"run-{n}" for n in range(8)]
    await cluster.apply(*(pipeline_run(name, *chain) for name in runs))
    await cluster.until(cluster.pods)
    await cluster.stop_tekton()
    cluster.start_tekton()
    await cluster.until(lambda: cluster.pods(task="t1"))

    await cluster.plane.restart_api_server()

    assert all(run.succeeded for run in await cluster.ended(*runs, timeout=90))
    assert len(cluster.pods()) == 24
