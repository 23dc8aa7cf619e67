"""Runs the commands against the sandbox, in this process, which saves a second each."""

import contextlib
import io
import json

from moorage.cli.operate.session import visit
from moorage.cli.operate.target import Target
from moorage.cli.output import Format
from tests.sandbox.manifests import namespace


async def run(kubeconfig, command, *arguments, output="text", namespace=None, exit_code=0):
    target, printed = Target(kubeconfig, None, None, None, Format(output), namespace), io.StringIO()
    with contextlib.redirect_stdout(printed):
        code = await visit(target, lambda session: getattr(session, command)(*arguments))
    assert exit_code in (None, code), printed.getvalue()
    print(printed.getvalue())
    return printed.getvalue()


async def text(sandbox, *command, **options):
    """With each stretch of white space as one space, so that it does not matter where lines wrap."""
    return " ".join((await run(sandbox.plane.kubeconfig, *command, **options)).split())


async def data(sandbox, *command, **options):
    return json.loads(await run(sandbox.plane.kubeconfig, *command, output="json", **options))


async def tenant(sandbox, name):
    """Makes a namespace, and gives the kubeconfig of someone who may read it and nothing else."""
    rbac, meta = "rbac.authorization.k8s.io", {"name": "reader", "namespace": name}
    rule = {"apiGroups": ["", "tekton.dev", "moorage.dev"], "resources": ["*"], "verbs": ["get", "list"]}
    binding = {"roleRef": {"apiGroup": rbac, "kind": "Role", "name": "reader"}}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "default", "namespace": name}]
    await sandbox.apply(
        namespace(name),
        {"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": meta, "rules": [rule]},
        {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": meta, **binding},
    )
    return await sandbox.plane.kubeconfig_for(name, "default")


async def told(sandbox, name):
    await sandbox.until(lambda: any(run.waiting for run in sandbox.runs(name=name)))
