"""The way to a cluster: its server, the route there, and who to be."""

import asyncio
import base64
import math
import os
import ssl
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from lightkube.config.client_adapter import verify_cluster

from moorage.kube.credentials import Credential, fetch_credential
from moorage.kube.kubeconfig import UNUSABLE, Cluster, Context, Kubeconfig, User, paths, service_account
from moorage.kube.proxies import proxy_for
from moorage.model.errors import InputError, MoorageError

Headers = list[tuple[str, str]]


class Login(NamedTuple):
    """What a request shows to the server."""

    headers: Headers
    tls: ssl.SSLContext


class Connection:
    """A server, and a login for it that is renewed when it runs out."""

    def __init__(self, context: Context) -> None:
        self._cluster, self._user = context.cluster, context.user
        _check(self._cluster, self._user)
        self.server = self._cluster.server.rstrip("/")
        self.encrypted = self.server.startswith("https://")
        if not self.encrypted:
            self._user = _without_credentials(self._user)
        self.namespace = context.namespace
        self.proxy = proxy_for(context)
        self._login = Login([], _tls(self._cluster, self._user))
        self._expires = -math.inf
        self._renewing = asyncio.Lock()

    @classmethod
    def load(cls, kubeconfig: Path | None = None, context: str | None = None) -> "Connection":
        """From `kubeconfig`, else the files in $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
        wanted = paths(kubeconfig)
        found = [path for path in wanted if path.exists()]
        where = ", ".join(map(str, wanted))
        try:
            if found:
                return cls(Kubeconfig(found).select(context))
            if not (kubeconfig or context or os.environ.get("KUBECONFIG")) and "KUBERNETES_SERVICE_HOST" in os.environ:
                return cls(service_account())
        except UNUSABLE as error:
            cause = " ".join(str(error).split())
            raise InputError(f"Cannot use the kubeconfig {where}: {cause}. Fix it, or pass --kubeconfig.") from error
        raise InputError(f"There is no kubeconfig at {where}. Pass --kubeconfig, or set KUBECONFIG.")

    async def login(self) -> Login:
        if time.monotonic() >= self._expires:
            async with self._renewing:
                if time.monotonic() >= self._expires:
                    credential = await fetch_credential(self._user, self._cluster)
                    self._login = self._login_with(credential)
                    self._expires = time.monotonic() + credential.seconds_left
        return self._login

    def refused(self, login: Login) -> None:
        """However many requests it was refused for, a login is renewed once."""
        if login is self._login:
            self._expires = -math.inf

    def _login_with(self, credential: Credential) -> Login:
        headers = _impersonation(self._user)
        if credential.authorization:
            headers.append(("Authorization", credential.authorization))
        if not all(value.isprintable() for _, value in headers):
            raise MoorageError("The token, or a name to impersonate, has a line break in it. Check the kubeconfig.")
        if not credential.certificate:
            return Login(headers, self._login.tls)
        # With a context of its own, it is not sent over connections that were opened with the old certificate.
        certificate, key = (base64.b64encode(pem.encode()).decode() for pem in (credential.certificate, credential.key))
        try:
            return Login(headers, _tls(self._cluster, User(client_cert_data=certificate, client_key_data=key)))
        except ssl.SSLError as error:
            plugin = self._user.exec and self._user.exec.command
            raise MoorageError(f"The credential plugin {plugin} gave no usable certificate. Log in again.") from error


def context_names(kubeconfig: Path | None = None) -> list[str]:
    try:
        return Kubeconfig([path for path in paths(kubeconfig) if path.exists()]).context_names
    except UNUSABLE:
        return []


def _check(cluster: Cluster, user: User) -> None:
    if not cluster.server.startswith(("https://", "http://")):
        raise ValueError(f"its server {cluster.server!r} does not begin with https://")
    if (user.client_cert or user.client_cert_data) and not (user.client_key or user.client_key_data):
        raise ValueError("its user has a client certificate but no client-key")
    if (user.as_uid or user.as_groups or user.as_extra) and not user.as_user:
        raise ValueError("its user has as-uid, as-groups or as-user-extra, but no `as`")


def _without_credentials(user: User) -> User:
    """What client-go keeps for an http:// server. Whom to impersonate is no secret, and without it a request through
    `kubectl proxy` would have all the rights of that proxy's user."""
    return User(as_user=user.as_user, as_uid=user.as_uid, as_groups=user.as_groups, as_extra=user.as_extra)


def _impersonation(user: User) -> Headers:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups or ()]
    for key, values in (user.as_extra or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _tls(cluster: Cluster, user: User) -> ssl.SSLContext:
    tls = verify_cluster(cluster, user, abs_file=lambda path: path)
    # Python 3.13 turned this on. It refuses the authorities of many older clusters, which kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cluster.server_name:
        # aiohttp has an option for this, but it is lost on the way through a SOCKS proxy.
        wrap = tls.wrap_bio

        def wrap_bio(*buffers: Any, **options: Any) -> ssl.SSLObject:
            return wrap(*buffers, **{**options, "server_hostname": cluster.server_name})

        tls.wrap_bio = wrap_bio  # type: ignore[method-assign]
    return tls
