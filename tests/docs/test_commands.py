"""Runs the manual's shell blocks as they are written."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from moorage.kube.paths import path
from moorage.model.samples import API_VERSION, PLURAL
from moorage.model.sizes import MI
from moorage.sandbox import names
from moorage.sandbox.controllers import WEBHOOKS
from tests.controller.install.tools import ROOT, execute, shell_for
from tests.controller.install.workloads import DEPLOYMENT, Workloads
from tests.controller.support import waiting
from tests.docs.manual import PAGES, blocks, sections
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
START, HOW_TO = "docs/start.md", "docs/how-to.md"
INSTALL, HELM = (START, "Install for one namespace"), (HOW_TO, "Install with Helm or Argo CD")
LIFE = [(HOW_TO, heading) for heading in ("Turn the assistant off", "Upgrade, or change a flag", "Remove")]
SIZE, WHY, FIT, POOL, AUTOSCALER = (
    (HOW_TO, heading)
    for heading in (
        "Size a pipeline",
        "Find out why a run waits, or was slow",
        "Check that pipelines fit the nodes",
        "Keep CI on a pool",
        "Run beside an autoscaler",
    )
)


def runnable(block):
    return [command for command in block if not any(re.search(pattern, command) for pattern in NOT_RUN)]


def commands_of(*recipes, without=None):
    found = (block for recipe in recipes for block in blocks(*recipe))
    return [command for block in found if not (without and without in " ".join(block)) for command in runnable(block)]


def app(memory, seconds=3):
    """A run that requests nothing, and whose build uses that much."""
    build = task("build", None, "src", after="clone", seconds=seconds)
    build["taskSpec"]["metadata"]["annotations"][names.MEMORY] = memory
    return pipeline_run("", task("clone", None, "src"), build) | {"metadata": {"generateName": "app-"}}


def workplace(folder):
    """The checkout's files, and those that the manual supposes its reader to have."""
    for name in ("examples", "charts", "deploy"):
        (folder / name).symlink_to(ROOT / name)
    for name in (".tekton", "catalog"):
        (folder / name).mkdir()
    pieces = {
        ".tekton/push.yaml": pipeline_run("push", task("build", "1Gi", "src")),
        "run.yaml": app("20Gi"),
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

    async def follow(self, *recipes):
        return [await self.type(command) for command in commands_of(*recipes)]

    async def submit(self):
        return (await self.type("kubectl create -f run.yaml -o name")).strip().rpartition("/")[2]


@pytest.fixture
async def operator(sandbox, uninstalled, tmp_path):
    return Operator(sandbox, await shell_for(sandbox, tmp_path), workplace(tmp_path))


def test_every_recipe_with_a_command_is_run_here():
    tested = {heading for _, heading in (HELM, *LIFE, SIZE, WHY, FIT, POOL, AUTOSCALER)}

    assert {heading for heading in sections(HOW_TO) if blocks(HOW_TO, heading)} == tested


@pytest.mark.parametrize(
    ("install", "other"),
    [pytest.param([INSTALL], "helm ", id="kubectl"), pytest.param([HELM, INSTALL], "moorage manifests", id="helm")],
)
async def test_a_run_outlives_the_upgrade_and_removal_that_the_manual_gives(sandbox, operator, install, other):
    *steps, assistant_on = commands_of(*install, *LIFE, without=other)
    if HELM in install:
        steps.insert(0, steps.pop(steps.index("moorage doctor")))  # It comes before either install.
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


async def test_a_pipeline_that_was_evicted_is_sized_as_the_manual_says(sandbox, operator, tmp_path):
    await sandbox.apply(node("small"), storage_class())
    await operator.follow(INSTALL)
    assert not (await sandbox.ended(await operator.submit()))[0].succeeded
    await sandbox.apply(node("large", "32Gi"))
    await sandbox.until(lambda: sandbox.client.items(path(API_VERSION, PLURAL, "default")))
    explain, sizes, again, suggest, merge = commands_of(SIZE)

    assert "Task build was evicted because node small ran out of memory" in await operator.type(explain)
    assert re.search(r"build +1 +\d\d[.\d]*Gi", await operator.type(sizes))
    for commands in ([again], [suggest, merge]):
        created = [await operator.type(command) for command in commands][-1]
        assert (await sandbox.ended(re.search(r"app-\w+", created)[0]))[0].succeeded
    _, learned, requested = sandbox.pods(task="build")
    assert (learned.node, learned.requests["memory"]) == ("large", 0)
    assert requested.requests["memory"] >= 20 * 1024 * MI

    assert "build Succeeded large" in " ".join((await operator.follow(WHY))[-1].split())
    assert "no   small" in (await operator.follow(FIT))[-1]
    assert all("build" in (tmp_path / page).read_text() for page in ("sizes.html", "run.html"))


async def test_runs_keep_to_the_pool_that_the_manual_sets(sandbox, operator):
    pool = node("pool", "32Gi", labels={"pool": "ci"}) | {"spec": {"taints": [{"key": "ci", "effect": "NoSchedule"}]}}
    await sandbox.apply(pool, node("larger", "64Gi"), storage_class())
    await operator.follow(INSTALL, POOL)

    assert (await sandbox.ended(await operator.submit()))[0].succeeded
    assert {pod.node for pod in sandbox.pods(role="task")} == {"pool"}


async def test_a_run_asks_for_a_node_once_the_manuals_flag_names_an_autoscaler(sandbox, operator):
    await sandbox.apply(node("small"), storage_class())
    await operator.follow(INSTALL, AUTOSCALER)
    await sandbox.apply(pipeline_run("build", task("link", "20Gi", "src")))
    await waiting(sandbox, "build", "WaitingForAutoscaler")

    assert "WaitingForAutoscaler" in (await operator.follow(WHY))[0]
    await sandbox.apply(node("new", "32Gi"))
    assert (await sandbox.ended("build"))[0].succeeded


async def test_the_commands_of_the_other_pages_succeed(sandbox, operator):
    others = [(page,) for page in PAGES if page not in (START, HOW_TO)]
    commands = commands_of(*others, *((START, heading) for heading in sections(START) if heading != INSTALL[1]))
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
