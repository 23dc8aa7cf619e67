"""Learning, with a real API server: what is asked, what is written, and what happens when either fails."""

import pytest

from moorage.kube.histories import DEFINITION, definition
from moorage.kube.paths import path
from moorage.model.samples import API_VERSION, PLURAL
from moorage.model.sizes import Subject
from moorage.sandbox import names
from moorage.sandbox.plane import DEFINITIONS
from tests.cli.inspection.commands import data
from tests.controller.support import Scraper, overlap, succeed, waiting
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, storage_class, task

RECORDS = path(API_VERSION, PLURAL, "default")


def hungry(name, uses="6Gi", seconds=3, workspace="src", pipeline="app", limit=None, retries=0, **more):
    build = task("build", workspace=workspace, seconds=seconds, retries=retries)
    build["taskSpec"]["metadata"]["annotations"][names.MEMORY] = uses
    if limit:
        build["taskSpec"]["steps"][0]["computeResources"] = {"requests": {"memory": "1Gi"}, "limits": {"memory": limit}}
    return pipeline_run(name, build, annotations={"moorage.dev/sizes-key": pipeline}, **more)


async def learned(sandbox, runs=1):
    async def build():
        tasks = (await data(sandbox, "sizes"))["tasks"]
        return next((each for each in tasks if each["runs"] == runs), None)

    return await sandbox.until(build)


def record(pipeline="app", **fields):
    meta = {"name": Subject(pipeline).record_name, "namespace": "default"}
    return {"apiVersion": API_VERSION, "kind": "PipelineHistory", "metadata": meta, "pipeline": pipeline, **fields}


@pytest.mark.parametrize("workspace", [pytest.param("src", marks=pytest.mark.quick), ()], ids=["claim", "no claim"])
async def test_builds_take_turns_by_what_an_earlier_leader_has_learned_from_a_pruned_run(sandbox, workspace):
    first = await sandbox.start_controller()
    await sandbox.apply(storage_class(), node("a", "10Gi"), hungry("first", workspace=workspace))
    assert (await learned(sandbox))["memory"] == "6759Mi"
    await sandbox.client.delete(path("tekton.dev/v1", "pipelineruns", "default", "first"))
    await first.process.stop()
    await sandbox.start_controller()

    await sandbox.apply(hungry("one", seconds=FOREVER, workspace=workspace))
    one = await sandbox.running("build", run="one")
    await sandbox.apply(hungry("two", seconds=0.1, workspace=workspace))
    assert "up to 6.6Gi of memory, as learned from 1 run of app" in await waiting(sandbox, "two", "LearnedSize")
    sandbox.finish(one)
    await succeed(sandbox, "one", "two")

    [two] = sandbox.pods(run="two", role="task")
    assert not overlap(one, two) and not two.requests


async def test_learning_takes_one_write_a_run_and_asks_only_where_its_own_tasks_run(sandbox, proxy):
    asked, scraper = [], Scraper()
    proxy.before = lambda request, body: asked.append(request) if "metrics.k8s.io" in request.path else None
    await sandbox.start_controller(scraper.flag, "--namespace-selector=team!=other", kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "64Gi"), namespace("other", {"team": "other"}))
    await sandbox.apply(hungry("theirs", namespace="other"))
    await succeed(sandbox, "theirs")
    assert not asked

    for runs, (name, uses) in enumerate([("first", "2Gi"), ("second", "2Gi"), ("third", "4Gi")], 1):
        await sandbox.apply(hungry(name, uses))
        await learned(sandbox, runs)

    assert {(each.path, each.query["labelSelector"]) for each in asked} == {
        ("/apis/metrics.k8s.io/v1beta1/namespaces/default/pods", "tekton.dev/taskRun")
    }
    assert [method for method, where in proxy.writes if PLURAL in where] == ["POST", "PUT", "PUT"]
    assert await scraper.value("moorage_sized_tasks") == 1
    outcomes = ("unsized", "within", "exceeded")
    assert [await scraper.value("moorage_task_sizes_total", outcome=each) for each in outcomes] == [1, 1, 1]


@pytest.mark.parametrize("status", [403, 404, 503])
async def test_without_the_metrics_api_an_eviction_teaches_the_size(sandbox, proxy, status):
    proxy.before = lambda request, body: "metrics.k8s.io" in request.path and status
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("small", "8Gi"), hungry("first", "12Gi"))
    assert (await learned(sandbox))["seconds"] is None

    await sandbox.apply(node("large", "16Gi"), *(node(f"small-{n}", "8Gi", cpu="64") for n in range(3)))
    await sandbox.apply(hungry("second", "12Gi", seconds=0.1))
    await succeed(sandbox, "second")


async def test_task_that_is_killed_at_its_limit_is_sized_at_that_limit(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "16Gi"), hungry("first", limit="4Gi"))

    size = await learned(sandbox)
    assert (size["memory"], size["memoryLimit"], size["requests"]["memory"]) == ("4Gi", "4Gi", "1Gi")


async def test_task_run_by_itself_is_learned_and_placed(sandbox, controller):
    def alone(name):
        spec = hungry(name, "12Gi", workspace=())["spec"]["pipelineSpec"]["tasks"][0]["taskSpec"]
        meta = {"name": name, "namespace": "default", **spec.pop("metadata")}
        return {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": meta, "spec": {"taskSpec": spec}}

    await sandbox.apply(node("large", "16Gi"), alone("scan-1"))
    assert (await learned(sandbox))["task"] == "scan"
    await sandbox.apply(*(node(f"small-{n}", "8Gi", cpu="64") for n in range(3)), alone("scan-2"), alone("scan-3"))
    await succeed(sandbox, "scan-2", "scan-3")


@pytest.mark.parametrize(
    "damage",
    [
        {"sizes": {"build": {"typical": "lots"}}, "lastRun": "2030-01-01T00:00:00Z"},
        {"sizes": {"build": {"memory": -1}}, "tasks": {"build": {"samples": [["run"]]}}},
        {"sizes": {"build": {"typical": 10**18}}, "lastRun": "yesterday"},
    ],
)
async def test_damaged_record_costs_only_its_own_history(sandbox, damage):
    await sandbox.apply(storage_class(), node("a", "16Gi"), record(**damage))
    assert (await data(sandbox, "sizes"))["damaged"] == [f"default/{Subject('app').record_name}"]
    await sandbox.start_controller()
    await sandbox.apply(hungry("run"))

    await succeed(sandbox, "run")
    assert (await learned(sandbox))["memory"] == "6759Mi"


async def test_new_leader_deletes_the_records_that_have_expired(sandbox):
    await sandbox.apply(record("old", lastRun="2020-01-01T00:00:00Z"), record("undated"))
    await sandbox.start_controller()

    async def left():
        return [each["pipeline"] for each in await sandbox.client.items(RECORDS)] == ["undated"]

    await sandbox.until(left)


async def test_controller_without_its_manifests_makes_the_kind(sandbox, uninstalled):
    await sandbox.start_controller()
    await sandbox.apply(storage_class(), node("a", "16Gi"), hungry("run"))

    made = await sandbox.client.get(f"{DEFINITIONS}/{DEFINITION}")
    assert made["spec"]["versions"] == definition()["spec"]["versions"]
    await learned(sandbox)
