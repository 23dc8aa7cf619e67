"""Programs that the tests check Moorage's files with. They come from conda-forge, once, into the user's cache."""

import asyncio
import hashlib
import os
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE, STDOUT

from rattler import Client, Config, Gateway, Subdir, package_streaming

from moorage.sandbox.binaries import DEFAULT_VERSION, cache_folder
from moorage.sandbox.controllers import WEBHOOKS

ROOT = Path(__file__).parents[3]
CHART = ROOT / "charts" / "moorage"
PACKAGES = {
    "actionlint": "actionlint",
    "helm": "kubernetes-helm",
    "prometheus": "prometheus",
    "kubectl": f"kubernetes-client {DEFAULT_VERSION}.*",
}


async def tool(name):
    """Each is a Go program that needs none of the packages that it depends on."""
    program = cache_folder() / "tools" / name
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            (await _unpacked(PACKAGES[name], Path(scratch)) / "bin" / name).resolve().rename(program)
    return program


async def _unpacked(spec, scratch):
    client = Client.from_config(Config.from_toml('tls-root-certs = "system"'), max_retries=2)
    channel = os.environ.get("MOORAGE_CONDA_CHANNEL") or "conda-forge"
    found = await Gateway(scratch / "index", client=client).query(
        [channel], [Subdir.current()], [spec], recursive=False
    )
    record = max((r for part in found for r in part), key=lambda r: (r.version, r.build_number))
    archive = scratch / Path(record.file_name).name
    with archive.open("wb") as file:
        await package_streaming.download_to_writer(client, record.url, file)
    assert hashlib.sha256(archive.read_bytes()).digest() == record.sha256
    package_streaming.extract(archive, scratch / "content")
    return scratch / "content"


async def execute(*argv, text=None, env=None, cwd=ROOT, exit_code=0):
    """Runs a program while the sandbox goes on, and gives all that it printed. With `exit_code` None, any will do."""
    process = await asyncio.create_subprocess_exec(
        *map(str, argv), stdin=PIPE, stdout=PIPE, stderr=STDOUT, cwd=cwd, env=os.environ | (env or {})
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate((text or "").encode()), 120)
    finally:
        if process.returncode is None:
            process.kill()
    assert exit_code in (None, process.returncode), f"exit {process.returncode}\n{output.decode()}"
    return output.decode()


async def moorage(*arguments, **options):
    return await execute(sys.executable, "-m", "moorage", *arguments, **options)


async def shell_for(sandbox, home):
    """The environment of a user who has moorage, kubectl and helm, and no cluster but the sandbox."""
    folders = [(await tool(name)).parent for name in ("kubectl", "helm")] + [Path(sys.executable).parent]
    return {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "KUBECONFIG": str(sandbox.plane.kubeconfig),
        "KUBECACHEDIR": str(home / "kube"),
        **{f"HELM_{part}_HOME": str(home / "helm") for part in ("CACHE", "CONFIG", "DATA")},
    }


async def start_deployment(sandbox, deployment):
    """The sandbox runs no container, so this starts the Deployment's command with its account, on loopback."""
    pod = deployment["spec"]["template"]["spec"]
    account = await sandbox.plane.kubeconfig_for(deployment["metadata"]["namespace"], pod["serviceAccountName"])
    flags = [flag for flag in pod["containers"][0]["args"][1:] if "listen=" not in flag]
    controller = await sandbox.start_controller(*flags, kubeconfig=account)

    async def registered():
        hooks = (await sandbox.client.get(WEBHOOKS)).get("webhooks")
        return hooks and f":{controller.port}/" in hooks[0]["clientConfig"]["url"]

    await sandbox.until(registered)
    return controller
