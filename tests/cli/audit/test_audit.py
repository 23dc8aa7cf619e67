import json

import pytest
import yaml

from moorage.cli.audit.report import audit
from moorage.cli.inspection.site import find_site
from moorage.kube.paths import path, path_of
from moorage.model.errors import MoorageError
from moorage.model.tasks import Mode
from tests.cli.inspection.commands import data, run, tenant, text
from tests.controller.install.tools import ROOT
from tests.controller.support import refused
from tests.sandbox.manifests import FOREVER, claim, namespace, node, pipeline_run, pod, storage_class, task

MINUTE = 60


def scenario(name, kind):
    objects = yaml.safe_load_all((ROOT / f"tests/scenarios/{name}.yaml").read_text())
    return [obj for obj in objects if obj["kind"] == kind]


def by_run(troubles):
    return {each["run"]: each for each in troubles}


def build(name, size=None, **options):
    return pipeline_run(name, task("clone", None, "src"), task("build", size, "src", after="clone"), **options)


async def test_it_names_big_task_and_stolen_room_with_their_causes(sandbox):
    reader = await tenant(sandbox, "ci")
    await sandbox.switch_assistant(Mode.WORKSPACES)
    # The scheduler could choose either node of big-task for an assistant, so the large one comes afterwards.
    small, large = scenario("big-task", "Node")
    big = scenario("big-task", "PipelineRun")[0]
    big["metadata"]["namespace"] = "ci"
    await sandbox.apply(small, storage_class(), big)
    await refused(sandbox, task="build", run="run-1")
    await sandbox.nodes.cordon("small")
    await sandbox.apply(*scenario("stolen-room", "Node"), *scenario("stolen-room", "PipelineRun"))
    await sandbox.running("clone", run="stolen")
    await sandbox.apply(pod("rival", "20Gi"))
    await refused(sandbox, task="build", run="stolen")
    await sandbox.client.patch(path_of(small), {"spec": {"unschedulable": False}})
    await sandbox.apply(large)

    found = await data(sandbox, "audit", MINUTE)

    stuck = by_run(found["stuck"])
    assert {name: each["reason"] for name, each in stuck.items()} == {
        "run-1": "AssistantOnWrongNode",
        "stolen": "RoomTaken",
    }
    assert "node small, which is too small" in stuck["run-1"]["cause"]
    assert "pod default/rival (memory 20Gi) took it" in stuck["stolen"]["cause"]
    assert list(by_run(found["nodeTooSmall"])) == ["run-1"]
    assert (found["gain"], [row["couldGain"] for row in found["namespaces"]]) == ("much", [1, 1])
    table = await text(sandbox, "audit", MINUTE)
    assert "ci 1 1 - 1 - - 1 - 1" in table and "default/stolen: RoomTaken" in table

    narrowed = await data(sandbox, "audit", MINUTE, namespace="default")
    assert (list(by_run(narrowed["stuck"])), narrowed["startWith"]) == (["stolen"], "default")

    seen = json.loads(await run(reader, "audit", 0, output="json"))
    assert (seen["namespace"], [(each["run"], each["reason"]) for each in seen["stuck"]]) == (
        "ci",
        [("run-1", "TiedToNode")],
    )
    assert "only about namespace ci" in seen["unknown"][0]
    with pytest.raises(MoorageError, match=r'403.*in the namespace "default".*Ask for that permission'):
        await run(reader, "audit", MINUTE, namespace="default")


async def test_it_finds_past_timeouts_and_waits_and_says_what_pruning_has_hidden(sandbox):
    await sandbox.switch_assistant(Mode.WORKSPACES)
    await sandbox.apply(node("small"), storage_class(), namespace("quiet"), pod("tenant", "10Gi"))
    await sandbox.until(lambda: sandbox.pods(name="tenant", running=True))
    clone = task("clone", None, "src")
    await sandbox.apply(
        pipeline_run("timed-out", clone, task("link", "20Gi", "src", after="clone", timeout="4s")),
        pipeline_run("hopeless", clone, task("link", "99Gi", "src", after="clone", timeout="4s")),
        pipeline_run("slow", task("test", None, "src", seconds=FOREVER, timeout="6s")),
        pipeline_run("ahead", task("wait", None, "src", seconds=FOREVER), task("link", "20Gi", "src", after="wait")),
        build("delayed", "8Gi"),
        build("fine", namespace="quiet"),
    )
    await sandbox.ended("timed-out", "hopeless", "slow", "fine")
    await sandbox.client.delete(path("v1", "pods", "default", "tenant"), grace=0)
    await sandbox.ended("delayed")
    await sandbox.apply(node("large", "32Gi"))

    found = await data(sandbox, "audit", 2)

    for section, runs in (("timedOut", {}), ("nodeTooSmall", {"ahead": True})):
        wanted = {"timed-out": True, "hopeless": False} | runs
        assert {name: each["placement"] for name, each in by_run(found[section]).items()} == wanted
    assert by_run(found["waitedLong"])["delayed"]["tasks"] == ["build"]
    default, quiet = found["namespaces"]
    assert [default[key] for key in ("runs", "shareClaim", "noRequests", "timedOut", "stuck")] == [5, 4, 1, 3, 0]
    assert (found["startWith"], quiet["noRequests"]) == ("default", 1)
    calm = await data(sandbox, "audit", MINUTE, namespace="quiet")
    assert (calm["gain"], calm["startWith"]) == ("little", None)
    assert "none of them shows trouble" in calm["summary"]

    await sandbox.client.send("DELETE", path("v1", "pods", "quiet"))
    await sandbox.until(lambda: not sandbox.pods(run="fine", live=True))
    pruned = await data(sandbox, "audit", MINUTE, namespace="quiet")
    assert pruned["gain"] == "unknown"
    assert "Pods of 1 run were pruned" in pruned["unknown"][0]


async def test_runs_that_share_no_read_write_once_claim_gain_little(sandbox):
    assert (await data(sandbox, "audit", MINUTE))["gain"] == "unknown"
    await sandbox.apply(node("only"), storage_class())
    await sandbox.apply(
        pipeline_run("registry", task("clone"), task("build", "1Gi", after="clone")),
        build("many", access="ReadWriteMany"),
        pipeline_run("alone", task("build", "1Gi", "src")),
    )
    await sandbox.ended("registry", "many", "alone")

    found = await data(sandbox, "audit", MINUTE)

    assert (found["gain"], found["namespaces"][0]["shareClaim"]) == ("little", 0)
    assert "through a registry" in found["summary"]


async def test_it_reads_a_page_at_a_time_and_counts_a_claim_that_runs_share(plane, sandbox, monkeypatch):
    monkeypatch.setattr("moorage.cli.audit.reading.PAGE", 2)
    await sandbox.apply(claim("cache"), claim("nfs", "ReadWriteMany"))
    for number, name in enumerate(("cache", "cache", "nfs", "nfs", "own")):
        await sandbox.apply(pipeline_run(f"run-{number}", task("build", None, "w"), claims={"w": name}))
    steps = []

    found = await audit(plane.client, await find_site(plane.client), None, MINUTE, lambda *step: steps.append(step))

    assert [step[1:] for step in steps if step[0] == "PipelineRuns"] == [(2, 5), (4, 5), (5, 5)]
    assert (found.runs, found.namespaces[0].share_claim) == (5, 2)
