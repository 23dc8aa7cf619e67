import json

import pytest

from moorage.model.errors import MoorageError
from tests.cli.inspection.commands import data, run, tenant, text, told
from tests.sandbox.manifests import FOREVER, claim, namespace, node, pipeline_run, pod, storage_class, task


@pytest.mark.quick
async def test_runs_under_moorage_show_their_room_and_their_waits(sandbox, controller):
    reader = await tenant(sandbox, "ci")
    await sandbox.apply(node("small"), node("large", "32Gi"), node("off", "64Gi"), storage_class())
    await sandbox.nodes.cordon("off")
    await sandbox.apply(pod("web", "4Gi", nodeName="large"))
    clone, link = task("clone", "1Gi", "src", seconds=FOREVER), task("link", "20Gi", "src", after="clone")
    await sandbox.apply(pipeline_run("build", clone, link, namespace="ci"))
    await sandbox.running("clone")
    await sandbox.apply(pipeline_run("huge", task("a", "1Gi", "w"), task("b", "40Gi", "w", after="a"), namespace="ci"))
    await told(sandbox, "huge")

    status = await data(sandbox, "status", True)
    large = next(each for each in status["nodes"] if each["name"] == "large")
    assert [large[part]["memory"] for part in ("used", "held", "free")] == ["5Gi", "19Gi", "8Gi"]
    assert [(r["name"], r["state"], r["nodes"], r["reason"]) for r in status["runs"]] == [
        ("build", "Running", ["large"], ""),
        ("huge", "Waiting", [], "NoSuitableNode"),
    ]
    assert "large Ready 1 - - 8 5Gi 19Gi 8Gi" in await text(sandbox, "status", True)
    assert "No run is in flight in namespace default" in await text(sandbox, "status", False)

    placed = await text(sandbox, "explain", "pr/build", namespace="ci")
    assert "On node large: clone under way; room kept for memory 20Gi" in placed
    assert "It has room for the most that they need at once" in placed
    (finding,) = (await data(sandbox, "explain", "huge", namespace="ci"))["findings"]
    assert {each["node"]: each["why"] for each in finding["nodes"]} == {
        "large": "is too small: it has 32Gi of the 40Gi of memory",
        "off": "is cordoned",
        "small": "is too small: it has 16Gi of the 40Gi of memory",
    }
    assert "Uncordon node off." in await text(sandbox, "explain", None, namespace="ci")

    seen = json.loads(await run(reader, "explain", "huge", output="json"))
    assert [(f["reason"], f["cause"], f["nodes"]) for f in seen["findings"]] == [
        ("NoSuitableNode", finding["cause"], [])
    ]
    assert seen["events"][0]["reason"] == "NoSuitableNode"
    assert "NoSuitableNode" in await run(reader, "status", False)
    with pytest.raises(MoorageError, match=r'403.*in the namespace "default".*Ask for that permission'):
        await run(reader, "explain", "huge", namespace="default")
    with pytest.raises(MoorageError, match="pass -n ci"):
        await text(sandbox, "explain", "huge")
    with pytest.raises(MoorageError, match="Did you mean build"):
        await text(sandbox, "explain", "biuld", namespace="ci")

    await controller.process.stop()
    assert "ControllerDown" in await text(sandbox, "explain", "huge", namespace="ci")


ASSISTANT = "affinity-assistant-0123456789"
LABELS = {"app.kubernetes.io/instance": ASSISTANT, "app.kubernetes.io/component": "affinity-assistant"}


def steered(*tasks, **options):
    """A run whose pods follow an assistant that the test itself makes, so that it can choose its node."""
    notes = {"pipeline.tekton.dev/affinity-assistant": ASSISTANT}
    return pipeline_run("run", *tasks, annotations=notes, **options)


def assistant(**spec):
    return pod(f"{ASSISTANT}-0", "100Mi", labels=LABELS, **spec)


async def start(sandbox, plain):
    await sandbox.apply(plain)
    await sandbox.until(lambda: sandbox.pods(name=plain["metadata"]["name"], running=True))


async def stuck(sandbox, name, **options):
    await sandbox.until(lambda: any(p.manifest["status"].get("conditions") for p in sandbox.pods(task=name)))
    await text(sandbox, "explain", "run", **options)
    (finding,) = (await data(sandbox, "explain", "run", **options))["findings"]
    return finding


async def test_assistant_on_a_node_that_lacks_what_a_later_task_needs(sandbox):
    await sandbox.apply(node("cpu"), node("gpu", zone="b", room={"nvidia.com/gpu": "1"}), storage_class())
    await start(sandbox, assistant(nodeName="cpu"))
    train = task("train", None, "src", after="prepare")
    train["taskSpec"]["steps"][0]["computeResources"] = {"limits": {"nvidia.com/gpu": "1"}}
    await sandbox.apply(steered(task("prepare", None, "src"), train))

    finding = await stuck(sandbox, "train")

    assert finding["reason"] == "AssistantOnWrongNode"
    assert "ties it to node cpu, which has no nvidia.com/gpu" in finding["cause"]
    assert "has the room, but cannot reach the volume" in finding["nodes"][1]["why"]
    assert "again on node gpu" in finding["fixes"][0]


