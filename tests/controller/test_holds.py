"""Room is kept however a task ends, and holds change without getting in their own run's way."""

import math
from functools import partial
from pathlib import Path

import pytest
import yaml

from moorage.controller.replica import kubernetes_minor
from moorage.kube.paths import path_of
from moorage.model import names
from tests.controller.proxy import is_placement
from tests.controller.support import (
    build,
    forbid,
    held,
    holds,
    memory,
    nodes_of,
    refused,
    succeed,
    told,
    until_covered,
    until_held,
)  # fmt: skip
from tests.sandbox.manifests import FOREVER, node, pipeline_run, pod, storage_class, task


def chain(*sizes, **fields):
    """The tasks t0, t1 and so on, each of which lasts until the test ends it."""
    tasks = (task(f"t{i}", size, "src", [f"t{i - 1}"][:i], FOREVER, **fields) for i, size in enumerate(sizes))
    return pipeline_run("run", *tasks)


def refuse_placements(request, body):
    return 503 if is_placement(request) else None


async def finish_in_turn(sandbox, *tasks):
    for name in tasks:
        sandbox.finish(await sandbox.running(name))


@pytest.mark.quick
async def test_room_is_held_from_the_kubelets_warning(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), chain("20Gi", None, "20Gi"))
    first = await sandbox.running("t0")
    await sandbox.until(lambda: not held(sandbox))
    sandbox.kubelets.teardown = math.inf
    sandbox.finish(first)

    await until_held(sandbox, "20Gi")
    assert first.live
    sandbox.kubelets.reset_times()
    sandbox.finish(first)
    await finish_in_turn(sandbox, "t1", "t2")
    await succeed(sandbox, "run")


async def test_next_task_is_nominated_while_the_one_before_it_winds_down(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), chain("20Gi", "20Gi"))
    first = await sandbox.running("t0")
    sandbox.kubelets.teardown = math.inf
    sandbox.finish(first)

    [second] = await sandbox.until(lambda: sandbox.pods(task="t1", nominated_node="a"))
    assert first.live and not second.ungated
    sandbox.kubelets.reset_times()
    sandbox.finish(first)
    await finish_in_turn(sandbox, "t1")
    await succeed(sandbox, "run")


@pytest.mark.parametrize("end", ["success", "failure with no warning", "deletion"])
async def test_pending_rival_gets_no_room_though_moorage_cannot_write_when_a_task_ends(sandbox, proxy, end):
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "32Gi"), chain("20Gi", "20Gi", retries=1))
    first = await sandbox.running("t0")
    await sandbox.apply(pod("rival", "20Gi"))
    rival = await refused(sandbox, name="rival")
    await until_covered(sandbox, "20Gi")

    proxy.before = refuse_placements
    if end == "deletion":
        await sandbox.client.delete(path_of(first.manifest), grace=0)
    else:
        sandbox.finish(first, failed=end != "success", abruptly=end != "success")
    await sandbox.until(lambda: not first.live)
    # The scheduler sees pods in order, so it refuses this one knowing that the task has ended.
    await sandbox.apply(pod("late", "20Gi"))
    late = await refused(sandbox, name="late")
    proxy.before = lambda request, body: None
    await finish_in_turn(sandbox, *(["t1"] if end == "success" else ["t0", "t1"]))
    await succeed(sandbox, "run")

    await sandbox.until(lambda: rival.bound or late.bound)
    assert sandbox.pods(task="t1")[0].bound < (rival.bound or late.bound)


async def test_scheduler_refuses_no_task_because_of_its_own_groups_hold(sandbox, controller):
    given = yaml.safe_load_all(Path(__file__).with_name("fan-out.yaml").read_text())
    await sandbox.apply(storage_class(), *given)
    await succeed(sandbox, "fan")

    tasks = {each.uid for each in sandbox.pods(role="task")}
    await sandbox.until(lambda: tasks <= {event.uid for event in sandbox.events(reason="Scheduled")})
    assert len(tasks) == 7 and sandbox.pods(role="hold")
    assert [event for event in sandbox.events(reason="FailedScheduling") if event.uid in tasks] == []


@pytest.mark.parametrize("allowed", [True, False], ids=["allowed", "refused"])
async def test_hold_is_resized_where_the_cluster_can_and_else_made_of_pieces(sandbox, proxy, allowed):
    proxy.before = lambda request, body: 403 if request.path.endswith("/resize") and not allowed else None
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "32Gi"), chain("1Gi", "4Gi", "2Gi", "20Gi"))
    for name, rest in (("t0", "19Gi"), ("t1", "16Gi"), ("t2", "18Gi")):
        running = await sandbox.running(name)
        await until_held(sandbox, rest)
        made = sandbox.pods(role="hold")
        sandbox.finish(running)
    await finish_in_turn(sandbox, "t3")
    await succeed(sandbox, "run")

    resizes = allowed and await kubernetes_minor(sandbox.client) >= 33
    assert (len(made) == 1) == resizes
    assert any(len(hold.sizes) > 1 for hold in made) == resizes


@pytest.mark.parametrize("where", [["default"], ["default", names.NAMESPACE]], ids=["tasks", "holds too"])
async def test_run_is_placed_and_warned_where_a_policy_forbids_nominations(sandbox, controller, where):
    [example] = await sandbox.apply(pod("example"))
    nominate = partial(sandbox.client.patch, path_of(example) + "/status", {"status": {"nominatedNodeName": "x"}})
    nominated, field = "has(object.status.nominatedNodeName)", "status.nominatedNodeName"
    await forbid(sandbox, "nominating", nominated, ["UPDATE"], "pods/status", where, what=field, example=nominate)
    await sandbox.client.delete(path_of(example), grace=0)
    await sandbox.apply(storage_class(), node("small"), node("large", "32Gi"), build(first=0.1))
    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"clone": "large", "build": "large"}
    assert not any(each.nominations for each in sandbox.pods(role="task"))
    assert any(hold.nominations for hold in sandbox.pods(role="hold")) == (names.NAMESPACE not in where)
    warning = await told(sandbox, "RoomNotHeld")
    assert warning.warning and warning.name == "run" and f"{field} is not allowed" in warning.message


async def test_new_leader_keeps_a_group_to_the_room_that_it_was_given(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), pod("resident", "12Gi"))
    [resident] = await sandbox.until(lambda: sandbox.pods(name="resident", running=True))
    wide = (task(name, "12Gi", "src", "clone") for name in "xyz")
    await sandbox.apply(pipeline_run("run", task("clone", workspace="src", seconds=FOREVER), *wide))
    clone = await sandbox.running("clone")
    await until_held(sandbox, "20Gi")

    await controller.process.stop()
    for gone in (resident, *holds(sandbox)):
        await sandbox.client.delete(path_of(gone.manifest), grace=0)
    await sandbox.until(lambda: not (resident.live or held(sandbox)))
    await controller.restart()

    assert await sandbox.until(lambda: held(sandbox)) == memory("20Gi")
    sandbox.finish(clone)
    await succeed(sandbox, "run")
    limits = {each.annotations.get(names.LIMIT) for each in sandbox.pods() if each.role in ("task", "anchor")}
    assert [yaml.safe_load(limit)["memory"] for limit in limits] == ["20Gi"]
