"""Timed events, refused objects and stalls, with the real controller."""

import asyncio

import pytest

from moorage.model.errors import ObjectError
from moorage.model.selectors import HOSTNAME
from moorage.sandbox import names, stall
from tests.sandbox.manifests import ANYWHERE, FOREVER, LOCAL, node, pipeline_run, pod, storage_class, task
from tests.sandbox.trials import event, play


def chain(name="r", first=0.6, **more):
    tasks = task("clone", workspace="src", seconds=first, **more), task("build", "8Gi", "src", after="clone")
    return pipeline_run(name, *tasks)


def happened(timeline):
    return [event.message for event in timeline.events]


async def test_events_come_by_the_clock_or_with_a_task_and_are_undone(sandbox, tmp_path):
    tainted, briefly = "tainted repair:NoSchedule", {"for": 0.1}
    expected = {
        "new": ["added"],
        "n2": ["cordoned", "uncordoned"],
        "n3": [tainted, f"un{tainted}"],
        "n4": ["not ready", "ready"],
        "n5": ["removed"],
    }
    events = [
        event("addNode", after="0.5s", object=node("new", "1Gi")),
        event("cordon", node="n2", task="r/clone", **briefly),
        event("taint", node="n3", task="clone", taint={"key": "repair"}, **briefly),
        event("notReady", node="n4", task="clone", **briefly),
        event("loseNode", node="n5", task="clone"),
        event("addPod", task="clone", after=0.2, object=pod("late", "2Gi")),
    ]
    nodes = [node("n1"), *(node(name, "1Gi") for name in ("n2", "n3", "n4", "n5"))]

    trial = asyncio.create_task(play(sandbox, tmp_path, *nodes, chain(first=FOREVER), *events))
    clone = await sandbox.running("clone")
    await sandbox.until(lambda: len(sandbox.history.changes) >= len(nodes) + 8 and sandbox.pods(name="late"))
    sandbox.finish(clone)
    timeline = await trial

    assert {name: [e.message for e in timeline.events if e.node == name] for name in expected} == expected
    assert next(e.time for e in timeline.events if e.node == "new") >= 0.5
    assert sandbox.pods(name="late")[0].created >= clone.started + 0.2
    assert timeline.ok


@pytest.mark.parametrize(("action", "fate"), [("drain", "evicted"), ("loseNode", "lost")])
async def test_task_that_loses_its_node_is_retried_elsewhere(sandbox, tmp_path, action, fate):
    nodes, run = [node("n1"), node("n2"), storage_class(provisioner=ANYWHERE)], chain(retries=1)

    timeline = await play(sandbox, tmp_path, *nodes, run, event(action, task="clone"))

    first, second = sandbox.pods(task="clone")
    assert timeline.ok and first.node != second.node
    assert f"pod {first.name} {fate}" in happened(timeline)


async def test_run_outlasts_a_killed_controller_and_a_restarted_scheduler(sandbox, tmp_path):
    events = event("killController", task="clone"), event("restartScheduler", task="clone")

    timeline = await play(sandbox, tmp_path, node("n1"), chain(first=1.5), *events, flags=["--lease-duration=3s"])

    assert timeline.ok
    assert {"the controller was killed", "a new controller leads", "a new scheduler leads"} <= set(happened(timeline))


async def test_failed_run_names_its_task_and_an_event_that_never_came(sandbox, tmp_path):
    late = pod("late", annotations={names.AFTER_TASK: "build"})

    timeline = await play(sandbox, tmp_path, node("n1"), chain(first=0.1, fail_attempts=1), late)

    [run] = timeline.runs
    assert (timeline.ok, run.outcome) == (False, "Failed")
    assert run.message.startswith("Task clone: ")
    assert "Pod late never came, since task build did not start." in timeline.notes


