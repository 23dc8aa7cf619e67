import json

import pytest

from moorage.cli.inspection.task_runs import read_task_run
from moorage.model.resources import Resources


def sized(name="", kind="requests", **amounts):
    return {"name": name, "computeResources": {kind: amounts}}


@pytest.mark.parametrize(
    ("task", "spec", "memory"),
    [
        ({"steps": [{"name": "a"}]}, {}, "0"),
        ({"steps": [sized("a", memory="1Gi"), sized("b", "limits", memory="2Gi")]}, {}, "3Gi"),
        ({"steps": [{"name": "a"}, {"name": "b"}], "stepTemplate": sized(memory="1Gi")}, {}, "2Gi"),
        ({"steps": [sized("a", memory="1Gi")]}, {"stepSpecs": [sized("a", memory="5Gi")]}, "5Gi"),
        ({"steps": [sized("a", memory="9Gi")], "sidecars": [sized("s", memory="1Gi")]}, sized(memory="2Gi"), "3Gi"),
        ({"steps": [sized("a", memory="plenty")]}, {}, "0"),
    ],
)
def test_requests_are_those_that_the_task_and_its_run_state(task, spec, memory):
    raw = json.dumps({"metadata": {"uid": "u"}, "spec": spec, "status": {"taskSpec": task}}).encode()

    assert read_task_run(raw).requests == Resources.parse({"memory": memory})


@pytest.mark.parametrize(
    ("step", "without_node"),
    [({"name": "work", "provenance": {}}, True), ({"name": "work", "container": "step-work", "terminated": {}}, False)],
)
def test_a_step_that_is_only_listed_has_not_been_on_a_node(step, without_node):
    """Real Tekton lists steps before their pod exists, which the stand-in does not."""
    outcome = {"type": "Succeeded", "status": "False", "reason": "TaskRunTimeout"}
    status = {"conditions": [outcome], "podName": "pod", "steps": [step]}

    facts = read_task_run(json.dumps({"metadata": {"uid": "u"}, "status": status}).encode())

    assert facts.timed_out_without_node is without_node
