"""With `--take-over`, Moorage places the runs of its namespaces while Tekton's assistant stays on."""

import contextlib
import json

import pytest

from moorage.controller.manifests import KEEP_NODE
from moorage.kube.client import ApiError
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.assistant import COMPONENT, NAME
from moorage.model.constraints import REQUIRED, Taint
from moorage.model.selectors import HOSTNAME
from moorage.model.tasks import Mode
from tests.cli.inspection.commands import run, text
from tests.controller.support import build, memory, namespaced, nodes_of, refused, succeed, until_held, waiting
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, pod, storage_class, task

ENABLED = "moorage.dev/enabled"
FLAGS = ("--take-over", f"--namespace-selector={ENABLED}=true")


def fan_out(name="run", **more):
    """Tasks that would spread over the nodes if nothing kept them together."""
    shards = (task(f"shard-{index}", "1Gi", "src", after="clone", seconds=0.5) for index in range(3))
    return pipeline_run(name, task("clone", workspace="src", seconds=FOREVER), *shards, **more)


async def start(sandbox, *nodes, mode=Mode.WORKSPACES, enabled=True):
    await sandbox.switch_assistant(mode)
    await sandbox.apply(storage_class(), *nodes)
    await label(sandbox, "true" if enabled else None)
    return await sandbox.start_controller(*FLAGS)


async def label(sandbox, value):
    await sandbox.client.patch(path("v1", "namespaces", name="default"), {"metadata": {"labels": {ENABLED: value}}})


def assistants(sandbox, **wanted):
    return [each for each in sandbox.pods(**wanted) if each.manifest["metadata"]["labels"].get(COMPONENT) == NAME]


async def assistant_on(sandbox, host):
    await sandbox.until(lambda: [each for each in assistants(sandbox, live=True) if each.node == host])


def follows_assistant(record):
    return bool((record.manifest["spec"].get("affinity") or {}).get("podAffinity"))


async def webhook_applies(sandbox, expected):
    """The API server learns of a namespace's labels from a watch."""
    labels = {"tekton.dev/taskRun": "probe"}
    probe = pod("probe", claims="some-claim", labels=labels)
    owner = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": "probe", "uid": "1", "controller": True}
    probe["metadata"]["ownerReferences"] = [owner]

    async def agrees():
        return bool((await sandbox.client.create(probe, dry_run=True))["spec"].get("schedulingGates")) == expected

    await sandbox.until(agrees)


@pytest.mark.parametrize("mode", [Mode.WORKSPACES, Mode.PIPELINERUNS, Mode.ISOLATE])
@pytest.mark.quick
async def test_run_gets_its_node_and_its_room_in_each_of_the_assistants_modes(sandbox, mode):
    await start(sandbox, node("small", "16Gi", cpu="64"), node("large", "32Gi"), mode=mode)
    await sandbox.apply(build())
    await until_held(sandbox, "20Gi")
    await assistant_on(sandbox, "large")
    await sandbox.apply(pod("rival", "20Gi"))
    await refused(sandbox, name="rival")

    sandbox.finish(await sandbox.running("clone"))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "large", "build": "large"}
    assert not any(map(follows_assistant, sandbox.pods(role="task")))


@pytest.mark.parametrize("mode", [Mode.WORKSPACES, Mode.PIPELINERUNS])
async def test_assistant_serves_as_the_anchor_and_takes_no_room_from_a_task(sandbox, mode):
    await start(sandbox, node("exact", "20Gi"), mode=mode)
    await sandbox.apply(build())
    await assistant_on(sandbox, "exact")
    [meta] = (each.manifest["metadata"] for each in assistants(sandbox, live=True))

    sandbox.finish(await sandbox.running("clone"))

    await succeed(sandbox, "run")
    assert KEEP_NODE.items() <= meta["annotations"].items() and meta["labels"][names.GROUP]
    assert not sandbox.pods(role="anchor") and len(assistants(sandbox)) == 1