async def test_each_run_that_cannot_proceed_says_why(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(stall, "SCHEDULER", stall.CERTAIN)
    runs = [
        pipeline_run("huge", task("link", "1Ti", "src")),
        pipeline_run("loose", task("link", "1Ti")),
        pipeline_run("endless", task("serve", seconds=FOREVER)),
        pipeline_run("pending", task("a"), status="PipelineRunPending"),
        pipeline_run("fine", task("a")),
    ]

    timeline = await play(sandbox, tmp_path, node("n1"), *runs, timeout=30)

    said = {run.name: f"{run.outcome}: {run.message}" for run in timeline.runs}
    assert said["huge"].startswith("CannotProceed: No node can run task link")
    assert (
        said["loose"].startswith("CannotProceed: Task link cannot be scheduled")
        and "Insufficient memory" in said["loose"]
    )
    assert said["endless"] == "CannotProceed: Task serve never ends."
    assert said["pending"].startswith("CannotProceed: It is pending")
    assert said["fine"].startswith("Succeeded")


async def test_run_is_not_given_up_on_while_an_event_may_yet_free_it(sandbox, tmp_path):
    cordon = event("cordon", task="clone", **{"for": stall.CERTAIN + 2.5})

    timeline = await play(sandbox, tmp_path, node("n1"), storage_class(provisioner=LOCAL), chain(), cordon)

    assert timeline.ok
    assert timeline.runs[0].waits


async def test_trial_waits_out_a_teardown_and_its_timeline_has_both_ends(sandbox, tmp_path, monkeypatch):
    for patience in ("CERTAIN", "SCHEDULER", "CONTROLLER"):
        monkeypatch.setattr(stall, patience, 2.0)
    sandbox.kubelets.teardown = 3
    run = pipeline_run("r", task("first", "12Gi"), task("next", "12Gi", after="first"))

    timeline = await play(sandbox, tmp_path, node("n1"), run)

    first, following = (span for span in timeline.pods if span.role == "task")
    assert timeline.ok
    assert first.ended + 3 <= first.finished <= following.bound
    assert timeline.runs[0].ended < following.finished <= timeline.seconds
    assert following.phase == "Succeeded"


async def test_timeout_ends_a_trial_whose_task_still_runs(sandbox, tmp_path):
    timeline = await play(sandbox, tmp_path, node("n1"), pipeline_run("r", task("slow", seconds=600)), timeout=1)

    assert (timeline.ok, timeline.runs[0].outcome) == (False, "TimedOut")
    assert timeline.runs[0].message == "Task slow is still running."


async def test_fault_spoils_a_trial_whose_runs_succeed(sandbox, tmp_path):
    timeline = await play(sandbox, tmp_path, node("n1"), chain(first=0.1), pod("huge", "1Ti", nodeName="n1"))

    assert (timeline.ok, timeline.runs[0].outcome) == (False, "Succeeded")
    assert [(fault.kind, fault.pod) for fault in timeline.faults] == [("OutOfmemory", "default/huge")]
    sandbox.faults.clear()


@pytest.mark.parametrize(
    ("wrong", "where"),
    [
        (pod("p", restartPolicy="Sometimes"), ("spec", "restartPolicy")),
        (
            event("addPod", after="1h", object=pod("p", restartPolicy="Often")),
            ("spec", "object", "spec", "restartPolicy"),
        ),
    ],
)
async def test_object_that_the_api_server_refuses_is_bad_input_before_any_run(sandbox, tmp_path, wrong, where):
    with pytest.raises(ObjectError, match="Unsupported value") as raised:
        await play(sandbox, tmp_path, node("n1"), chain(), wrong)

    assert (raised.value.obj["kind"], raised.value.path) == (wrong["kind"], where)
    assert sandbox.runs() == []


async def test_taking_over_is_rehearsed_with_the_assistant_on(sandbox, tmp_path):
    timeline = await play(sandbox, tmp_path, node("small", "4Gi"), node("large"), chain(), flags=["--take-over"])

    assert timeline.ok
    assert {pod.node for pod in timeline.pods if pod.role == "task"} == {"large"}
    # The scheduler looks for a new volume only once a second, so the run can end before its assistant is bound.
    [assistant] = sandbox.pods(role="assistant")
    assert assistant.manifest["spec"]["nodeSelector"] == {HOSTNAME: "large"}
    assert "assistant" in {pod.role for pod in timeline.pods}
