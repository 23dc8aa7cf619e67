"""`explain` for a run that has ended, and one diagnosis for all who give one."""

import json
import time

import pytest

from moorage.cli.inspection.course import Leg
from moorage.cli.inspection.task_runs import Attempt, Fate
from moorage.kube.histories import record_manifest
from moorage.kube.paths import path
from moorage.model import names as own
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import UNKNOWN, Subject
from moorage.model.tasks import Mode
from moorage.placement.learning.records import learn
from moorage.sandbox import names
from tests.cli.browser import HOSTILE, contrast, in_browser
from tests.cli.inspection.commands import data, run, tenant, text
from tests.controller.support import refused, waiting
from tests.sandbox.manifests import FOREVER, node, pipeline_run, storage_class, task


def using(memory, name="build", limit=None, **fields):
    made = task(name, None, "src", **fields)
    made["taskSpec"]["metadata"]["annotations"][names.MEMORY] = memory
    if limit:
        made["taskSpec"]["steps"][0]["computeResources"] = {"limits": {"memory": limit}}
    return made


def timed(pipeline, seconds, where="default", now=2_000_000_000):
    lesson = Lesson(where, Subject(pipeline), {"work": TaskHistory((Sample("earlier", now, seconds),))})
    return record_manifest(learn(None, lesson, now), {"name": lesson.subject.record_name, "namespace": where})


async def reasons(sandbox, name):
    return [each["reason"] for each in (await data(sandbox, "explain", name))["findings"]]


async def test_each_kind_of_failure_is_named_also_once_the_pods_are_pruned(sandbox):
    await sandbox.apply(node("only"), node("doomed", "1Gi", labels={"pool": "spot"}), storage_class())

    def on(name):
        return {"taskRunTemplate": {"podTemplate": {"nodeSelector": {"kubernetes.io/hostname": name}}}}

    await sandbox.apply(
        pipeline_run("evicted", using("20Gi", seconds=FOREVER), **on("only")),
        pipeline_run("killed", using("2Gi", limit="1Gi", seconds=FOREVER), **on("only")),
        pipeline_run("wrong", task("test", None, "src", fail_attempts=1), **on("only")),
        pipeline_run("lost", task("long", None, "src", seconds=FOREVER), **on("doomed")),
    )
    await sandbox.running("long")
    await sandbox.shut_down("doomed")
    await sandbox.ended("evicted", "killed", "wrong", "lost")

    expected = {"evicted": "Evicted", "killed": "KilledAtLimit", "wrong": "TaskFailed", "lost": "NodeLost"}
    assert {name: (await reasons(sandbox, name))[0] for name in expected} == expected
    told = await text(sandbox, "explain", "evicted")
    assert "node only ran out of memory. It was using 20Gi" in told and "build Evicted only" in told
    audited = {each["run"]: each for each in (await data(sandbox, "audit", 60))["outOfMemory"]}
    assert {name: each["reason"] for name, each in audited.items()} == {"evicted": "Evicted", "killed": "KilledAtLimit"}
    assert not any(each["placement"] for each in audited.values())

    await sandbox.client.send("DELETE", path("v1", "pods", "default"))
    await sandbox.until(lambda: all(pod.deleted for pod in sandbox.pods(role="task")))

    found = await data(sandbox, "explain", "evicted")
    assert (found["findings"][0]["reason"], found["tasks"][0]["node"]) == ("Evicted", None)
    assert found["tasks"][0]["memory"] == "20Gi" and "pods of task build are gone" in found["notes"][0]


async def test_audit_counts_an_eviction_that_a_larger_node_would_have_spared(sandbox):
    await sandbox.apply(node("small"), storage_class(), pipeline_run("app", using("20Gi", seconds=FOREVER)))
    await sandbox.ended("app")
    await sandbox.apply(node("large", "32Gi"))

    found = await data(sandbox, "audit", 60)

    assert (found["gain"], found["namespaces"][0]["outOfMemory"], found["startWith"]) == ("much", 1, "default")
    assert "which Moorage could cure default/app: Evicted" in await text(sandbox, "audit", 60)


