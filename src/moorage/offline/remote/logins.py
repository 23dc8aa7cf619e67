"""The user's login for a registry, from Docker's files or else Podman's."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from docker import auth

from moorage.offline.remote.request import FetchError
from moorage.offline.remote.web import Login


class RegistryLogin(NamedTuple):
    password: Login | None = None
    identity_token: str = ""
    """What `docker login` keeps in place of a password where the registry has OAuth, as Azure's does."""


def login_for(registry: str, repository: str) -> RegistryLogin:
    for file in _files():
        try:
            entry = _entry(auth.load_config(file), registry, repository)
        except (ValueError, TypeError, AttributeError):
            # Its message can quote a password.
            raise FetchError(f"{file or 'the config.json of Docker'} is not a valid file of logins") from None
        fields = {key.lower(): value for key, value in entry.items()}
        password = (fields["username"], fields["password"]) if fields.get("password") else None
        if any(login := RegistryLogin(password, fields.get("identitytoken") or "")):
            return login
    return RegistryLogin()


def _files() -> Iterator[str | None]:
    """None stands for Docker's, which its library finds. The last is the one that Podman uses on macOS."""
    yield None
    folders = os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser()
    files = os.environ.get("REGISTRY_AUTH_FILE"), *(f"{each}/containers/auth.json" for each in folders if each)
    yield from (file for file in files if file and Path(file).is_file())


def _entry(config: auth.AuthConfig, registry: str, repository: str) -> dict[str, Any]:
    """Podman can keep a login for a part of a registry, as in `quay.io/team`. The closest counts."""
    scope = f"{registry}/{repository}"
    while "/" in scope:
        if scope in config.auths:
            return dict(config.auths[scope])
        scope = scope.rpartition("/")[0]
    config["auths"] = {key: entry for key, entry in config.auths.items() if "://" in key or "/" not in key.rstrip("/")}
    return dict(config.resolve_authconfig(registry) or {})
