import json
import re
import shlex
import tomllib

import pytest
import typer
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.cli.manifests import CONTROLLER_FLAGS
from moorage.model.errors import InputError
from tests.controller.install.tools import CHART, ROOT, execute, tool

CHANGED = {
    "alwaysScout": True,
    "autoscaler": "present",
    "coschedule": "pipelineruns",
    "idleHold": "2m",
    "leaseDuration": "30s",
    "logLevel": "debug",
    "sizes": "observe",
    "maxHeldPerNamespace": "cpu=64,memory=256Gi",
    "namespaceSelector": "team in (a,b),!legacy",
    "overcommit": 2,
    "pauseImage": "mirror.example/pause:3.10",
    "placement": "pack",
    "takeOver": True,
}


def flag_of(key):
    return "--" + re.sub("[A-Z]", lambda capital: "-" + capital[0].lower(), key)


def printed(*flags):
    result = CliRunner().invoke(app, ["manifests", *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def by_name(objects):
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj}


def manifests(*flags):
    return by_name(yaml.safe_load_all(printed(*flags).stdout))


async def helm_template(values, namespace="moorage-system", exit_code=0):
    argv = ["template", "any-name", CHART, "--namespace", namespace, "--kube-version", "1.30.0", "--values", "-"]
    return await execute(await tool("helm"), *argv, text=json.dumps(values), exit_code=exit_code)


async def chart(values, namespace="moorage-system", hooks=False):
    objects = by_name(yaml.safe_load_all(await helm_template(values, namespace)))
    return {key: obj for key, obj in objects.items() if hooks or not is_hook(obj)}


def is_hook(obj):
    return "helm.sh/hook" in obj["metadata"].get("annotations", {})


def without_namespace(objects):
    """Helm keeps its release in the namespace, so a chart cannot make it."""
    return {key: obj for key, obj in objects.items() if key[0] != "Namespace"}


async def test_chart_makes_the_same_objects_by_default():
    assert await chart({}) == without_namespace(manifests())


async def test_chart_makes_the_same_objects_with_every_setting_changed():
    values = {"image": "r.example:5000/m:1", "imagePullSecrets": ["a", "b"], "replicas": 3, "controller": CHANGED}
    values |= {"priorityClassName": "high", "tektonNamespace": "openshift-pipelines"}
    flags = "--image r.example:5000/m:1 --image-pull-secret a --image-pull-secret b --replicas 3 --priority-class high"
    values |= {"webhook": {"port": 9444}, "metrics": {"port": 9445}, "hostNetwork": True}
    flags += " --webhook-port 9444 --metrics-port 9445 --host-network"
    flags += " -n 123 --tekton-namespace openshift-pipelines"
    passed = [flag_of(key) if value is True else f"{flag_of(key)}={value}" for key, value in CHANGED.items()]

    assert await chart(values, "123") == without_namespace(manifests(*flags.split(), *passed))


def test_chart_offers_every_flag_of_the_controller():
    offered = json.loads((CHART / "values.schema.json").read_text())["properties"]["controller"]["properties"]
    flags = {"--" + name.replace("_", "-") for name in CONTROLLER_FLAGS} - {"--namespace", "--tekton-namespace"}

    assert set(map(flag_of, offered)) == set(map(flag_of, CHANGED)) == flags


def test_controller_takes_the_arguments_that_it_is_given():
    passed = [flag_of(key) if value is True else f"{flag_of(key)}={value}" for key, value in CHANGED.items()]
    (container,) = manifests(*passed)["Deployment", "moorage"]["spec"]["template"]["spec"]["containers"]
    name, *arguments = container["args"]

    read = typer.main.get_command(app).commands[name].make_context(name, arguments).params

    assert {key: read[flag_of(key)[2:].replace("-", "_")] for key in CHANGED} == CHANGED
    assert [read["listen"], read["metrics_listen"]] == [f":{port['containerPort']}" for port in container["ports"]]


@pytest.mark.parametrize(
    "values", [{"controller": {"idleHolds": "1m"}}, {"controller": {"idleHold": 10}}, {"imag": ""}]
)
async def test_chart_refuses_a_slip(values):
    assert "schema" in await helm_template(values, exit_code=1)


async def test_helm_finds_no_fault_in_the_chart():
    everything = "monitoring.enabled=true,monitoring.dashboard=true"
    await execute(await tool("helm"), "lint", "--strict", CHART, "--set", everything)


async def test_chart_can_bring_the_alerts_and_the_dashboard():
    objects = await chart({"monitoring": {"enabled": True, "dashboard": True, "labels": {"release": "watch"}}})

    rules, dashboard = objects["PrometheusRule", "moorage"], objects["ConfigMap", "moorage-dashboard"]
    assert rules["spec"] == yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())
    assert dashboard["data"]["moorage.json"] == (ROOT / "deploy/dashboard.json").read_text()
    assert dashboard["metadata"]["labels"].items() >= {"release": "watch", "grafana_dashboard": "1"}.items()
    for name in ("moorage", "moorage-watchdog"):
        assert objects["PodMonitor", name]["spec"]["selector"] == objects["Deployment", name]["spec"]["selector"]


def test_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    about = yaml.safe_load((CHART / "Chart.yaml").read_text())

    assert about["version"] == about["appVersion"] == version


def test_no_right_is_a_wildcard_and_one_secret_can_be_read():
    roles = [obj for obj in manifests().values() if "rules" in obj]
    secrets = [
        (r["kind"], rule["resourceNames"]) for r in roles for rule in r["rules"] if "secrets" in rule["resources"]
    ]

    assert "*" not in json.dumps(roles)
    assert secrets == [("Role", ["moorage-webhook"])]


def test_json_is_a_list_of_the_same_objects():
    assert by_name(json.loads(printed("-o", "json").stdout)["items"]) == manifests()


def test_a_missing_image_gets_a_note_outside_the_output():
    assert "--image" in printed().stderr
    assert printed("--image", "r.example/m:1").stderr == ""


@pytest.mark.parametrize(
    "flags",
    [
        "--idle-hold 10",
        "--lease-duration 10ms",
        "--namespace-selector 'a b'",
        "--max-held-per-namespace memory=20GB",
        "--namespace Big",
        "--namespace kube-system",
        "--namespace tekton-pipelines",
        "--image ''",
        "--webhook-port 8080",
        "--host-network --webhook-port 10250",
    ],
)
def test_a_bad_value_is_refused_before_it_reaches_a_pod(flags):
    with pytest.raises(InputError, match=flags.split()[0]):
        printed(*shlex.split(flags))
