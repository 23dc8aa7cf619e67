"""The hub resolver: Artifact Hub, or a Tekton Hub of one's own."""

import os
from urllib.parse import quote

from msgspec import Struct, field

from moorage.offline.remote import versions
from moorage.offline.remote.request import DEFAULT_KIND, FetchError, Request
from moorage.offline.remote.web import get_as_user

ARTIFACT_HUB = "https://artifacthub.io"


class _Release(Struct):
    version: str
    prerelease: bool = False


class _Data(Struct):
    """Of either hub."""

    manifest: str = field(name="manifestRaw", default="")
    yaml: str = ""
    versions: list[_Release] = []


class _Package(Struct):
    data: _Data = field(default_factory=_Data)
    available_versions: list[_Release] = []


def fetch_from_hub(request: Request, deadline: float) -> bytes:
    if (hub := request.get("type", "artifact")) not in ("artifact", "tekton"):
        raise FetchError(f"the parameter type is {hub!r}, and not artifact or tekton")
    own_hub = hub == "tekton"
    url = _package_url(request, own_hub=own_hub)
    if "version" not in dict(request.params):
        raise FetchError("the reference has no parameter version")
    # It is empty where an annotation of Pipelines-as-Code names none, which means the newest.
    version = request.get("version", ">= 0")
    if versions.is_constraint(version) or versions.is_prerelease(version):
        listing: _Package = get_as_user(url, deadline).decoded(_Package)
        released = [each.version for each in listing.available_versions or listing.data.versions if not each.prerelease]
        version = _chosen(version, released, numbers=2 if own_hub else 3)
    url += f"/{quote(version, safe='')}" + ("/yaml" if own_hub else "")
    data: _Data = get_as_user(url, deadline).decoded(_Package).data
    return (data.manifest or data.yaml).encode()


def _chosen(wanted: str, released: list[str], numbers: int) -> str:
    """Artifact Hub's versions have three numbers, and Tekton Hub's have two."""
    if versions.is_prerelease(wanted):
        if wanted in released:
            return wanted
    elif allowed := [each for each in map(versions.version_of, released) if versions.allows(wanted, each)]:
        return versions.spelled(max(map(versions.padded, allowed))[:numbers])
    raise FetchError(f"the hub has no version {wanted}")


def _package_url(request: Request, *, own_hub: bool) -> str:
    """The variables and the default catalogs are those of Tekton's resolver."""
    kind, name = request.checked_kind(request.get("kind", DEFAULT_KIND)), quote(request.need("name"), safe="")
    if kind == "stepaction" and not own_hub:
        request.need("catalog")
    catalog = quote(request.get("catalog", "Tekton" if own_hub else f"tekton-catalog-{kind}s"), safe="")
    if not own_hub:
        hub = request.get("url") or os.environ.get("ARTIFACT_HUB_API") or ARTIFACT_HUB
        return f"{hub.rstrip('/')}/api/v1/packages/tekton-{kind}/{catalog}/{name}"
    if hub := request.get("url", os.environ.get("TEKTON_HUB_API", "")):
        return f"{hub.rstrip('/')}/v1/resource/{catalog}/{kind}/{name}"
    raise FetchError("TEKTON_HUB_API is not set to the address of your Tekton Hub")
