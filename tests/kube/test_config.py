import base64
import json
import os
import ssl
import sys
from contextlib import asynccontextmanager

import pytest
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from moorage.kube import config
from moorage.kube.certificates import Authority
from moorage.kube.client import Client
from moorage.kube.config import Connection, context_names
from moorage.model.errors import InputError, MoorageError
from moorage.sandbox.processes import free_port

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


@pytest.fixture(autouse=True)
def no_cluster_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@asynccontextmanager
async def server(host="127.0.0.1", refuses=(), client_authority=None):
    """Answers with the credential that it was shown."""

    async def answer(request):
        shown = request.headers.get("Authorization", "")
        if shown in refuses:
            return web.json_response({"message": "Unauthorized"}, status=401)
        if request.path == "/forbidden":
            return web.json_response({"message": 'pods is forbidden: User "a"\n cannot list pods'}, status=403)
        return web.json_response({"shown": shown})

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.serve(tls, [host])
    if client_authority:
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(cadata=client_authority.certificate_pem.decode())
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"https://127.0.0.1:{runner.addresses[0][1]}"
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


async def test_listed_files_are_merged_and_the_first_to_define_a_name_wins(tmp_path, monkeypatch):
    async with server() as url:
        contexts = {
            "ci": {"cluster": "k", "user": "me", "namespace": "builds"},
            "admin": {"cluster": "k", "user": "root"},
        }
        first = write(tmp_path / "a/config", context=contexts, user={"me": {"tokenFile": "token"}})
        cluster, users = (
            {"k": {"server": url, "certificate-authority": "ca.crt"}},
            {"me": {"token": "no"}, "root": {"token": "r"}},
        )
        second = write(tmp_path / "b/config", "ci", cluster=cluster, user=users, context={"ci": {"cluster": "no"}})
        (tmp_path / "a/token").write_text("mine\n")
        (tmp_path / "b/ca.crt").write_bytes(AUTHORITY.certificate_pem)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", first, "", second])))

        assert await shown() == ["Bearer mine"]
        assert await shown(context="admin") == ["Bearer r"]
        assert [Connection.load(context=name).namespace for name in (None, "admin")] == ["builds", "default"]
        assert context_names() == ["admin", "ci"]


def test_the_flag_goes_before_the_variable_and_that_before_the_home_folder(tmp_path, monkeypatch):
    files = [kubeconfig(tmp_path / name, f"https://127.0.0.1:{n}", {}) for n, name in enumerate((".kube", "b", "c"), 1)]
    assert Connection.load().server.endswith(":1")
    monkeypatch.setenv("KUBECONFIG", str(files[1]))
    assert Connection.load().server.endswith(":2")
    assert Connection.load(files[2]).server.endswith(":3")


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_plugin_runs_once_and_is_told_its_version(tmp_path, version):
    async with server() as url:
        assert await shown(kubeconfig(tmp_path, url, plugin(tmp_path, version)), 2) == ["Bearer token-1"] * 2
    told = json.loads((tmp_path / "calls").read_text())
    assert (told["apiVersion"], told["spec"]) == (f"client.authentication.k8s.io/{version}", {"interactive": False})


async def test_a_plugin_that_asks_is_told_of_the_cluster(tmp_path):
    cluster = TRUST | {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]}
    async with server() as url:
        await shown(kubeconfig(tmp_path, url, plugin(tmp_path, provideClusterInfo=True), cluster))
    told = json.loads((tmp_path / "calls").read_text())["spec"]["cluster"]
    assert told == {"server": url, "config": {"audience": "x"}, **TRUST}


async def test_a_token_that_has_run_out_is_renewed(tmp_path):
    user = plugin(tmp_path, more={"expirationTimestamp": "2001-01-01T00:00:00Z"})
    async with server() as url:
        assert await shown(kubeconfig(tmp_path, url, user), 2) == ["Bearer token-1", "Bearer token-2"]


async def test_a_token_that_is_refused_is_renewed_once(tmp_path):
    async with server(refuses={"Bearer token-1", "Bearer token-3", "Bearer token-4"}) as url:
        file = kubeconfig(tmp_path, url, plugin(tmp_path))
        assert await shown(file) == ["Bearer token-2"]
        with pytest.raises(MoorageError, match=r"401.*Log in again"):
            await shown(file)


async def test_a_token_file_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "TOKEN_FILE_SECONDS", 0)
    async with server() as url, Client(Connection.load(kubeconfig(tmp_path, url, {"tokenFile": "token"}))) as client:
        for token in ("old", "new"):
            (tmp_path / "token").write_text(token)
            assert await client.get("/") == {"shown": f"Bearer {token}"}


