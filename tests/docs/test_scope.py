"""No command in the manual, the chart or the examples gives Moorage a namespace that has not opted in."""

import re

import pytest
import yaml

from moorage.controller.install.commands import OPT_IN
from tests.controller.install.tools import CHART, ROOT, execute, tool
from tests.docs.manual import PAGES, blocks

NEEDS = {
    r"moorage manifests.*\| *kubectl (apply|create|replace)": f"--namespace-selector {OPT_IN}",
    r"helm (install|upgrade .*--install) .*moorage": f"controller.namespaceSelector={OPT_IN}",
    r"helm upgrade .*moorage": "--reuse-values",
}


@pytest.mark.parametrize("pattern", NEEDS)
def test_every_documented_install_and_upgrade_keeps_the_selector(pattern):
    typed = [command for page in PAGES for block in blocks(page) for command in block]
    quoted = [text for page in PAGES.values() for text in re.findall(r"`([^`\n]+)`", page)]
    found = [command for command in (*typed, *quoted) if re.search(pattern, command)]

    assert found
    assert [command for command in found if NEEDS[pattern] not in command] == []


def test_only_doctor_words_an_install_and_it_does_so_from_the_installed_flags():
    """tests/cli/inspection/test_flags.py runs those commands."""
    files = [*(ROOT / "src").rglob("*.py"), *(CHART / "templates").iterdir(), *(CHART / "files").iterdir()]
    pattern = r"moorage manifests --|\| kubectl apply|helm (install|upgrade) \w"

    assert [file.name for file in files if re.search(pattern, file.read_text())] == ["commands.py"]


def test_the_argo_cd_example_has_the_selector():
    app = yaml.safe_load((ROOT / "examples/argocd/application.yaml").read_text())

    assert app["spec"]["source"]["helm"]["valuesObject"]["controller"]["namespaceSelector"] == OPT_IN


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("controller.takeOver=true", "places the runs in EVERY namespace, beside"),
        (f"controller.takeOver=true,controller.namespaceSelector={OPT_IN}", f"the namespaces with {OPT_IN}, beside"),
        ("replicas=2", "places no run while Tekton's Affinity Assistant is on"),
    ],
)
async def test_the_charts_notes_say_whose_runs_moorage_gets(sandbox, values, words):
    argv = ["install", "moorage", CHART, "--dry-run=client", "--set", values, "--kubeconfig", sandbox.plane.kubeconfig]

    assert words in await execute(await tool("helm"), *argv)
