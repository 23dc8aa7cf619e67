"""The bundles resolver: an OCI image with a layer for each definition."""

import gzip
import io
import tarfile
import zlib
from urllib.parse import urlencode, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

from docker import auth, errors
from docker.utils import parse_repository_tag
from msgspec import Struct

from moorage.offline.remote.logins import login_for
from moorage.offline.remote.request import DEFAULT_KIND, MAX_BYTES, FetchError, Request, too_large
from moorage.offline.remote.web import Answer, basic, get, is_loopback, post_secret, verified

_KIND = "dev.tekton.image.kind"
_NAME = "dev.tekton.image.name"
_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json"
)
_PLATFORM = {"os": "linux", "architecture": "amd64"}
"""What Tekton takes from an index, wherever it runs."""


class _Descriptor(Struct):
    digest: str
    annotations: dict[str, str] = {}
    platform: dict[str, object] = {}


class _Manifest(Struct):
    layers: list[_Descriptor] = []
    manifests: list[_Descriptor] = []


class _Token(Struct):
    token: str = ""
    access_token: str = ""


def fetch_bundle(request: Request, deadline: float) -> bytes:
    kind = request.checked_kind(request.get("kind", DEFAULT_KIND).lower())
    image, _, digest = request.need("bundle").partition("@")
    name, tag = parse_repository_tag(image)
    try:
        repository = _Repository(name, deadline)
        manifest = repository.manifest(digest or tag or "latest")
        for entry in manifest.manifests:
            if all(entry.platform.get(key, value) == value for key, value in _PLATFORM.items()):
                manifest = repository.manifest(entry.digest)
                break
        wanted = kind, request.need("name")
        for layer in manifest.layers:
            if (layer.annotations.get(_KIND, "").lower(), layer.annotations.get(_NAME)) == wanted:
                return _unpacked(repository.blob(layer.digest))
    except errors.DockerException as error:
        raise FetchError(str(error)) from None
    raise FetchError(f"the bundle has no {request.kind} named {request.get('name')}")


class _Repository:
    def __init__(self, name: str, deadline: float) -> None:
        self._registry, path = auth.resolve_repository_name(name)
        host = self._registry
        if host == auth.INDEX_NAME:
            host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
        address = urlsplit(f"//{host}")
        if address.netloc != host or address.username is not None:
            raise FetchError(f"{host} is not the name of a registry")
        self._url = f"{'http' if is_loopback(address.hostname or '') else 'https'}://{host}/v2/{path}"
        self._path = path
        self._deadline = deadline
        self._authorization = ""

    def manifest(self, reference: str) -> _Manifest:
        answer = self._get(f"manifests/{reference}", _MANIFESTS)
        if ":" in reference:
            verified(answer.content(), reference)
        manifest: _Manifest = answer.decoded(_Manifest)
        return manifest

    def blob(self, digest: str) -> bytes:
        return verified(self._get(f"blobs/{digest}", "*/*").content(), digest)

    def _get(self, path: str, accept: str) -> Answer:
        url = f"{self._url}/{path}"
        answer = get(url, self._deadline, self._authorization, accept)
        # Only the registry itself may say where its login goes, and not a host that it redirects to.
        if answer.status == 401 and answer.url == url:
            self._authorization = self._answer(answer.headers.get("WWW-Authenticate", ""))
            answer = get(url, self._deadline, self._authorization, accept)
        if answer.status in (401, 403):
            raise self._denied()
        return answer

    def _answer(self, challenge: str) -> str:
        login = login_for(self._registry, self._path)
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "bearer":
            return basic(login.password)
        fields = parse_keqv_list(parse_http_list(rest))
        realm = fields.get("realm", "")
        wanted: dict[str, str] = {key: fields[key] for key in ("service", "scope") if key in fields}
        answer = None
        if login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "moorage"}
            answer = post_secret(realm, self._deadline, wanted | grant)
        # Not every registry has OAuth.
        if answer is None or answer.status == 404:
            answer = get(f"{realm}?{urlencode(wanted)}", self._deadline, basic(login.password))
        if answer.status in (401, 403):
            raise self._denied()
        token: _Token = answer.decoded(_Token)
        return f"Bearer {token.access_token or token.token}"

    def _denied(self) -> FetchError:
        return FetchError(f"the registry denies access, so `docker login {self._registry}` may be needed")


def _unpacked(layer: bytes) -> bytes:
    """The first file of a tar archive. As in Tekton, a layer may also be the definition itself."""
    try:
        if layer.startswith(b"\x1f\x8b"):
            layer = gzip.GzipFile(fileobj=io.BytesIO(layer)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise FetchError(f"its layer cannot be unpacked: {error}") from None
    if len(layer) > MAX_BYTES:
        raise too_large(MAX_BYTES)
    try:
        with tarfile.open(fileobj=io.BytesIO(layer), mode="r:") as archive:
            first = archive.next()
            return layer[first.offset_data : first.offset_data + first.size] if first else b""
    except tarfile.TarError:
        return layer
