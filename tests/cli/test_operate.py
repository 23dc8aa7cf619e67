import json
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from moorage.sandbox.processes import free_port
from tests.controller.install.tools import execute, moorage, shell_for
from tests.sandbox.manifests import pipeline_run, task

SCRIPTS = Path(sys.executable).parent


@pytest.fixture
def dead_cluster(tmp_path):
    config = {
        "current-context": "dead",
        "contexts": [{"name": "dead", "context": {"cluster": "k"}}],
        "clusters": [{"name": "k", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    return {"KUBECONFIG": str(tmp_path / "config")}


@pytest.mark.parametrize("command", ["audit", "doctor", "status -A", "explain build", "release"])
async def test_an_unreachable_cluster_is_one_line(dead_cluster, command):
    (line,) = (await moorage(*command.split(), env=dead_cluster, exit_code=1)).splitlines()

    assert line.startswith("moorage: Cannot reach https://127.0.0.1:")


@pytest.mark.parametrize("command", ["explain", "audit --long-wait soon", "status -n a/b", "status --context other"])
async def test_bad_input_is_one_line_and_exit_code_2(dead_cluster, command):
    (line,) = (await moorage(*command.split(), env=dead_cluster, exit_code=2)).splitlines()

    assert line.startswith("moorage: ")


async def test_version_is_the_packages():
    assert await moorage("--version") == f"moorage {version('moorage')}\n"


@pytest.mark.parametrize("host", ["kubectl", "tkn"])
async def test_as_a_plugin_it_goes_by_the_name_that_was_typed(host):
    assert (await execute(SCRIPTS / f"{host}-moorage", "status", "-h")).startswith(f"Usage: {host} moorage status")


async def test_starting_imports_nothing_heavy():
    imported = (await execute(sys.executable, "-c", "import sys, moorage.cli; print(*sys.modules)")).split()

    assert not {"aiohttp", "lightkube", "cryptography", "rich", "rattler", "asyncio"} & set(imported)


async def test_bash_completes_commands_and_contexts_and_outlives_a_dead_cluster(dead_cluster):
    def tab(*words):
        line = f"COMP_WORDS=(moorage {' '.join(words)}); COMP_CWORD={len(words)}"
        return f'{line}; _moorage_completion moorage; echo "${{COMPREPLY[*]}}"'

    tabs = (tab("ex"), tab("status", "--context", "d"), tab("explain", "b"))
    script = "; ".join((f'PATH="{SCRIPTS}:$PATH"', 'eval "$(moorage completion bash)"', *tabs))

    assert (await execute("bash", "-c", script, env=dead_cluster)).splitlines() == ["explain", "dead", ""]


async def test_kubectl_runs_it_and_completes_the_names_of_runs(plane, sandbox, tmp_path):
    env = await shell_for(sandbox, tmp_path)
    await sandbox.apply(pipeline_run("build-7", task("a")), pipeline_run("other", task("a")))

    offered = await execute("kubectl", "__complete", "moorage", "explain", "bu", env=env)
    coloured = await execute("kubectl", "moorage", "status", env=env | {"FORCE_COLOR": "1", "NO_COLOR": ""})
    plain = await execute("kubectl", "moorage", "status", env=env | {"FORCE_COLOR": "1", "NO_COLOR": "1"})

    assert {"build-7", "other"} & set(offered.splitlines()) == {"build-7"}
    assert "\x1b[" in coloured
    assert "\x1b[" not in plain
    assert "build-7" in plain