async def test_assistant_requests_what_a_limit_range_insists_on(sandbox):
    await start(sandbox, node("a", "32Gi"))
    bounds = {"type": "Container", "min": {"memory": "10Mi"}, "defaultRequest": {"memory": "20Mi"}}
    await sandbox.apply(namespaced("LimitRange", "least", {"limits": [bounds]}))

    async def is_known():
        probe = pod("probe", claims="some-claim", labels={COMPONENT: NAME})
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "probe", "uid": "1", "controller": True}
        probe["metadata"]["ownerReferences"] = [owner]
        probe["spec"]["containers"][0] |= {"name": NAME, "resources": {"requests": {"memory": "100Mi"}}}
        with contextlib.suppress(ApiError):
            [container] = (await sandbox.client.create(probe, dry_run=True))["spec"]["containers"]
            return container["resources"]["requests"]["memory"] == "10Mi"

    await sandbox.until(is_known)
    await sandbox.apply(build())
    await assistant_on(sandbox, "a")

    assert [each.requests for each in assistants(sandbox, live=True)] == [memory("10Mi")]


@pytest.mark.parametrize("mode", [Mode.WORKSPACES, Mode.PIPELINERUNS])
async def test_assistant_moves_with_a_run_whose_node_is_cordoned(sandbox, mode):
    await start(sandbox, node("a", "32Gi"), node("b", "32Gi"), mode=mode)
    await sandbox.apply(build())
    clone = await sandbox.running("clone")
    await assistant_on(sandbox, clone.node)

    await sandbox.client.patch(path("v1", "nodes", name=clone.node), {"spec": {"unschedulable": True}})
    await sandbox.until(lambda: not sandbox.pods(role="hold", live=True))
    sandbox.finish(clone)

    await succeed(sandbox, "run")
    assert nodes_of(sandbox)["build"] != clone.node


async def test_assistant_stays_away_from_tasks_that_repel_it(sandbox):
    term = {"labelSelector": {"matchLabels": {COMPONENT: NAME}}, "topologyKey": HOSTNAME}
    specs = [{"pipelineTaskName": "build", "podTemplate": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}}]
    await start(sandbox, node("a", "32Gi"))

    await sandbox.apply(build(first=1, taskRunSpecs=specs))

    await succeed(sandbox, "run")
    assert not any(each.node for each in assistants(sandbox))


async def test_run_gets_an_anchor_where_another_runs_assistant_repels_its_own(sandbox):
    await start(sandbox, node("a", "64Gi"), mode=Mode.ISOLATE)
    await sandbox.apply(fan_out("first"))
    await assistant_on(sandbox, "a")
    second = fan_out("second")
    second["metadata"].setdefault("annotations", {})[names.MODE] = Mode.PIPELINERUNS

    await sandbox.apply(second)

    await sandbox.until(lambda: [each for each in sandbox.pods(role="anchor", live=True) if each.node])
    assert len(assistants(sandbox)) == 2


async def test_doctor_accepts_the_assistant_and_names_what_only_tektons_flag_cures(sandbox):
    await start(sandbox, node("a"))

    said = await text(sandbox, "doctor", False, exit_code=None)

    assert "ok coschedule workspaces. Moorage takes over" in said and "refuses a task with two claims" in said


async def test_runs_of_other_namespaces_keep_the_assistant_untouched(sandbox):
    await start(sandbox, node("a", "32Gi"))
    await sandbox.apply(namespace("others"), build(first=0.1, namespace="others"))

    await succeed(sandbox, "run")
    assert all(map(follows_assistant, sandbox.pods(role="task")))
    assert not any(
        HOSTNAME in each.manifest["spec"].get("nodeSelector", {}) for each in sandbox.pods(namespace="others")
    )
    assert not sandbox.pods(role="anchor")


@pytest.mark.parametrize("enabled", [False, True], ids=["roll-out", "roll-back"])
async def test_label_can_change_with_a_run_in_flight(sandbox, enabled):
    await start(sandbox, *(node(name, "8Gi") for name in "abc"), enabled=enabled)
    await sandbox.apply(fan_out())
    clone = await sandbox.running("clone")
    await assistant_on(sandbox, clone.node)

    await label(sandbox, None if enabled else "true")
    await webhook_applies(sandbox, not enabled)
    sandbox.finish(clone)

    await succeed(sandbox, "run")
    assert set(nodes_of(sandbox).values()) == {clone.node}
    assert follows_assistant(sandbox.pods(task="shard-0")[-1]) == enabled


