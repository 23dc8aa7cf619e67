import json
import shutil

import pytest
import yaml

from tests.controller.install.test_manifests import by_name, chart, helm_template, is_hook, manifests, without_namespace
from tests.controller.install.tools import CHART, execute, tool

DIGEST = "sha256:" + "ab" * 32


def pods_of(objects):
    workloads = ("Deployment", "moorage"), ("Job", "moorage-uninstall"), ("Deployment", "moorage-watchdog")
    return [objects[key]["spec"]["template"] for key in workloads]


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        ("r.example:5000/m:1", "r.example:5000/m:1"),
        ("", "moorage:{version}"),
        ({"repository": "r.example/m"}, "r.example/m:{version}"),
        ({"repository": "r.example/m", "tag": "2"}, "r.example/m:2"),
        ({"repository": "r.example/m", "digest": DIGEST}, f"r.example/m@{DIGEST}"),
        ({"repository": "r.example/m", "tag": "2", "digest": DIGEST}, f"r.example/m:2@{DIGEST}"),
    ],
)
async def test_an_image_is_one_string_or_its_parts(image, reference):
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    pods = pods_of(await chart({"image": image}, hooks=True))

    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {reference.format(version=version)}


async def test_labels_reach_every_object_and_leave_the_selectors_alone():
    values = {
        "commonLabels": {"team": "ci", "cost": "007", "app.kubernetes.io/name": "other"},
        "podLabels": {"team": "pods", "app.kubernetes.io/component": "other"},
        "monitoring": {"enabled": True, "dashboard": True, "labels": {"cost": "007"}},
    }
    objects = await chart(values, hooks=True)
    controller, hook, watchdog = (pod["metadata"]["labels"] for pod in pods_of(objects))
    selector = objects["Deployment", "moorage"]["spec"]["selector"]

    wanted = {"team": "ci", "cost": "007", "app.kubernetes.io/name": "moorage"}
    assert all(obj["metadata"]["labels"].items() >= wanted.items() for obj in objects.values())
    assert selector == manifests()["Deployment", "moorage"]["spec"]["selector"]
    assert controller == {"team": "pods", "cost": "007", **selector["matchLabels"]}
    assert hook == controller | {"app.kubernetes.io/component": "uninstall"}
    assert watchdog == controller | {"app.kubernetes.io/component": "watchdog"}


async def test_settings_of_pods_are_merged_over_the_charts_own():
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    values = {
        "image": {"pullPolicy": "Always"},
        "podAnnotations": {"note": "a: {b}\nc"},
        "serviceAccount": {"annotations": {"role": "arn:x"}},
        "affinity": affinity,
        "podSecurityContext": {"runAsUser": 1000650000},
        "securityContext": {"readOnlyRootFilesystem": False},
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "extraArgs": ["--namespace-selector=team in (a, b)"],
    }
    objects = await chart(values, hooks=True)

    assert objects["ServiceAccount", "moorage"]["metadata"]["annotations"] == {"role": "arn:x"}
    assert pods_of(objects)[0]["spec"]["containers"][0]["args"][-1:] == values["extraArgs"]
    # The watchdog's own rule keeps it away from the controller.
    assert pods_of(objects)[2]["spec"]["affinity"].pop("podAntiAffinity")
    for pod in pods_of(objects):
        (container,) = pod["spec"]["containers"]
        assert pod["metadata"]["annotations"]["note"] == "a: {b}\nc"
        assert pod["spec"]["affinity"] == affinity
        assert pod["spec"]["securityContext"].items() >= {"runAsUser": 1000650000, "runAsNonRoot": True}.items()
        assert container["securityContext"]["readOnlyRootFilesystem"] is False
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert (container["env"], container["imagePullPolicy"]) == (values["extraEnv"], "Always")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"webhook": {"port": 8080}}, "both 8080"),
        ({"webhook": {"port": 10250}, "hostNetwork": True}, "the kubelet's"),
        ({"webhook": {"port": 443}}, "schema"),
        ({"image": {"digest": "latest"}}, "schema"),
        ({"image": {"name": "m"}}, "schema"),
    ],
)
async def test_values_that_could_not_work_are_refused(values, words):
    assert words in await helm_template(values, exit_code=1)


async def test_the_hook_can_be_left_out():
    assert not any(map(is_hook, (await chart({"uninstallHook": {"enabled": False}}, hooks=True)).values()))


async def test_the_watchdog_can_be_left_out_with_its_rights_and_its_alerts():
    off = {"watchdog": {"enabled": False}}

    assert await chart(off) == without_namespace(manifests("--no-watchdog"))
    monitored = await chart(off | {"monitoring": {"enabled": True}})
    assert not [name for _, name in monitored if "watchdog" in name]
    assert [group["name"] for group in monitored["PrometheusRule", "moorage"]["spec"]["groups"]] == ["moorage"]


async def rendered(folder, *flags):
    argv = ["template", "any", folder, "--namespace=moorage-system", "--kube-version=1.30.0", *flags]
    return by_name(yaml.safe_load_all(await execute(await tool("helm"), *argv)))


async def test_a_parent_chart_can_switch_it_on_and_off(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/moorage")
    needs = [{"name": "moorage", "version": "*", "condition": "moorage.enabled"}]
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": needs}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))

    assert await rendered(tmp_path, "--set=moorage.enabled=true") == await chart({}, hooks=True)
    assert await rendered(tmp_path, "--set=moorage.enabled=false") == {}


async def test_the_values_of_the_first_release_are_enough(tmp_path):
    """They are all that the templates get from `helm upgrade --reuse-values`."""
    folder = shutil.copytree(CHART, tmp_path / "moorage")
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    first = "imagePullSecrets replicas priorityClassName tektonNamespace controller resources nodeSelector tolerations"
    old = {"image": "", "monitoring": values["monitoring"], **{key: values[key] for key in first.split()}}
    (folder / "values.yaml").write_text(json.dumps(old))

    objects = await rendered(folder)

    assert {key: obj for key, obj in objects.items() if not is_hook(obj)} == without_namespace(manifests())
    assert ("Job", "moorage-uninstall") in objects