async def test_a_client_certificate_comes_from_the_file_or_from_a_plugin(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=me")
    valid = AUTHORITY.certificate.not_valid_before_utc, AUTHORITY.certificate.not_valid_after_utc
    me = Authority(x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(key, hashes.SHA256()), key)
    pems = (me.certificate_pem, me.key_pem)
    inline = {
        f"client-{part}-data": base64.b64encode(pem).decode()
        for part, pem in zip(("certificate", "key"), pems, strict=True)
    }
    given = {"clientCertificateData": pems[0].decode(), "clientKeyData": pems[1].decode(), "token": ""}
    for user in (inline, plugin(tmp_path, more=given)):
        async with server(client_authority=me) as url:
            assert await shown(kubeconfig(tmp_path, url, user)) == [""]


async def test_what_a_failing_plugin_says_reaches_the_user(tmp_path, capfd):
    user = plugin(tmp_path, script="#!/bin/sh\necho 'Run cloud login first.' >&2\nexit 3\n")
    async with server() as url:
        with pytest.raises(MoorageError, match=r"plugin \./login failed with exit code 3"):
            await shown(kubeconfig(tmp_path, url, user))
    assert capfd.readouterr().err == "Run cloud login first.\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"script": "#!/bin/sh\necho secret\n"}, "gave no credential. Log in again.$"),
        ({"command": "no-such-plugin", "installHint": "Get it\nthere."}, "cannot be run: .* Get it there.$"),
    ],
)
async def test_a_plugin_that_gives_nothing_is_one_line(tmp_path, options, words):
    async with server() as url:
        with pytest.raises(MoorageError, match=words):
            await shown(kubeconfig(tmp_path, url, plugin(tmp_path, **options)))


async def test_the_token_of_the_oidc_provider_is_used(tmp_path):
    async with server() as url:
        user = {"auth-provider": {"name": "oidc", "config": {"id-token": "id"}}}
        assert await shown(kubeconfig(tmp_path, url, user)) == ["Bearer id"]


async def test_the_server_must_have_the_name_that_is_expected(tmp_path):
    async with server("api.example") as url:
        assert await shown(kubeconfig(tmp_path, url, {}, TRUST | {"tls-server-name": "api.example"})) == [""]
        assert await shown(kubeconfig(tmp_path, url, {}, {"insecure-skip-tls-verify": True})) == [""]
        for cluster in (TRUST, TRUST | {"tls-server-name": "other.example"}):
            with pytest.raises(MoorageError, match="certificate verify failed"):
                await shown(kubeconfig(tmp_path, url, {}, cluster))


async def test_an_unreachable_cluster_and_a_missing_permission_are_one_line_each(tmp_path):
    url = f"https://127.0.0.1:{free_port()}"
    with pytest.raises(MoorageError, match=rf"\ACannot reach {url}: .*--context\.\Z"):
        await shown(kubeconfig(tmp_path, url, {}))
    async with server() as url:
        with pytest.raises(MoorageError, match=r"\A.*403.* cannot list pods\. Ask for that permission.*\Z"):
            await shown(kubeconfig(tmp_path, url, {}), where="/forbidden")


CONTEXT = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"
CLUSTER = CONTEXT + "clusters: [{name: k, cluster: {server: 'https://127.0.0.1:1'}}]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no current context"),
        ("- a", "not a YAML mapping"),
        ("users:\n- token: secret: x", "line 2 is not YAML"),
        ("current-context: c", "no context 'c'"),
        ("contexts: [{context: {cluster: k}}]", "incomplete"),
        ("contexts: 3", "incomplete"),
        (CONTEXT, "no cluster 'k'"),
        (CLUSTER, "no user 'u'"),
        (CLUSTER + "users: [{name: u, user: {client-certificate: absent, client-key: absent}}]", "No such file"),
        (CLUSTER + "users: [{name: u, user: {client-certificate: absent}}]", "client-key"),
        (CLUSTER + "users: [{name: u, user: {as: other}}]", "sets as, which Moorage does not support"),
        (CLUSTER.replace("server:", "proxy-url: x, server:") + "users: [{name: u, user: {}}]", "sets proxy-url"),
        (CLUSTER.replace("https://", "") + "users: [{name: u, user: {}}]", "does not begin with https://"),
    ],
)
def test_a_kubeconfig_that_cannot_be_used_is_one_line(tmp_path, text, words):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=words) as refusal:
        Connection.load(tmp_path / "config")
    assert "\n" not in str(refusal.value)
    assert "secret" not in str(refusal.value)


def test_no_kubeconfig_at_all_names_the_flag():
    with pytest.raises(InputError, match=r"no kubeconfig at .*\.kube/config\. Pass --kubeconfig"):
        Connection.load()
