"""`doctor` shows the installed flags, and no command that it prints gives Moorage a namespace that has not opted in."""

import shlex

import pytest

from moorage.controller.install.commands import OPT_IN, apply_command, read_installation
from moorage.model.tasks import Mode
from moorage.sandbox.controllers import LEASE
from tests.cli.inspection.test_doctor import doctor
from tests.controller.install.test_manifests import CHANGED, flag_of, manifests
from tests.controller.install.tools import execute, shell_for, start_deployment
from tests.controller.install.workloads import DEPLOYMENT
from tests.sandbox.manifests import namespace, pipeline_run, task

pytestmark = pytest.mark.usefixtures("uninstalled")

ENABLED = {"moorage.dev/enabled": "true"}


async def teams(sandbox, mode=Mode.WORKSPACES):
    """`early` has opted in and `others` has not. `empty` has no runs."""
    await sandbox.switch_assistant(mode)
    await sandbox.apply(namespace("early", ENABLED), namespace("others"), namespace("empty"))
    for name in ("early", "others"):
        await sandbox.apply(pipeline_run("build", task("clone"), namespace=name, status="PipelineRunPending"))


async def installed_flags(sandbox):
    deployment = await sandbox.client.get(DEPLOYMENT)
    return set(deployment["spec"]["template"]["spec"]["containers"][0]["args"][5:])


def test_the_command_for_an_installation_makes_the_same_objects():
    flags = "--image r.example/m:1 --image-pull-secret a --image-pull-secret b --replicas 3 --priority-class high"
    flags += " --webhook-port 9444 --metrics-port 9445 --host-network --no-watchdog -n ours --tekton-namespace theirs"
    passed = [flag_of(key) if value is True else f"{flag_of(key)}={value}" for key, value in CHANGED.items()]
    objects = manifests(*flags.split(), *passed)

    command = apply_command(read_installation(objects["Deployment", "moorage"], has_watchdog=False))

    assert manifests(*shlex.split(command.removesuffix(" | kubectl apply -f -"))[2:]) == objects


def test_a_selector_that_is_an_argument_of_its_own_is_kept():
    deployment = manifests()["Deployment", "moorage"]
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] += ["--namespace-selector", "team in (a, b)"]

    assert "--namespace-selector 'team in (a, b)'" in apply_command(read_installation(deployment, True))


async def test_the_first_install_gets_only_the_namespaces_that_opted_in_and_says_which(sandbox, tmp_path):
    await teams(sandbox)

    checks = await doctor(sandbox)
    (command,) = (check["command"] for check in checks.values() if check["command"])
    await execute("sh", "-c", command, env=await shell_for(sandbox, tmp_path))

    assert checks["Flags"]["result"] == "warning"
    assert "the runs in early, because" in checks["Flags"]["message"]
    assert await installed_flags(sandbox) == {"--take-over", f"--namespace-selector={OPT_IN}"}
    after = (await doctor(sandbox, exit_code=1))["Flags"]
    assert after["result"] == "ok"
    assert after["message"] == f"--namespace-selector={OPT_IN} --take-over. They select 1 namespace: early."


KUBECTL = "moorage manifests --image r.example/m:1 --idle-hold 5m {} | kubectl apply -f -"
HELM = "helm install mine charts/moorage -n moorage-system --create-namespace --set controller.idleHold=5m {}"


@pytest.mark.parametrize(
    ("install", "selector"),
    [
        (KUBECTL.format(""), OPT_IN),
        (KUBECTL.format("--no-watchdog --take-over --namespace-selector 'team in (a,b)'"), "team in (a,b)"),
        (KUBECTL.format("--namespace-selector team=a"), "team=a"),
        (HELM.format(""), OPT_IN),
        (HELM.format("--set controller.namespaceSelector=team=a,watchdog.enabled=false"), "team=a"),
    ],
)
async def test_each_command_that_applies_moorage_again_has_a_selector_and_keeps_the_rest(
    sandbox, tmp_path, install, selector
):
    env = await shell_for(sandbox, tmp_path)
    await teams(sandbox)
    await execute("sh", "-c", install, env=env)

    commands = {check["command"] for check in (await doctor(sandbox, exit_code=1)).values()}
    applying = [command for command in commands if command.startswith(("moorage manifests", "helm "))]

    assert applying
    assert not [command for command in commands if "coschedule" in command]
    for command in applying:
        await execute("sh", "-c", command, env=env)
        assert await installed_flags(sandbox) - {"--take-over"} == {
            "--idle-hold=5m",
            f"--namespace-selector={selector}",
        }


async def test_an_upgrade_that_drops_the_selector_is_noticed_before_and_after_it_takes_effect(sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    await teams(sandbox, Mode.PIPELINERUNS)
    await execute("sh", "-c", KUBECTL.format(f"--take-over --namespace-selector {OPT_IN}"), env=env)
    controller = await start_deployment(sandbox, await sandbox.client.get(DEPLOYMENT))
    await execute("sh", "-c", KUBECTL.format("--take-over"), env=env)

    before = (await doctor(sandbox))["Flags"]
    await controller.process.stop()
    await start_deployment(sandbox, await sandbox.client.get(DEPLOYMENT))
    after = (await doctor(sandbox))["Flags"]

    assert (before["result"], after["result"]) == ("warning", "warning")
    assert "the runs in others go to Moorage" in before["message"]
    assert "takes the runs of every namespace, such as those in early and others" in after["message"]
    assert f"--namespace-selector {OPT_IN}" in after["command"]
    assert (await sandbox.client.get(LEASE))["metadata"]["annotations"]["moorage.dev/followed-mode"] == "pipelineruns"
    assert "the mode pipelineruns, which it took from Tekton's flag" in after["message"]


async def test_runs_that_neither_the_assistant_nor_moorage_places_are_named(sandbox):
    await teams(sandbox, Mode.DISABLED)
    await sandbox.start_controller(f"--namespace-selector={OPT_IN}")

    check = (await doctor(sandbox))["Flags"]

    assert check["result"] == "warning"
    assert OPT_IN in check["message"]
    assert "leaves out the runs in others." in check["message"]
