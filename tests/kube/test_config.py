import asyncio
import base64
import json
import os
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from lightkube.config.kubeconfig import KubeConfig

from moorage.kube import credentials
from moorage.kube.certificates import Authority
from moorage.kube.client import Client
from moorage.kube.config import Connection, context_names
from moorage.model.errors import InputError, MoorageError
from moorage.sandbox.processes import free_port
from tests.kube.support import AUTHORITY, TRUST, kubeconfig, plugin, server, shown, write

pytestmark = pytest.mark.usefixtures("no_cluster_of_the_users")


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
    monkeypatch.setattr(credentials, "TOKEN_FILE_SECONDS", 0)
    async with server() as url, Client(Connection.load(kubeconfig(tmp_path, url, {"tokenFile": "token"}))) as client:
        for token in ("old", "new"):
            (tmp_path / "token").write_text(token)
            assert (await client.get("/"))["shown"] == f"Bearer {token}"


def certificate(serial):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN=me-{serial}")
    valid = AUTHORITY.certificate.not_valid_before_utc, AUTHORITY.certificate.not_valid_after_utc
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, *valid)
    return Authority(builder.sign(key, hashes.SHA256()), key)


async def test_a_client_certificate_comes_from_the_file_or_from_a_plugin(tmp_path):
    me = certificate(1)
    pems = (me.certificate_pem, me.key_pem)
    inline = {
        f"client-{part}-data": base64.b64encode(pem).decode()
        for part, pem in zip(("certificate", "key"), pems, strict=True)
    }
    given = {"clientCertificateData": pems[0].decode(), "clientKeyData": pems[1].decode(), "token": ""}
    (tmp_path / "me.crt").write_bytes(me.certificate_pem)
    (tmp_path / "me.key").write_bytes(me.key_pem)
    for user in (inline, {"client-certificate": "me.crt", "client-key": "me.key"}, plugin(tmp_path, more=given)):
        async with server(client_authorities=[me]) as url:
            assert await shown(kubeconfig(tmp_path, url, user)) == [""]


async def test_a_certificate_that_is_refused_is_renewed_on_a_new_connection(tmp_path):
    old, new = certificate(1), certificate(2)
    for name, one in (("now", old), ("next", new)):
        status = {"clientCertificateData": one.certificate_pem.decode(), "clientKeyData": one.key_pem.decode()}
        (tmp_path / name).write_text(json.dumps({"status": status}))
    user = plugin(tmp_path, script=f"#!/bin/sh\ncd '{tmp_path}' && cat now && cp next now\n")
    refuses = set()
    async with (
        server(refuses=refuses, client_authorities=[old, new]) as url,
        Client(Connection.load(kubeconfig(tmp_path, url, user))) as client,
    ):
        await client.get("/")
        refuses.add("01")
        assert (await client.get("/"))["shown"] == ""
        refuses.add("02")
        with pytest.raises(MoorageError, match="401"):
            await client.get("/")


async def test_a_late_refusal_of_an_old_token_does_not_run_the_plugin_again(tmp_path):
    connection = Connection.load(kubeconfig(tmp_path, "https://127.0.0.1:1", plugin(tmp_path)))
    old = await connection.login()
    for _ in range(2):
        connection.refused(old)
        logins = await asyncio.gather(connection.login(), connection.login())
        assert [login.headers for login in logins] == [[("Authorization", "Bearer token-2")]] * 2


async def test_a_plugin_that_hangs_blocks_nothing_and_ends_with_its_request(tmp_path):
    noted = tmp_path / "pid"
    user = plugin(tmp_path, script=f"#!/bin/sh\necho $$ > '{noted}'\nexec sleep 60\n")
    login = asyncio.create_task(Connection.load(kubeconfig(tmp_path, "https://127.0.0.1:1", user)).login())
    async with asyncio.timeout(20):
        while not (noted.exists() and noted.read_text()):
            await asyncio.sleep(0.01)
        login.cancel()
        with pytest.raises(ProcessLookupError):
            while True:
                os.kill(int(noted.read_text()), 0)
                await asyncio.sleep(0.01)


async def test_a_step_of_the_wall_clock_does_not_delay_the_next_reading_of_a_token_file(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "TOKEN_FILE_SECONDS", 0)
    connection = Connection.load(kubeconfig(tmp_path, "https://127.0.0.1:1", {"tokenFile": "token"}))
    for token, now in (("old", time.time()), ("new", time.time() - 86400)):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        (tmp_path / "token").write_text(token)
        assert (await connection.login()).headers == [("Authorization", f"Bearer {token}")]


async def test_a_pod_uses_its_account_and_not_the_proxy_for_the_way_out(tmp_path, monkeypatch):
    for name, text in {"token": "old", "namespace": "ci", "ca.crt": AUTHORITY.certificate_pem.decode()}.items():
        (tmp_path / name).write_text(text)
    from_folder = KubeConfig.from_service_account
    monkeypatch.setattr(KubeConfig, "from_service_account", lambda: from_folder(tmp_path))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    refuses = set()
    async with server(refuses=refuses) as url:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
        async with Client(Connection.load()) as client:
            assert (client.connection.namespace, (await client.get("/"))["shown"]) == ("ci", "Bearer old")
            (tmp_path / "token").write_text("new")
            refuses.add("Bearer old")
            assert (await client.get("/"))["shown"] == "Bearer new"

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "api.invalid")
    assert Connection.load().proxy is None


