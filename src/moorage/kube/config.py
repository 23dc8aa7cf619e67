"""Finds a cluster and its credentials as kubectl does."""

import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.kubeconfig import KubeConfig, SingleConfig
from lightkube.config.models import Context, User, UserExec
from lightkube.core.exceptions import ConfigError

from moorage.model.errors import InputError, Manifest, MoorageError

# The kubelet replaces a projected token long before it expires; client-go also reads it again each minute.
TOKEN_FILE_SECONDS = 60
PLUGIN_SECONDS = 300
_UNUSABLE = (ConfigError, OSError, ValueError, yaml.YAMLError, msgspec.ValidationError)


class _File(NamedTuple):
    config: KubeConfig
    content: Manifest
    """For the fields that lightkube leaves out."""

    def entry(self, kind: str, name: str | None) -> Manifest:
        return next((e.get(kind) or {} for e in self.content.get(f"{kind}s") or () if e["name"] == name), {})


class Connection:
    """A server, the TLS settings for it, and a credential that is renewed when it runs out."""

    def __init__(self, config: SingleConfig, cluster: Manifest | None = None, user: Manifest | None = None) -> None:
        """`cluster` and `user` are the kubeconfig's entries as they are written."""
        self._cluster, self._plugin = cluster or {}, (user or {}).get("exec") or {}
        _refuse_unsupported(config.cluster.server, self._cluster, user or {})
        self.server = config.cluster.server.rstrip("/")
        self.namespace = config.namespace
        self._config = config
        self._user = config.user or User()
        self.tls = verify_cluster(config.cluster, self._user, config.abs_file)
        # Python 3.13 turned this on. It refuses the authorities of many older clusters, which kubectl accepts.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if name := self._cluster.get("tls-server-name"):
            _expect_name(self.tls, name)
        self._header: str | None = None
        self._expires = 0.0
        self._renewing = asyncio.Lock()

    @classmethod
    def load(cls, kubeconfig: Path | None = None, context: str | None = None) -> "Connection":
        """From `kubeconfig`, else the files in $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
        paths = _paths(kubeconfig)
        found = [path for path in paths if path.exists()]
        where = ", ".join(map(str, paths))
        try:
            if found:
                return cls(*_select(found, context))
            if not (kubeconfig or context or os.environ.get("KUBECONFIG")) and "KUBERNETES_SERVICE_HOST" in os.environ:
                config = KubeConfig.from_service_account().get()
                assert config is not None
                return cls(config)
        except _UNUSABLE as error:
            # PyYAML quotes the line, which may hold a token.
            mark = getattr(error, "problem_mark", None)
            cause = f"line {mark.line + 1} is not YAML" if mark else " ".join(str(error).split())
            raise InputError(f"Cannot use the kubeconfig {where}: {cause}. Fix it, or pass --kubeconfig.") from error
        raise InputError(f"There is no kubeconfig at {where}. Pass --kubeconfig, or set KUBECONFIG.")

    def expire(self) -> None:
        self._expires = 0.0

    async def authorization(self) -> str | None:
        if time.time() >= self._expires:
            async with self._renewing:
                if time.time() >= self._expires:
                    self._header, self._expires = await self._renew()
        return self._header

    async def _renew(self) -> tuple[str | None, float]:
        user = self._user
        if user.token_file:
            path = Path(self._config.abs_file(user.token_file))
            try:
                return f"Bearer {path.read_text().strip()}", time.time() + TOKEN_FILE_SECONDS
            except OSError as error:
                raise MoorageError(f"Cannot read the token file {path}: {error.strerror}. Log in again.") from error
        if user.token:
            return f"Bearer {user.token}", float("inf")
        if user.exec:
            return await self._run_plugin(user.exec)
        if token := ((user.auth_provider or {}).get("config") or {}).get("id-token"):
            # kubectl renews this one, and writes it back to the file.
            return f"Bearer {token}", float("inf")
        if user.username:
            return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode(), float("inf")
        return None, float("inf")

    async def _run_plugin(self, plugin: UserExec) -> tuple[str | None, float]:
        # lightkube's own runner refuses client.authentication.k8s.io/v1 and ignores expiry and certificates.
        interactive = self._plugin.get("interactiveMode") != "Never" and bool(sys.stdin and sys.stdin.isatty())
        spec = {"interactive": interactive, **self._cluster_info()}
        info = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
        env = {**os.environ, **{v.name: v.value for v in plugin.env or ()}, "KUBERNETES_EXEC_INFO": json.dumps(info)}
        command = str(self._config.abs_file(plugin.command)) if os.sep in plugin.command else plugin.command
        failed = f"The credential plugin {plugin.command}"
        try:
            # Its standard error stays the user's, since it may ask them to log in.
            stdin = None if interactive else asyncio.subprocess.DEVNULL
            process = await asyncio.create_subprocess_exec(
                command, *(plugin.args or ()), env=env, stdin=stdin, stdout=asyncio.subprocess.PIPE
            )
        except OSError as error:
            hint = " ".join((plugin.installHint or "Install it.").split())
            raise MoorageError(f"{failed} cannot be run: {error.strerror}. {hint}") from error
        try:
            async with asyncio.timeout(PLUGIN_SECONDS):
                output, _ = await process.communicate()
            if process.returncode:
                raise MoorageError(f"{failed} failed with exit code {process.returncode}. Log in again.")
            status = json.loads(output)["status"]
            ends = status.get("expirationTimestamp")
            expires = datetime.fromisoformat(ends).timestamp() - 10 if ends else float("inf")
            if status.get("clientCertificateData"):
                _load_certificate(self.tls, status["clientCertificateData"] + "\n" + status["clientKeyData"])
                return f"Bearer {status['token']}" if status.get("token") else None, expires
            return f"Bearer {status['token']}", expires
        except (TimeoutError, ValueError, KeyError, TypeError, AttributeError, ssl.SSLError) as error:
            raise MoorageError(f"{failed} gave no credential. Log in again.") from error
        finally:
            if process.returncode is None:
                process.kill()

    def _cluster_info(self) -> Manifest:
        if not self._plugin.get("provideClusterInfo"):
            return {}
        fields = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data")
        info = {field: self._cluster[field] for field in fields if field in self._cluster}
        if authority := self._config.cluster.certificate_auth:
            info["certificate-authority-data"] = base64.b64encode(Path(authority).read_bytes()).decode()
        for extension in self._cluster.get("extensions") or ():
            if extension.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = extension.get("extension")
        return {"cluster": info}


def context_names(kubeconfig: Path | None = None) -> list[str]:
    try:
        return sorted({name for path in _paths(kubeconfig) if path.exists() for name in _read(path).config.contexts})
    except _UNUSABLE:
        return []


def _paths(kubeconfig: Path | None) -> list[Path]:
    listed = [Path(p) for p in os.environ.get("KUBECONFIG", "").split(os.pathsep) if p]
    return [kubeconfig] if kubeconfig else listed or [Path("~/.kube/config").expanduser()]


def _refuse_unsupported(server: str, cluster: Manifest, user: Manifest) -> None:
    """To ignore these would be to take another route, or to act as another user, than the file says."""
    for field in ("proxy-url", "as", "as-groups"):
        if cluster.get(field) or user.get(field):
            raise InputError(
                f"The kubeconfig sets {field}, which Moorage does not support. Run `kubectl proxy`, and use a "
                "kubeconfig whose server is its address."
            )
    certificate, key = (
        user.get(f"client-{part}") or user.get(f"client-{part}-data") for part in ("certificate", "key")
    )
    if certificate and not key:
        raise ConfigError("its user has a client certificate but no client-key")
    if not server.startswith(("https://", "http://")):
        raise ConfigError(f"its server {server!r} does not begin with https://")


def _expect_name(tls: ssl.SSLContext, name: str) -> None:
    """Has every connection ask for, and check, this name in place of the URL's host."""
    wrap = tls.wrap_bio

    def wrap_bio(*buffers: Any, **options: Any) -> ssl.SSLObject:
        return wrap(*buffers, **{**options, "server_hostname": name})

    tls.wrap_bio = wrap_bio  # type: ignore[method-assign]


