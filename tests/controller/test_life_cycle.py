"""However Tekton ends a run, nothing of Moorage's is left."""

import pytest

from moorage.model import names
from tests.controller.support import build, nodes_of, nothing_left, refused, run_path, succeed, until_held, waiting
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, pod, storage_class, task


@pytest.mark.quick
async def test_retry_keeps_its_room(sandbox, controller):
    flaky = task("flaky", "20Gi", "src", seconds=FOREVER, retries=1)
    await sandbox.apply(storage_class(), node("a", "32Gi"), pipeline_run("run", flaky))
    first = await sandbox.running("flaky")
    await sandbox.apply(pod("rival", "20Gi"))
    await refused(sandbox, name="rival")
    sandbox.finish(first, failed=True)

    sandbox.finish(await sandbox.running("flaky", name="run-flaky-pod-retry1"))
    await succeed(sandbox, "run")


async def test_every_kind_of_end_leaves_nothing_behind(sandbox):
    await sandbox.start_controller("--coschedule=pipelineruns")
    await sandbox.apply(storage_class(), node("a", "256Gi"), namespace("doomed"))
    final = [task("report", "1Gi", "src")]
    placed = {name: build(name, final=final) for name in ("cancelled", "stopped", "failed", "deleted")}
    placed["gone"] = build("gone", namespace="doomed")
    unplaced = [build("late", "500Gi", timeouts={"pipeline": "3s"}), build("given-up", "500Gi")]
    await sandbox.apply(*placed.values(), *unplaced, build("pending", status="PipelineRunPending"))
    clones = {name: await sandbox.running("clone", run=name) for name in placed}
    await waiting(sandbox, "given-up", "NoSuitableNode")

    for name, status in (("cancelled", "Cancelled"), ("given-up", "Cancelled"), ("stopped", "StoppedRunFinally")):
        await sandbox.client.patch(run_path(name), {"spec": {"status": status}})
    # Three runs still need 20Gi, and the stopped one only the room of its last task.
    await until_held(sandbox, "61Gi")
    sandbox.finish(clones["stopped"])
    sandbox.finish(clones["failed"], failed=True)
    await sandbox.client.delete(run_path("deleted"))
    await sandbox.client.delete("/api/v1/namespaces/doomed")
    await sandbox.ended("cancelled", "stopped", "failed", "late", "given-up")
    await nothing_left(sandbox)

    await sandbox.until(lambda: not len(sandbox.view.claims))
    assert {pod.run for pod in sandbox.pods(task="report") if pod.started} == {"stopped", "failed"}
    assert not any("pending" in pod.annotations.get(names.SERVES, "") for pod in sandbox.pods())


async def test_mode_can_change_in_the_middle_of_a_run(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "64Gi"))
    later = task("clone", workspace="src", seconds=FOREVER), task("scan", "8Gi", after="clone")
    await sandbox.apply(build("off"), pipeline_run("whole", *later))
    clones = [await sandbox.running("clone", run=name) for name in ("off", "whole")]
    await until_held(sandbox, "20Gi")

    for name, mode in (("off", "disabled"), ("whole", "pipelineruns")):
        await sandbox.client.patch(run_path(name), {"metadata": {"annotations": {names.MODE: mode}}})
    await until_held(sandbox, "8Gi")
    for clone in clones:
        sandbox.finish(clone)
    await succeed(sandbox, "off", "whole")

    assert set(nodes_of(sandbox)) == {"clone", "build", "scan"}
    await sandbox.until(lambda: len(sandbox.view.claims) == 1)


async def test_what_a_run_is_told_stays_out_of_its_task_runs_and_pods(sandbox, controller):
    """Tekton Chains signs a TaskRun's annotations."""
    await sandbox.apply(storage_class(), node("small", "8Gi"), build(first=0.1, annotations={"team": "kept"}))
    await waiting(sandbox, "run", "NoSuitableNode")
    await sandbox.apply(node("large", "32Gi"))
    await succeed(sandbox, "run")

    assert "NoSuitableNode" in (await sandbox.client.get(run_path("run")))["metadata"]["annotations"][names.LAST_WAIT]
    parts = [*sandbox.view.task_runs, *(each.manifest for each in sandbox.pods(role="task"))]
    assert len(parts) == 4
    for notes in (part["metadata"]["annotations"] for part in parts):
        assert notes["team"] == "kept" and not {names.WAITING, names.LAST_WAIT} & notes.keys()