@pytest.mark.parametrize(("comes_first", "reason"), [(True, "AssistantOnFullNode"), (False, "RoomTaken")])
async def test_assistant_holds_no_room_against_a_pod_that_came_before_or_after(sandbox, comes_first, reason):
    await sandbox.apply(node("only"), storage_class())
    pods = [pod("rival", "10Gi", nodeName="only"), assistant(nodeName="only")]
    for each in pods if comes_first else reversed(pods):
        await start(sandbox, each)
    await sandbox.apply(node("empty"), steered(task("build", "12Gi", "src")))

    finding = await stuck(sandbox, "build")

    assert finding["reason"] == reason
    assert "pod default/rival (memory 10Gi)" in finding["cause"]
    assert finding["nodes"][1] == {
        "node": "empty",
        "bar": "Unsuited",
        "why": "has the room, but the assistant is not there",
    }


async def test_assistant_that_is_missing_then_pending_then_cordoned(sandbox):
    reader = await tenant(sandbox, "ci")
    await sandbox.apply(node("only"), storage_class(), steered(task("build", "1Gi", "src"), namespace="ci"))
    assert (await stuck(sandbox, "build", namespace="ci"))["reason"] == "AssistantMissing"

    await sandbox.nodes.cordon("only")
    (waiting,) = await sandbox.apply(assistant(namespace="ci"))
    finding = await stuck(sandbox, "build", namespace="ci")
    assert (finding["reason"], finding["fixes"][0]) == ("AssistantPending", "Uncordon node only.")

    await sandbox.client.delete(f"/api/v1/namespaces/ci/pods/{waiting['metadata']['name']}", grace=0)
    await start(sandbox, assistant(namespace="ci", nodeName="only"))
    assert (await stuck(sandbox, "build", namespace="ci"))["reason"] == "AssistantOnUnusableNode"
    assert "ties it to node only" in " ".join((await run(reader, "explain", "run")).split())


async def test_task_whose_claim_is_attached_to_another_node(sandbox):
    await sandbox.apply(node("one"), node("two"), storage_class(), claim("cache"))
    await start(sandbox, pod("user", claims="cache", nodeSelector={"kubernetes.io/hostname": "one"}))
    await start(sandbox, assistant(nodeName="two"))
    await sandbox.apply(steered(task("build", "1Gi", "w"), claims={"w": "cache"}))
    await sandbox.until(lambda: sandbox.faults)

    finding = await stuck(sandbox, "build")

    assert finding["reason"] == "MultiAttach"
    assert "pod user has it on node one" in finding["cause"]
    sandbox.faults.clear()


async def test_text_from_a_tenant_cannot_act_on_the_terminal(sandbox, controller):
    notes = {"moorage.dev/waiting": "Odd\x1b[2J: \x1b]0;title\x07 and\nmore"}
    await sandbox.stop_tekton()
    controller.process.pause()
    await sandbox.apply(pipeline_run("odd", task("a"), annotations=notes))

    for output in (await text(sandbox, "explain", "odd"), await text(sandbox, "status", False)):
        assert r"\x1b]0;title\x07 and more" in output
        assert "\x1b" not in output


async def test_next_task_of_a_run_whose_controller_has_stopped(sandbox, controller):
    await sandbox.apply(node("only"), storage_class())
    clone, link = task("clone", "1Gi", "src", seconds=FOREVER), task("link", "12Gi", "src", after="clone")
    await sandbox.apply(pipeline_run("run", clone, link))
    running = await sandbox.running("clone")
    await sandbox.until(lambda: sandbox.pods(role="anchor", running=True))
    await controller.process.stop()
    assert "of Moorage's keeping room" in await text(sandbox, "doctor", False, exit_code=1)
    sandbox.finish(running)

    async def says(reason):
        findings = (await data(sandbox, "explain", "run"))["findings"]
        return [each["fixes"] for each in findings if each["reason"] == reason]

    assert "moorage release" in str(await sandbox.until(lambda: says("ControllerDown")))
    await sandbox.apply(node("other"))
    assert "moorage release" in str(await sandbox.until(lambda: says("MultiAttach")))

    await text(sandbox, "release", False, False)

    assert (await sandbox.ended("run"))[0].succeeded
    sandbox.faults.clear()


async def test_waits_that_no_node_would_end(sandbox):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "tight", "namespace": "ci"}}
    await sandbox.apply(node("only"), namespace("ci"), quota | {"spec": {"hard": {"pods": "0"}}})
    await sandbox.apply(pipeline_run("over", task("a"), namespace="ci"))
    await sandbox.apply(pipeline_run("run", task("b", None, "w"), claims={"w": "absent"}))
    await sandbox.apply(pipeline_run("queued", task("c"), status="PipelineRunPending"))

    async def over_quota():
        return "Why it waits: OverQuota" in await text(sandbox, "explain", "over", namespace="ci")

    await sandbox.until(over_quota)
    assert (await stuck(sandbox, "b"))["fixes"][0].startswith("Claim absent does not exist")
    assert (await data(sandbox, "explain", "queued"))["state"] == "Pending"
    part = await text(sandbox, "explain", "taskrun.tekton.dev/run-b")
    assert part.startswith("PipelineRun default/run: Waiting")


async def test_waiting_runs_are_given_their_place_in_the_queue_and_their_time_left(sandbox):
    await sandbox.start_controller()
    await sandbox.apply(storage_class(), node("a", "16Gi"), namespace("other"))
    for name, team in (("first", "default"), ("second", "default"), ("single", "other")):
        await sandbox.apply(pipeline_run(name, task("build", "12Gi", "src", seconds=FOREVER), namespace=team))
        await (sandbox.running("build") if name == "first" else told(sandbox, name))

    assert "NoRoom (#2)" in await text(sandbox, "status", False)
    explained = await text(sandbox, "explain", "single", namespace="other")
    assert "number 1 of 2 in the queue" in explained and "Task build times out in 59m" in explained