def _load_certificate(tls: ssl.SSLContext, pem: str) -> None:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        tls.load_cert_chain(file.name)


def _select(paths: list[Path], context: str | None) -> tuple[SingleConfig, Manifest, Manifest]:
    """The first file that defines a name wins, and paths in an entry are relative to that entry's file."""
    read = [_read(path) for path in paths]
    files = [file.config for file in read]
    name = context or next((file.current_context for file in files if file.current_context), None)
    if name is None:
        raise ConfigError("it has no current context")
    chosen: Context | None = next((file.contexts[name] for file in files if name in file.contexts), None)
    if chosen is None:
        raise ConfigError(f"it has no context {name!r}")
    home = next((file for file in files if chosen.cluster in file.clusters), None)
    if home is None:
        raise ConfigError(f"it has no cluster {chosen.cluster!r}")
    cluster = home.clusters[chosen.cluster]
    if cluster.certificate_auth and home.fname:
        cluster.certificate_auth = str(home.fname.parent / cluster.certificate_auth)
    keys = next((file for file in files if chosen.user in file.users), None)
    if chosen.user and keys is None:
        raise ConfigError(f"it has no user {chosen.user!r}")
    user = keys.users[chosen.user] if keys and chosen.user else None
    written = read[files.index(home)].entry("cluster", chosen.cluster)
    written_user = read[files.index(keys)].entry("user", chosen.user) if keys else {}
    return SingleConfig(name, chosen, cluster, user, (keys or home).fname), written, written_user


def _read(path: Path) -> _File:
    content = yaml.safe_load(path.read_bytes()) or {}
    if not isinstance(content, dict):
        raise ConfigError("it is not a YAML mapping")
    sections = {section: content.get(section) or [] for section in ("clusters", "contexts", "users")}
    try:
        return _File(KubeConfig.from_dict({**content, **sections}, path.absolute()), content)
    except (KeyError, TypeError) as error:
        raise ConfigError(f"an entry is incomplete ({error})") from error