async def test_run_that_waits_behind_its_gates_goes_back_to_the_assistant_when_the_label_is_removed(sandbox):
    await start(sandbox, node("a", "8Gi"))
    await sandbox.apply(pipeline_run("run", task("clone", workspace="src"), task("huge", "20Gi", "src", after="clone")))
    await waiting(sandbox, "run", "NoSuitableNode")

    await label(sandbox, None)

    await sandbox.until(
        lambda: [each for each in sandbox.pods(task="clone") if each.started and follows_assistant(each)]
    )


async def test_assistant_can_be_turned_off_with_a_run_in_flight(sandbox):
    await start(sandbox, *(node(name, "8Gi") for name in "abc"))
    await sandbox.apply(fan_out())
    clone = await sandbox.running("clone")
    await assistant_on(sandbox, clone.node)

    await sandbox.switch_assistant(Mode.DISABLED)
    sandbox.finish(clone)

    await succeed(sandbox, "run")
    assert set(nodes_of(sandbox).values()) == {clone.node}


async def test_runs_stay_together_after_moorage_is_removed(sandbox):
    controller = await start(sandbox, *(node(name, "8Gi") for name in "abc"))
    waits = pipeline_run("waits", task("first", workspace="src"), task("huge", "20Gi", "src", after="first"))
    await sandbox.apply(fan_out(), waits)
    clone = await sandbox.running("clone")
    await assistant_on(sandbox, clone.node)
    await waiting(sandbox, "waits", "NoSuitableNode")

    await controller.process.stop()
    await run(sandbox.plane.kubeconfig, "release", False, False)
    sandbox.finish(clone)

    assert (await sandbox.ended("run"))[0].succeeded
    assert set(nodes_of(sandbox, run="run").values()) == {clone.node}
    [first] = await sandbox.until(lambda: [each for each in sandbox.pods(task="first") if each.started])
    await assistant_on(sandbox, first.node)


POOL = {"pool": "ci"}
SPOT = {"key": "spot", "effect": "NoSchedule"}


async def steer(sandbox, template):
    where = path("v1", "configmaps", "tekton-pipelines", "config-defaults")
    await sandbox.client.patch(where, {"data": {"default-affinity-assistant-pod-template": json.dumps(template)}})


@pytest.mark.parametrize("access", ["ReadWriteOnce", "ReadWriteMany"])
async def test_run_stays_on_the_pool_that_only_the_assistants_template_selects(sandbox, access):
    await steer(sandbox, {"nodeSelector": POOL})
    await start(sandbox, node("apps", "64Gi"), node("ci", "32Gi", labels=POOL))

    await sandbox.apply(build(first=0.1, access=access))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "ci", "build": "ci"}


async def test_runs_own_selector_replaces_that_of_the_assistants_template(sandbox):
    await steer(sandbox, {"nodeSelector": POOL})
    disk = {"disk": "fast"}
    await start(sandbox, node("apps", "64Gi", labels=disk), node("ci", "8Gi", labels=POOL | disk))

    await sandbox.apply(build(first=0.1, taskRunTemplate={"podTemplate": {"nodeSelector": disk}}))

    await succeed(sandbox, "run")
    assert set(nodes_of(sandbox).values()) == {"apps"}


async def test_run_avoids_a_taint_that_its_tasks_tolerate_and_its_assistant_does_not(sandbox):
    await start(sandbox, node("spot", "64Gi", taints=[Taint("spot")]), node("steady", "32Gi"))
    specs = [{"pipelineTaskName": name, "podTemplate": {"tolerations": [SPOT]}} for name in ("clone", "build")]

    await sandbox.apply(build(first=0.1, taskRunSpecs=specs))

    await succeed(sandbox, "run")
    assert set(nodes_of(sandbox).values()) == {"steady"}


async def test_task_that_could_never_follow_its_assistant_runs_and_the_assistant_is_not_pinned_there(sandbox):
    await steer(sandbox, {"nodeSelector": POOL})
    gpu = {"gpu": "true"}
    await start(sandbox, node("gpu", labels=gpu), node("ci", labels=POOL))
    specs = [{"pipelineTaskName": "train", "podTemplate": {"nodeSelector": gpu}}]

    await sandbox.apply(pipeline_run("run", task("train", workspace="src", seconds=0.5), taskRunSpecs=specs))

    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"train": "gpu"}
    assert not any(HOSTNAME in each.manifest["spec"]["nodeSelector"] for each in assistants(sandbox))
