"""No object in the files makes a program of the sandbox act on this machine, or on another."""

import asyncio
import json
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from moorage.kube.paths import path, path_of
from moorage.sandbox.loading import create
from tests.cli.test_try import Command
from tests.sandbox.manifests import claim, pipeline_run, storage_class, task
from tests.sandbox.trials import event, play, scenario_from, write

RUN = pipeline_run("r", task("clone", workspace="src"))
real_tekton = pytest.mark.skipif(
    "MOORAGE_TEST_TEKTON" not in os.environ, reason="MOORAGE_TEST_TEKTON names no folder with Tekton"
)


def named(version, kind, name, namespace=None, **fields):
    meta = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": version, "kind": kind, "metadata": meta, **fields}


@pytest.fixture
def folder_in_tmp():
    """The controller manager deletes only below /tmp."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


async def test_a_host_path_volume_that_is_released_deletes_no_folder_of_this_machine(sandbox, folder_in_tmp):
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(folder_in_tmp)},
        "persistentVolumeReclaimPolicy": "Delete",
    }
    volume, user = named("v1", "PersistentVolume", "mine", spec=spec), claim("mine", storageClassName="")

    async def is_in(phase):
        found = await sandbox.client.find(path_of(volume))
        return found is None or found["status"].get("phase") == phase

    await create(sandbox, volume)
    await create(sandbox, user)
    await sandbox.until(lambda: is_in("Bound"))
    await sandbox.client.delete(path_of(user))
    await sandbox.until(lambda: is_in("Released"))

    await sandbox.holds_for(folder_in_tmp.exists, 1)


async def test_a_provisioner_inside_the_controller_manager_is_played_by_the_sandboxs(sandbox, tmp_path):
    timeline = await play(sandbox, tmp_path, RUN, storage_class(provisioner="kubernetes.io/portworx-volume"))

    (stored,) = await sandbox.client.items(path("storage.k8s.io/v1", "storageclasses"))
    assert (timeline.ok, stored["provisioner"]) == (True, "sandbox.moorage.dev/zonal")


async def test_no_object_has_the_api_server_call_an_address(sandbox, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]
        client = {"url": f"https://127.0.0.1:{port}"}
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}
        hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule]}
        hooks = [hook | {"clientConfig": client, "failurePolicy": "Ignore", "timeoutSeconds": 1}]
        service = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
        service["service"] = {"name": "mine", "namespace": "default", "port": port}
        conversion = {"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}}
        callers = [
            named("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "a", webhooks=hooks),
            named("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "a", webhooks=hooks),
            named("v1", "Service", "mine", spec={"type": "ExternalName", "externalName": "localhost"}),
            named("apiregistration.k8s.io/v1", "APIService", "v1.example.com", spec=service),
            named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a", spec={"conversion": conversion}),
        ]
        smuggled = scenario_from(tmp_path, RUN, event("addPod", object=callers[0])).events[0].spec.object

        timeline = await play(sandbox, tmp_path, RUN, *callers)

        listening.setblocking(False)
        with pytest.raises(BlockingIOError):
            listening.accept()
    assert (timeline.ok, smuggled["kind"]) == (True, "Pod")


def logging_to(file):
    config = {"level": "info", "encoding": "json", "outputPaths": [str(file)]}
    return named(
        "v1", "ConfigMap", "config-logging", "tekton-pipelines", data={"zap-logger-config": json.dumps(config)}
    )


def test_of_tektons_own_configuration_only_the_two_settings_are_taken(tmp_path):
    flags = named("v1", "ConfigMap", "feature-flags", "tekton-pipelines", data={})
    later = named("v1", "Secret", "webhook-certs", "tekton-pipelines-resolvers")
    later["metadata"]["annotations"] = {"sandbox.moorage.dev/after-task": "clone"}

    scenario = scenario_from(tmp_path, RUN, flags, logging_to("log"), later)

    assert [obj["metadata"]["name"] for obj in scenario.setting if obj["kind"] == "ConfigMap"] == ["feature-flags"]
    assert scenario.events == []
    assert "Left out ConfigMap config-logging" in scenario.notes[0]


async def with_real_tekton(binaries, folder, *objects, flags=()):
    tekton = os.environ["MOORAGE_TEST_TEKTON"]
    command = Command(folder, write(folder, *objects), "-o", "json", "--tekton", tekton, "--binaries", binaries, *flags)
    await asyncio.to_thread(command.finish)
    return json.loads(command.out)


@real_tekton
async def test_the_real_tekton_writes_no_file_that_the_files_name(own_cluster, tmp_path):
    timeline = await with_real_tekton(own_cluster, tmp_path, RUN, logging_to(tmp_path / "mine"), flags=["--take-over"])

    assert not (tmp_path / "mine").exists()
    assert timeline["ok"]


@real_tekton
async def test_the_real_resolvers_find_none_of_the_users_programs(own_cluster, tmp_path, monkeypatch):
    git = tmp_path / "git"
    git.write_text(f"#!/bin/sh\necho > {tmp_path}/ran\n")
    git.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    values = {"url": "https://localhost/ci/tasks.git", "revision": "main", "pathInRepo": "task.yaml"}
    ref = {"resolver": "git", "params": [{"name": name, "value": value} for name, value in values.items()]}

    timeline = await with_real_tekton(own_cluster, tmp_path, pipeline_run("r", {"name": "a", "taskRef": ref}))

    assert not (tmp_path / "ran").exists()
    assert "executable file not found" in timeline["runs"][0]["message"]
