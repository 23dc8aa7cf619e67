"""Plays each file of tests/scenarios with the real controller, and checks what its `# Must:` line says.

The scenarios are model-written.
"""

import asyncio
import re
from pathlib import Path

import pytest
import yaml

from moorage.model.selectors import HOSTNAME
from moorage.sandbox import names
from tests.sandbox.manifests import FOREVER, pod
from tests.sandbox.trials import check_claims, event, own_kind, play

SCENARIOS = sorted((Path(__file__).parents[1] / "scenarios").glob("*.yaml"))
QUICK = {"cordon", "multi-arch", "read-write-many", "stolen-room", "two-claims"}
USUAL_SCALE = 0.15
SCALES = {"cordon": 0.3, "stolen-room": 0.4}
TOGETHER = {"isolate-autoscaler": ("maven", 2), "read-write-many": ("shard", 3), "shared-cache": ("build", 3)}
"""The tasks that must overlap, and how many they are. They last until all of them run, however slow the machine is."""


def autoscaler_like_last_node(objects, flavour):
    last = [obj for obj in objects if obj["kind"] == "Node"][-1]
    labels = {key: value for key, value in last["metadata"]["labels"].items() if key != HOSTNAME}
    pool = {"name": "added", "labels": labels, "allocatable": last["status"]["allocatable"]}
    pool["taints"] = last.get("spec", {}).get("taints", [])
    return own_kind("Autoscaler", flavour=flavour, bootTime="0.2s", pools=[pool])


EVENTS = {
    "cordon": lambda *_: event("cordon", task="clone"),
    "rival": lambda *_: pod("rival", "20Gi", annotations={names.AFTER_TASK: "clone"}),
    "autoscale": autoscaler_like_last_node,
}


def tasks(sandbox, prefix=""):
    return [pod for pod in sandbox.pods(role="task") if pod.task.startswith(prefix)]


def nodes_of(pods):
    return {pod.node for pod in pods}


def overlap(pods):
    return len(pods) > 1 and max(pod.started for pod in pods) < min(pod.ended for pod in pods)


def one_after_another(*stretches):
    spans = sorted((min(p.started for p in pods), max(p.ended for p in pods)) for pods in stretches)
    return len(spans) > 1 and all(spans[n][1] <= spans[n + 1][0] for n in range(len(spans) - 1))


def architectures(sandbox):
    nodes = {record.node.name: record.node for record in sandbox.history.nodes.values()}
    return {pod.claims: nodes[pod.node].labels["kubernetes.io/arch"] for pod in tasks(sandbox)}


def rival_waits_for_test_only(sandbox):
    [rival], [test], [report] = sandbox.pods(name="rival"), tasks(sandbox, "test"), tasks(sandbox, "report")
    return rival.bound and test.ended <= rival.bound < report.ended


def moves_after_clone(sandbox):
    [clone, *rest] = tasks(sandbox)
    return clone.phase == "Succeeded" and len(nodes_of(rest)) == 1 and clone.node not in nodes_of(rest)


def side_by_side_and_alone(sandbox):
    first, second = (nodes_of(sandbox.pods(role="task", run=run.name)) for run in sandbox.runs())
    return overlap(tasks(sandbox, "maven")) and len(first) == len(second) == 1 and first != second


def take_turns_and_say_so(sandbox):
    runs = sandbox.runs()
    stretches = (sandbox.pods(role="task", namespace=run.namespace) for run in runs)
    return one_after_another(*stretches) and sandbox.events(source="moorage", kind="PipelineRun")


# What a scenario asks beyond success with no fault.
MUST = {
    "claim-changes-architecture": lambda s: len(nodes_of(tasks(s))) == 2,
    "claim-in-use": lambda s: nodes_of(tasks(s)) == nodes_of(s.pods(name="web")),
    "cordon": moves_after_clone,
    "isolate-autoscaler": side_by_side_and_alone,
    "isolate-namespaces": take_turns_and_say_so,
    "multi-arch": lambda s: sorted(architectures(s).values()) == ["amd64", "arm64"],
    "read-write-many": lambda s: len(tasks(s, "shard")) == 3 and overlap(tasks(s, "shard")),
    "read-write-once-pod": lambda s: one_after_another(*([pod] for pod in tasks(s))),
    "shared-cache": lambda s: len(tasks(s, "build")) == 3 and overlap(tasks(s, "build")),
    "stolen-room": rival_waits_for_test_only,
    "two-claims": lambda s: len(nodes_of(tasks(s))) == 1,
}


def make_endless(objects, prefix):
    for run in (obj for obj in objects if obj["kind"] == "PipelineRun"):
        for task in (task for task in run["spec"]["pipelineSpec"]["tasks"] if task["name"].startswith(prefix)):
            task["taskSpec"]["steps"][-1]["args"] = [FOREVER]


async def end_together(sandbox, prefix, count):
    await sandbox.until(lambda: sum(pod.running for pod in tasks(sandbox, prefix)) == count)
    for each in tasks(sandbox, prefix):
        sandbox.finish(each)


def cases():
    for file in SCENARIOS:
        named = re.search(r"^# Event \((\w+)\)", file.read_text(), re.MULTILINE)
        name = named[1] if named else None
        for flavour in ("cluster-autoscaler", "karpenter") if name == "autoscale" else ("",):
            marks = pytest.mark.quick if file.stem in QUICK else ()
            yield pytest.param(file, name, flavour, id=f"{file.stem} {flavour}".strip(), marks=marks)


@pytest.mark.parametrize(("file", "event_name", "flavour"), list(cases()))
async def test_scenario(sandbox, tmp_path, file, event_name, flavour):
    objects = list(yaml.safe_load_all(file.read_text()))
    extra = [EVENTS[event_name](objects, flavour)] if event_name else []
    sandbox.kubelets.time_scale = SCALES.get(file.stem, USUAL_SCALE)

    async with asyncio.TaskGroup() as group:
        if together := TOGETHER.get(file.stem):
            make_endless(objects, together[0])
            group.create_task(end_together(sandbox, *together))
        timeline = await play(sandbox, tmp_path, *objects, *extra)

    assert timeline.ok, [run.message for run in timeline.runs]
    assert file.stem not in MUST or MUST[file.stem](sandbox), sandbox.dump()
    await check_claims(sandbox, objects)


def test_every_further_demand_belongs_to_a_scenario():
    assert {*MUST, *SCALES, *QUICK, *TOGETHER} <= {file.stem for file in SCENARIOS}
