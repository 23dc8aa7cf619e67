"""The release workflow and the example for Argo CD, as far as they can be checked with neither service."""

import json

import yaml

from moorage.controller.install.installation import NO_DEFAULT_NODE_SELECTOR
from moorage.sandbox.controllers import WEBHOOKS
from tests.controller.install.test_installed import SECRET
from tests.controller.install.tools import ROOT, execute, shell_for, tool
from tests.controller.install.workloads import Workloads
from tests.sandbox.manifests import namespace


async def test_actionlint_finds_no_fault_in_the_workflows():
    workflows = sorted(ROOT.glob(".github/workflows/*.yaml"))

    assert workflows
    assert await execute(await tool("actionlint"), *workflows) == ""


async def test_the_argo_cd_example_ignores_what_the_leader_writes_and_a_sync_keeps_it(sandbox, tmp_path):
    """Argo CD renders a chart with `helm template`, and syncs it as `kubectl apply` does."""
    app = yaml.safe_load((ROOT / "examples/argocd/application.yaml").read_text())["spec"]
    env, home = await shell_for(sandbox, tmp_path), app["destination"]["namespace"]
    managed = app["syncPolicy"]["managedNamespaceMetadata"]
    assert managed["annotations"] == NO_DEFAULT_NODE_SELECTOR
    await sandbox.apply(namespace(home, managed["labels"]))
    render = ["helm", "template", "moorage", app["source"]["path"], "-n", home, "--no-hooks", "-f", "-"]
    text = await execute(*render, text=json.dumps(app["source"]["helm"]["valuesObject"]), env=env)
    workloads = Workloads(sandbox)
    await workloads.during(execute("kubectl", "apply", "--warnings-as-errors", "-f", "-", text=text, env=env))
    await workloads.controller.process.stop()

    async def written():
        objects = [await sandbox.client.get(where) for where in (WEBHOOKS, SECRET)]
        fields = ((obj, key) for obj in objects for key in obj.keys() - {"apiVersion", "kind", "metadata", "type"})
        return {(obj["kind"], obj["metadata"]["name"], f"/{key}"): obj[key] for obj, key in fields}

    before = await written()
    await execute("kubectl", "apply", "-f", "-", text=text, env=env)

    assert set(before) == {
        (i["kind"], i["name"], field) for i in app["ignoreDifferences"] for field in i["jsonPointers"]
    }
    assert await written() == before
