from moorage.kube.paths import path
from tests.cli.inspection.commands import data, text
from tests.controller.support import nothing_left, waiting
from tests.sandbox.manifests import FOREVER, node, pipeline_run, storage_class, task


async def causes(sandbox, name):
    return {each["reason"]: each["cause"] for each in (await data(sandbox, "explain", name))["findings"]}


async def test_a_timeout_is_put_down_to_moorage_only_where_it_kept_the_task_waiting(sandbox, controller):
    await sandbox.apply(node("only"), storage_class())
    late = task("late", "1Gi", "src", seconds=FOREVER, timeout="8s")
    await sandbox.apply(
        pipeline_run("task", task("link", "40Gi", "src", timeout="6s")),
        pipeline_run("whole", task("link", "40Gi", "src"), timeouts={"pipeline": "6s"}),
        pipeline_run("slow", task("test", "1Gi", "src", seconds=FOREVER, timeout="6s")),
        pipeline_run("loose", task("lint", "40Gi", timeout="6s")),
        pipeline_run("late", late, taskRunTemplate={"podTemplate": {"nodeSelector": {"pool": "new"}}}),
    )
    await waiting(sandbox, "late", "NoSuitableNode")
    await sandbox.apply(node("new", labels={"pool": "new"}))
    await sandbox.ended("task", "whole", "slow", "loose", "late")
    await nothing_left(sandbox)
    # As after an hour.
    await sandbox.client.send("DELETE", path("v1", "events", "default"))

    for name in ("task", "whole"):
        cause = (await causes(sandbox, name))["TimedOutWaiting"]
        assert "while Moorage kept it waiting" in cause and "NoSuitableNode" in cause
    assert "Failed, placed by Moorage" in (told := await text(sandbox, "explain", "task"))
    assert "Why it failed: TimedOutWaiting" in told
    assert "the run was waiting" in (await causes(sandbox, "late"))["TimedOutWaiting"]
    assert list(await causes(sandbox, "slow")) == ["TimedOutRunning"]
    assert list(await causes(sandbox, "loose")) == ["TimedOutWithoutNode"]
