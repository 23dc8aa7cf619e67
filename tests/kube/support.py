"""Kubeconfigs, plugins, and a server on loopback for them."""

import base64
import json
import ssl
import sys
from contextlib import asynccontextmanager

import yaml
from aiohttp import web

from moorage.kube.certificates import Authority
from moorage.kube.client import Client
from moorage.kube.config import Connection

AUTHORITY = Authority.create()
TRUST = {"certificate-authority-data": base64.b64encode(AUTHORITY.certificate_pem).decode()}
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
calls = pathlib.Path(__file__).with_name("calls")
with calls.open("a") as file:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=file)
status = {{"token": f"{{sys.argv[1]}}-{{len(calls.read_text().splitlines())}}", **json.loads(os.environ["MORE"])}}
print(json.dumps({{"kind": "ExecCredential", "status": status}}))
"""


@asynccontextmanager
async def server(host="127.0.0.1", refuses=(), client_authorities=(), scheme="https"):
    """Answers with what it was shown. It `refuses` some tokens, or the serial numbers of some certificates."""

    async def answer(request):
        shown = request.headers.get("Authorization", "")
        serial = (request.get_extra_info("peercert") or {}).get("serialNumber")
        if shown in refuses or serial in refuses:
            return web.json_response({"message": "Unauthorized"}, status=401)
        if request.path == "/forbidden":
            return web.json_response({"message": 'pods is forbidden: User "a"\n cannot list pods'}, status=403)
        return web.json_response({"shown": shown, "headers": list(request.headers.items())})

    async with serving(answer, host, client_authorities, scheme) as url:
        yield url


@asynccontextmanager
async def serving(answer, host="127.0.0.1", client_authorities=(), scheme="https"):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.serve(tls, [host])
    for authority in client_authorities:
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(cadata=authority.certificate_pem.decode())
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls if scheme == "https" else None).start()
    try:
        yield f"{scheme}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def write(file, current=None, **sections):
    content = {f"{kind}s": [{"name": n, kind: e} for n, e in entries.items()] for kind, entries in sections.items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump({"current-context": current, **content}))
    return file


def kubeconfig(folder, url, user, cluster=TRUST):
    context = {"c": {"cluster": "k", "user": "u"}}
    return write(folder / "config", "c", context=context, cluster={"k": {"server": url, **cluster}}, user={"u": user})


def plugin(folder, version="v1", script=PLUGIN, more=None, **fields):
    (folder / "login").write_text(script)
    (folder / "login").chmod(0o755)
    env = [{"name": "MORE", "value": json.dumps(more or {})}]
    api = f"client.authentication.k8s.io/{version}"
    return {"exec": {"apiVersion": api, "command": "./login", "args": ["token"], "env": env, **fields}}


async def shown(file=None, times=1, context=None, where="/"):
    async with Client(Connection.load(file, context)) as client:
        return [(await client.get(where))["shown"] for _ in range(times)]
