"""Quotas count limits as well as requests, and a Pod that is written by hand gets what admission would add."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.kube.objects import read_quota
from moorage.kube.paths import path
from moorage.offline.forecast.given_cluster import GivenCluster
from tests.offline.assembly.support import core, node
from tests.tekton.builders import run, task

QUOTA_ON_LIMITS = Path(__file__).with_name("quota-on-limits.yaml")


def planned(*objects):
    result = CliRunner().invoke(app, ["plan", "-", "-o", "json"], input=json.dumps(objects), catch_exceptions=False)
    (found,) = json.loads(result.stdout)["runs"]
    assert result.exit_code == bool(found["problems"])
    return found


def quota(**hard):
    return core("ResourceQuota", "cap", spec={"hard": {key.replace("_", ".", 1): value for key, value in hard.items()}})


def defaults(**item):
    return core("LimitRange", "defaults", spec={"limits": [{"type": "Container", **item}]})


def run_of(*resources):
    steps = [{"name": f"s{i}", "image": "busybox", "computeResources": each} for i, each in enumerate(resources)]
    return run(task("build", taskSpec={"steps": steps}))


def pod(*resources, name="web", **spec):
    containers = [{"name": f"c{i}", "image": "web", "resources": each} for i, each in enumerate(resources)]
    return core("Pod", name, spec={"containers": containers, **spec})


def memory(request=None, limit=None):
    return {part: {"memory": amount} for part, amount in (("requests", request), ("limits", limit)) if amount}


def test_a_step_whose_limit_is_above_the_quota_can_never_start():
    (problem,) = planned(*yaml.safe_load_all(QUOTA_ON_LIMITS.read_text()))["problems"]

    assert "needs 8Gi of limits.memory, but ResourceQuota cap leaves 4Gi. Lower the limit" in problem


@pytest.mark.parametrize(("hard", "verdict"), [("5Gi", "CanFinish"), ("5119Mi", "CannotFinish")])
def test_the_limits_of_steps_add_up_with_those_that_a_limit_range_gives(hard, verdict):
    objects = node(), quota(limits_memory=hard), defaults(default={"memory": "2Gi"})

    found = planned(*objects, run_of(memory("1Gi", "3Gi"), memory("1Gi")))

    assert (found["verdict"], found["warnings"]) == (verdict, [])


def test_the_limits_of_other_pods_count_wherever_they_run():
    objects = node("one"), node("two"), quota(limits_memory="4Gi"), pod(memory("1Mi", "3Gi"))

    assert "leaves 1Gi" in planned(*objects, run_of(memory("1Mi", "2Gi")))["problems"][0]


def test_a_request_for_storage_is_no_limit():
    hard = quota(**{"limits.ephemeral-storage": "1Gi"})

    assert planned(hard, run_of({"requests": {"ephemeral-storage": "2Gi"}}))["problems"] == []


@pytest.mark.parametrize("key", ["requests_cpu", "requests_memory", "limits_memory"])
def test_a_quota_on_what_some_container_does_not_state_is_a_warning(key):
    objects = quota(**{key: "8Gi"}), run_of(memory("1Gi", "1Gi"))

    (warning,) = planned(*objects)["warnings"]

    assert f"states its {key.replace('_', '.')}" in warning
    assert planned(*objects, defaults(default={"cpu": 1, "memory": "1Gi"}))["warnings"] == []


@pytest.mark.parametrize(
    ("resources", "meta", "verdict"),
    [
        ({}, {}, "CannotFinish"),
        (memory(limit="1Gi"), {}, "CanFinish"),
        ({}, {"namespace": "other"}, "CanFinish"),
        ({}, {"creationTimestamp": "2024-01-01T00:00:00Z"}, "CanFinish"),
    ],
)
def test_a_new_pod_gets_the_default_request_of_its_namespace(resources, meta, verdict):
    other = pod(resources)
    other["metadata"] |= meta

    found = planned(node(), defaults(defaultRequest={"memory": "10Gi"}), other, run_of(memory("8Gi")))

    assert found["verdict"] == verdict


async def test_pods_are_charged_what_a_real_api_server_charges(sandbox):
    runtime = core("RuntimeClass", "vm", "node.k8s.io/v1", handler="vm", overhead={"podFixed": {"memory": "64Mi"}})
    init = [{"name": "init", "image": "web", "resources": memory("1Gi", "7Gi")}]
    objects = [
        runtime,
        defaults(max={"memory": "8Gi"}, default={"memory": "2Gi", "cpu": 1}, defaultRequest={"cpu": "100m"}),
        quota(requests_cpu=100, requests_memory="1Ti", limits_cpu=100, limits_memory="1Ti", pods=10),
        pod({}, memory("1Gi"), memory(limit="3Gi"), name="plain"),
        pod({}, name="with-init", initContainers=init),
        pod({}, name="in-a-vm", runtimeClassName="vm"),
    ]
    (expected,) = GivenCluster(objects).view.quotas["default"]

    await sandbox.apply(*objects)

    real = read_quota(await sandbox.client.get(path("v1", "resourcequotas", "default", "cap")))
    assert expected.used == real.used
