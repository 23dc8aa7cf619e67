"""A template's claim goes when its run ends, or never."""

import time

import pytest

from moorage.kube.paths import path
from moorage.model.tasks import Mode
from moorage.model.times import parse_time
from tests.controller.support import run_path, succeed, waiting
from tests.sandbox.manifests import FOREVER, node, pipeline_run, storage_class, task

ENABLED, MARK = "moorage.dev/enabled", "moorage.dev/delete-with-run"
AUTO_CLEANUP = "tekton.dev/auto-cleanup-pvc"
FLAGS = ("--take-over", f"--namespace-selector={ENABLED}=true", "--coschedule=pipelineruns")


def short(name, seconds=0.1, **more):
    return pipeline_run(name, task("work", workspace="src", seconds=seconds), **more)


async def enable(sandbox):
    await sandbox.client.patch(path("v1", "namespaces", name="default"), {"metadata": {"labels": {ENABLED: "true"}}})


def owners(sandbox):
    whole = (claim["metadata"] for claim in sandbox.view.claims if "deletionTimestamp" not in claim["metadata"])
    return {meta["ownerReferences"][0]["name"] for meta in whole}


def marked(sandbox):
    return [claim for claim in sandbox.view.claims if MARK in claim["metadata"].get("annotations", {})]


async def later_claim_is_deleted(sandbox):
    """By then the leader has looked at every earlier run too."""
    await sandbox.apply(short("later", mode="pipelineruns"))
    await succeed(sandbox, "later")
    await sandbox.until(lambda: "later" not in owners(sandbox))


@pytest.mark.parametrize("assistant", [Mode.DISABLED, Mode.WORKSPACES])
async def test_claim_that_outlived_its_run_survives_a_label_pruning_and_a_new_leader(sandbox, assistant):
    await sandbox.switch_assistant(assistant)
    controller = await sandbox.start_controller(*FLAGS)
    await sandbox.apply(storage_class(), node("a"), short("kept"))
    await succeed(sandbox, "kept")

    await enable(sandbox)
    await sandbox.client.delete(path("tekton.dev/v1", "taskruns", "default"))
    await controller.restart()

    await later_claim_is_deleted(sandbox)
    assert owners(sandbox) == {"kept"}


async def test_run_in_flight_keeps_its_claim_when_the_default_mode_changes(sandbox, controller):
    await sandbox.apply(storage_class(), node("a"), short("kept", FOREVER))
    work = await sandbox.running("work")
    await sandbox.until(lambda: time.time() > parse_time(work.manifest["metadata"]["creationTimestamp"]) + 1)

    await controller.process.stop()
    await sandbox.start_controller("--coschedule=pipelineruns")
    sandbox.finish(work)

    await succeed(sandbox, "kept")
    await later_claim_is_deleted(sandbox)
    assert owners(sandbox) == {"kept"}


async def test_owner_can_save_a_claim_while_its_run_is_in_flight(sandbox, controller):
    await sandbox.apply(storage_class(), node("a"), short("kept", FOREVER, annotations={AUTO_CLEANUP: "true"}))
    work = await sandbox.running("work")
    await sandbox.until(lambda: marked(sandbox))

    await sandbox.client.patch(run_path("kept"), {"metadata": {"annotations": {AUTO_CLEANUP: "false"}}})
    await sandbox.until(lambda: not marked(sandbox))
    sandbox.finish(work)

    await succeed(sandbox, "kept")
    await later_claim_is_deleted(sandbox)
    assert owners(sandbox) == {"kept"}


async def test_isolation_and_clean_up_outlast_the_assistant(sandbox):
    await sandbox.switch_assistant(Mode.ISOLATE)
    controller = await sandbox.start_controller("--take-over")
    await sandbox.switch_assistant(Mode.DISABLED)
    await controller.restart()

    await sandbox.apply(storage_class(), node("a"), short("first", FOREVER))
    work = await sandbox.running("work")
    await sandbox.apply(short("second"))
    await waiting(sandbox, "second", "Isolated")
    sandbox.finish(work)

    await succeed(sandbox, "first", "second")
    await sandbox.until(lambda: not len(sandbox.view.claims))
