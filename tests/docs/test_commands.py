"""Runs the manual's shell blocks as they are written."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from moorage.sandbox.controllers import WEBHOOKS
from tests.controller.install.tools import ROOT, execute, shell_for
from tests.controller.install.workloads import DEPLOYMENT, Workloads
from tests.docs.manual import PAGES, blocks
from tests.sandbox.manifests import FOREVER, node, pipeline_run, storage_class, task

NOT_RUN = {
    r"^docker ": "There is no container engine.",
    r"rollout status": "The sandbox runs no Deployment. `Workloads` starts its command as a process instead.",
    r"^(git clone|cd |uv tool install|uv sync|pipx? install|uvx |curl )": "It needs the network, or writes to $HOME.",
    r"\b(pytest|ruff|mypy|lint-imports)\b|\.ci/run": "It is these tests, or runs beside them.",
    r"benchmarks|tests[./]simulation": "It takes minutes, and is run when a figure is measured.",
    r"moorage controller": "It does not end. The sandbox starts it so in every test that has a controller.",
    r"^(open|xdg-open) ": "It needs a desktop.",
}
TRY = r"moorage try"
INSTALL = "docs/install.md"


def runnable(block):
    return [command for command in block if not any(re.search(pattern, command) for pattern in NOT_RUN)]


def workplace(folder):
    """The checkout's files, and those that the manual supposes its reader to have."""
    for name in ("examples", "charts", "deploy"):
        (folder / name).symlink_to(ROOT / name)
    for name in (".tekton", "catalog"):
        (folder / name).mkdir()
    pieces = {
        ".tekton/push.yaml": pipeline_run("push", task("build", "1Gi", "src")),
        "pipeline.yaml": pipeline_run("mine", task("build", "1Gi", "src")),
        "catalog/lint.yaml": {"apiVersion": "tekton.dev/v1", "kind": "Task", "metadata": {"name": "lint"}}
        | {"spec": task("lint")["taskSpec"]},
    }
    for name, content in pieces.items():
        (folder / name).write_text(yaml.safe_dump(content))
    return folder


class Operator:
    """Types commands into a shell, while `Workloads` does for Moorage's Deployment and Job what a cluster would."""

    def __init__(self, sandbox, env, folder):
        self._workloads, self._env, self._folder = Workloads(sandbox), env | {"IMAGE": "r.example/m:1"}, folder

    async def type(self, command):
        line = command.replace("uv run ", "")
        return await self._workloads.during(
            execute("bash", "-o", "pipefail", "-ec", line, env=self._env, cwd=self._folder)
        )


@pytest.mark.parametrize(
    "other",
    [pytest.param("helm ", id="kubectl"), pytest.param("moorage manifests", id="helm")],
)
async def test_a_run_outlives_the_upgrade_and_removal_that_the_manual_gives(sandbox, tmp_path, other):
    operator = Operator(sandbox, await shell_for(sandbox, tmp_path), workplace(tmp_path))
    *steps, assistant_on = [
        c for block in blocks(INSTALL) if not any(other in c for c in block) for c in runnable(block)
    ]
    await sandbox.apply(node("only"), storage_class())
    for command in steps:
        output = await operator.type(command)
        if command == "moorage doctor" and await sandbox.client.find(DEPLOYMENT):
            assert re.search(r"ok +Webhook", output), output
            tasks = task("clone", "1Gi", "src", seconds=FOREVER), task("link", "8Gi", "src", after="clone")
            await sandbox.apply(pipeline_run("build", *tasks))
            await sandbox.running("clone")
    sandbox.finish(await sandbox.running("clone"))

    assert (await sandbox.ended("build"))[0].succeeded
    assert sandbox.pods(role="hold")
    await sandbox.until(lambda: not sandbox.pods(live=True))
    # The manual has runs in flight end before this step.
    assert "feature-flags patched" in await operator.type(assistant_on)
    assert await sandbox.client.find(WEBHOOKS) is None
    kinds = "namespaces,clusterroles,clusterrolebindings,roles,rolebindings,priorityclasses"
    assert "moorage" not in await operator.type(f"kubectl get {kinds} -A -o name")


async def test_the_commands_of_the_other_pages_succeed(sandbox, tmp_path):
    operator = Operator(sandbox, await shell_for(sandbox, tmp_path), workplace(tmp_path))
    commands = [c for page in PAGES if page != INSTALL for block in blocks(page) for c in runnable(block)]
    await sandbox.apply(node("only", "32Gi"), storage_class(), pipeline_run("build", task("clone", "1Gi", "src")))

    # Each `try` starts a control plane. The next test runs one, and tests/cli has the other examples.
    for command in dict.fromkeys(c for c in commands if not re.search(TRY, c)):
        await operator.type(command)


async def test_the_first_command_of_the_manual_shows_the_assistant_losing_builds_and_moorage_not(own_cluster, tmp_path):
    first = next(c for page in PAGES for block in blocks(page) for c in block if re.search(TRY, c))
    env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}

    await execute("bash", "-ec", first.replace("uv run ", "") + " -o json > out", env=env, cwd=workplace(tmp_path))

    played = json.loads((tmp_path / "out").read_text())
    lost, kept = ([run["outcome"] for run in played[side]["runs"]] for side in ("assistant", "moorage"))
    assert "Failed" in lost and kept == 7 * ["Succeeded"]
    assert any("evicted for memory" in event["message"] for event in played["assistant"]["events"])