@pytest.mark.quick
async def test_all_agree_on_why_a_run_waits_and_a_team_learns_when_it_starts_and_later_why_it_was_slow(
    sandbox, controller, tmp_path
):
    reader = await tenant(sandbox, "ci")
    await sandbox.apply(node("only"), storage_class(), timed("first", 600, "ci"), timed("second", 1, "ci"))
    await sandbox.apply(pipeline_run("first", task("work", "12Gi", "src", seconds=FOREVER), namespace="ci"))
    blocker = await sandbox.running("work")
    await sandbox.apply(pipeline_run("second", task("work", "12Gi", "src"), namespace="ci"))
    await waiting(sandbox, "second", "NoRoom")
    [event] = await sandbox.until(lambda: sandbox.events(reason="NoRoom"))

    for kubeconfig in (sandbox.plane.kubeconfig, reader):

        async def ask(*command, kubeconfig=kubeconfig):
            return json.loads(await run(kubeconfig, *command, output="json", namespace="ci"))

        [finding] = (await ask("explain", "second"))["findings"]
        row, [stuck] = (await ask("status", False))["runs"][1], (await ask("audit", 0))["stuck"]
        said = f"{finding['cause']} {finding['fixes'][0]}"
        assert said == row["message"] == f"{stuck['cause']} {stuck['remedy']}" and event.message.startswith(said)
        assert finding["reason"] == row["reason"] == stuck["reason"] == "NoRoom"
        assert finding["expectedStart"] == row["expectedStart"] and row["expectedStart"]["basis"] == "history"
        assert row["expectedStart"]["time"] in event.message
    assert "expected" not in sandbox.runs(name="second")[0].waiting

    await sandbox.until(lambda: time.monotonic() > sandbox.pods(run="second", role="task")[0].created + 6)
    sandbox.finish(blocker)
    await sandbox.ended("second")
    await sandbox.client.send("DELETE", path("v1", "events", "ci"))

    found = json.loads(await run(reader, "explain", "second", tmp_path / "run.html", output="json", namespace="ci"))
    [work] = found["tasks"]
    assert (work["waitedFor"], work["node"], work["usualSeconds"]) == ("NoRoom", "only", 1)
    assert found["time"]["waiting"] >= 5 and "for NoRoom" in found["standsOut"][0]
    task_runs = await sandbox.client.items(path("tekton.dev/v1", "taskruns", "ci"))
    assert not any(own.WAITS in each["metadata"].get("annotations", {}) for each in task_runs)
    seen = in_browser((tmp_path / "run.html").read_text(), tmp_path, False, 1200)
    assert len(seen["bars"]["task"]) == len(seen["bars"]["reason"]) == 1


async def test_remedy_for_the_assistant_fits_the_install(sandbox):
    await sandbox.switch_assistant(Mode.WORKSPACES)
    await sandbox.apply(node("small"), storage_class(), pipeline_run("big", task("link", "20Gi", "src")))
    await refused(sandbox, task="link")
    await sandbox.until(lambda: sandbox.pods(role="assistant", running=True))

    async def advice():
        [finding] = (await data(sandbox, "explain", "big"))["findings"]
        [row] = (await data(sandbox, "status", False))["runs"]
        assert (row["reason"], row["message"]) == (finding["reason"], f"{finding['cause']} {finding['fixes'][0]}")
        return finding["fixes"][-1]

    assert "Replace the assistant with Moorage" in await advice()
    await sandbox.start_controller("--take-over", "--namespace-selector=team=ci")
    assert "Label namespace default to match team" in await advice()


async def test_names_and_messages_stay_text_in_the_terminal_and_on_the_page(sandbox, tmp_path):
    await sandbox.apply(node("only"), storage_class(), pipeline_run("r", task("test", None, "src", fail_attempts=1)))
    await sandbox.ended("r")
    failed = {"type": "Succeeded", "status": "False", "reason": "Failed", "message": f"{HOSTILE}\nfake line"}
    await sandbox.client.patch(
        path("tekton.dev/v1", "taskruns", "default", "r-test") + "/status", {"status": {"conditions": [failed]}}
    )

    printed = await run(sandbox.plane.kubeconfig, "explain", "r", tmp_path / "run.html")

    assert "\x1b" not in printed and "fake line" in " ".join(printed.split()) and "\nfake" not in printed
    seen = in_browser((tmp_path / "run.html").read_text(), tmp_path, True, 420)
    assert (seen["active"], seen["overflow"]) == (0, 0) and "<script>alert(1)</script>" in seen["text"]
    assert min(map(contrast, seen["colours"])) >= 4.5


@pytest.mark.parametrize(("timed_for", "waited", "ran"), [(90, 10, 90), (None, 60, 40)])
def test_task_whose_pod_is_gone_is_timed_by_its_history_or_else_by_its_steps(timed_for, waited, ran):
    attempt = Attempt("pod", Fate.SUCCEEDED, started=100, steps_started=160, ended=200, said="")
    leg = Leg("build", "run-build", None, attempt, 1, None, UNKNOWN, None, 200, timed_for)

    assert (leg.waited, leg.ran) == (waited, ran)