async def test_the_api_server_takes_the_user_for_the_one_that_is_impersonated(plane, tmp_path):
    content = json.loads(plane.kubeconfig.read_text())
    extra = {"example.com/team": ["ci", "cd"]}
    content["users"][0]["user"] |= {"as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    (tmp_path / "config").write_text(json.dumps(content))

    async with Client(Connection.load(tmp_path / "config")) as client:
        review = await client.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})

    groups = ["a", "b", "system:authenticated"]
    assert json.loads(review)["status"]["userInfo"] == {"username": "ada", "uid": "7", "groups": groups, "extra": extra}


async def test_what_a_failing_plugin_says_reaches_the_user(tmp_path, capfd):
    user = plugin(tmp_path, script="#!/bin/sh\necho 'Run cloud login first.' >&2\nexit 3\n")
    async with server() as url:
        with pytest.raises(MoorageError, match=r"plugin .*/login failed with exit code 3"):
            await shown(kubeconfig(tmp_path, url, user))
    assert capfd.readouterr().err == "Run cloud login first.\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"script": "#!/bin/sh\necho secret\n"}, "gave no credential. Log in again.$"),
        ({"more": {"clientCertificateData": "a", "clientKeyData": "b"}}, "gave no usable certificate. Log in again.$"),
        ({"more": {"token": "a\nb"}}, "has a line break in it. Check the kubeconfig.$"),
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


@pytest.mark.parametrize(
    "user",
    [
        {"token": "secret"},
        {"tokenFile": "token"},
        {"username": "me", "password": "secret"},
        {"auth-provider": {"name": "oidc", "config": {"id-token": "secret"}}},
    ],
    ids=lambda user: next(iter(user)),
)
async def test_a_server_without_tls_is_shown_no_credential(tmp_path, user):
    (tmp_path / "token").write_text("secret")
    async with server(scheme="http") as url:
        assert await shown(kubeconfig(tmp_path, url, user)) == [""]


async def test_no_plugin_is_run_for_a_server_without_tls(tmp_path):
    async with server(scheme="http") as url:
        assert await shown(kubeconfig(tmp_path, url, plugin(tmp_path))) == [""]
    assert not (tmp_path / "calls").exists()


async def test_the_proxy_of_a_server_without_tls_is_shown_no_client_certificate(tmp_path):
    me = certificate(1)
    (tmp_path / "me.crt").write_bytes(me.certificate_pem)
    (tmp_path / "me.key").write_bytes(me.key_pem)
    user = {"client-certificate": "me.crt", "client-key": "me.key"}
    async with server(client_authorities=[me]) as proxy:
        file = kubeconfig(tmp_path, "http://127.0.0.1:1", user, TRUST | {"proxy-url": proxy})
        async with Client(Connection.load(file), retry=False) as client:
            with pytest.raises(MoorageError, match="through the proxy"):
                await client.get("/")


async def test_a_server_without_tls_is_still_told_whom_to_impersonate(tmp_path):
    user = {"token": "secret", "as": "ada", "as-uid": "7", "as-groups": ["a"], "as-user-extra": {"team": ["ci"]}}
    async with server(scheme="http") as url, Client(Connection.load(kubeconfig(tmp_path, url, user))) as client:
        headers = dict((await client.get("/"))["headers"])
    assert "Authorization" not in headers
    assert [headers[f"Impersonate-{part}"] for part in ("User", "Uid", "Group", "Extra-team")] == [
        "ada",
        "7",
        "a",
        "ci",
    ]


async def test_a_refusal_by_a_server_without_tls_says_why_logging_in_would_not_help(tmp_path):
    async with server(scheme="http", refuses={""}) as url:
        with pytest.raises(MoorageError, match=r"401: Unauthorized\. No credentials are sent .* https:// .*\.\Z"):
            await shown(kubeconfig(tmp_path, url, {"token": "secret"}))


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
        ("users:\n- token: secret: x", "line 2 of .*config is not YAML"),
        ("current-context: c", "no context 'c'"),
        ("contexts: [{context: {cluster: k}}]", "incomplete"),
        ("contexts: 3", "incomplete"),
        (CONTEXT, "no cluster 'k'"),
        (CLUSTER, "no user 'u'"),
        (CLUSTER + "users: [{name: u, user: {client-certificate: absent, client-key: absent}}]", "No such file"),
        (CLUSTER + "users: [{name: u, user: {client-certificate: absent}}]", "client-key"),
        (CLUSTER + "users: [{name: u, user: {as-groups: [a]}}]", "but no `as`"),
        (
            CLUSTER.replace("server:", "proxy-url: 'ftp://a:secret@b', server:") + "users: [{name: u, user: {}}]",
            "proxy-url is not",
        ),
        (CLUSTER + "users: [{name: u, user: {exec: {command: [secret]}}}]", "exec.command"),
        ("a: \x00", "config is not YAML"),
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
