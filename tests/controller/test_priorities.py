"""Only a task preempts, and only when it would have under the assistant."""

import pytest

from moorage.model.tasks import Mode
from tests.controller.support import build, holds, nodes_of, priority_class, refused, succeed, until_held
from tests.sandbox.manifests import FOREVER, node, pipeline_run, pod, storage_class, task

URGENT = {"taskRunTemplate": {"podTemplate": {"priorityClassName": "urgent"}}}


@pytest.fixture(autouse=True)
async def classes(sandbox):
    await sandbox.apply(storage_class(), priority_class("urgent", 1000), priority_class("placeholder", -5))


async def resident(sandbox, memory, **spec):
    await sandbox.apply(pod("resident", memory, **spec))
    return (await sandbox.until(lambda: sandbox.pods(name="resident", running=True)))[0]


@pytest.mark.parametrize("flags", [(), ("--always-scout",), ("--autoscaler=present",)], ids=" ".join)
@pytest.mark.parametrize("ends_in_time", [True, False])
async def test_urgent_run_preempts_only_when_its_large_task_is_due(sandbox, flags, ends_in_time):
    await sandbox.start_controller(*flags)
    await sandbox.apply(node("a", "32Gi"))
    other = await resident(sandbox, "20Gi")
    await sandbox.apply(build(**URGENT))
    clone = await sandbox.running("clone")
    await sandbox.until(lambda: holds(sandbox))
    assert not other.deleted

    if ends_in_time:
        sandbox.finish(other)
        await sandbox.until(lambda: other.finished)
    sandbox.finish(clone)

    await succeed(sandbox, "run")
    assert bool(other.deleted) != ends_in_time


async def test_run_takes_a_placeholders_room_without_waiting_for_a_node(sandbox):
    await sandbox.start_controller("--autoscaler=present")
    await sandbox.apply(node("a", "32Gi"))
    placeholder = await resident(sandbox, "20Gi", priorityClassName="placeholder")

    await sandbox.apply(build(first=0.1))

    await succeed(sandbox, "run")
    assert placeholder.deleted


async def test_urgent_run_goes_where_it_need_preempt_nothing(sandbox, controller):
    await sandbox.apply(node("a", "64Gi"))
    other = await resident(sandbox, "50Gi")
    await sandbox.apply(node("b", "24Gi"), build(first=0.1, **URGENT))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "b", "build": "b"} and not other.deleted


@pytest.mark.parametrize("victim", ["task", "pod"])
@pytest.mark.quick
async def test_held_room_makes_neither_the_assistant_nor_a_free_task_preempt(sandbox, victim):
    await sandbox.switch_assistant(Mode.WORKSPACES)
    await sandbox.start_controller("--take-over")
    await sandbox.apply(node("a", "32Gi"))
    if victim == "task":
        await sandbox.apply(pipeline_run("other", task("compile", "20Gi", "src", seconds=FOREVER)))
    other = await (sandbox.running("compile") if victim == "task" else resident(sandbox, "20Gi"))
    clone, lint = task("clone", workspace="src", seconds=0.1), task("lint", "4Gi", after="clone", seconds=FOREVER)

    await sandbox.apply(pipeline_run("run", clone, lint, task("link", "20Gi", "src", after="lint"), **URGENT))
    lint = await sandbox.running("lint")

    assert not other.deleted
    sandbox.finish(other)
    await sandbox.until(lambda: other.finished)
    sandbox.finish(lint)
    await succeed(sandbox, "run")


async def test_hold_keeps_out_its_runs_own_priority_where_nothing_could_be_preempted(sandbox, controller):
    await sandbox.apply(node("a", "32Gi"), build(**URGENT))
    await until_held(sandbox, "20Gi")

    await sandbox.apply(pod("rival", "20Gi", priorityClassName="urgent"))
    await refused(sandbox, name="rival")

    sandbox.finish(await sandbox.running("clone"))
    await succeed(sandbox, "run")
