"""Chooses the version that a reference asks for from local definitions, and says where that cannot be told."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from moorage.model.wording import listed
from moorage.offline.assembly.nearest import distinct
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.remote.versions import NUMBER, Version, allows, is_constraint, padded, spelled, version_of
from moorage.tekton.resolve import names_of, strings_of
from moorage.tekton.schema import Ref

_VERSION_LABEL = "app.kubernetes.io/version"
_IN_PATH = re.compile(r"v?[0-9]+(\.[0-9]+)+|v[0-9]+")
_ENDS_FILE_NAME = re.compile(r"[-_]v?([0-9]+(?:\.[0-9]+)+)\.\w+$")
_STARTS_TAG = re.compile(rf":{NUMBER}(?:-[^:/]*)?$")


class Choice(NamedTuple):
    document: Document | None = None
    doubt: str = ""
    warning: str = ""
    guess: bool = False
    """Whether another version may be meant."""


class Shelf:
    def __init__(self, documents: Iterable[Document]) -> None:
        self._named: dict[tuple[str, str], list[Document]] = {}
        self._filed: dict[tuple[str, str], list[Document]] = {}
        for document in documents:
            self._named.setdefault((document.kind, document.name), []).append(document)
            self._filed.setdefault((document.kind, document.source.parts[-1]), []).append(document)

    def choose(self, kind: str, ref: Ref, resolver: str) -> Choice:
        path = PurePosixPath(strings_of(ref).get("pathInRepo", "").lstrip("/")).parts
        for document in self._filed.get((kind, path[-1]), ()) if path[1:] else ():
            if document.source.parts[-len(path) :] == path:
                return Choice(document)
        copies = next(filter(None, (self._named.get((kind, name)) for name in names_of(ref))), None)
        if not copies:
            return Choice()
        what, pin = f"{kind} {copies[0].name}", _pin_of(ref, resolver)
        if not any(map(_version, copies)) and len(distinct(copies)) == 1:
            untold = f"{what} is pinned to version {pin}, but {copies[0].source.name} does not say which it is."
            return Choice(copies[0], warning=untold if pin else "")
        if pin:
            return _pinned(what, pin, copies)
        newest = _best(copies)
        if resolver == "hub" and not strings_of(ref).get("version"):
            return _only(what, newest)
        if len(distinct([copy for copy in copies if not _is_superseded(copy, copies)])) == 1:
            untold = f"The reference to {what} names no version, and {_told(newest[-1])} is counted."
            return Choice(newest[-1], warning=untold if resolver == "bundles" else "")
        untold = f"Which version of {what} runs cannot be told."
        if kind == "Task" and all(not copy.fault and _sizes(copy) == _sizes(newest[-1]) for copy in copies):
            return Choice(newest[-1], warning=f"{untold} Those that are here all request the same.", guess=True)
        return Choice(newest[-1], f"{untold} {_counted(newest[-1])}", guess=True)


def _pinned(what: str, pin: str, copies: Sequence[Document]) -> Choice:
    if matching := [copy for copy in copies if allows(pin, _version(copy)) or allows(pin, _folder_version(copy))]:
        return _only(what, _best(matching))
    have = listed([spelled(version) for version in sorted(set(map(_version, copies))) if version]) or "no number"
    lacks = f"{what} is pinned to version {pin}, but the copies here have {have}."
    series = version_of(pin)[:2]
    if close := [copy for copy in copies if series and padded(_version(copy))[:2] == series]:
        return Choice(_best(close)[-1], f"{lacks} {_counted(_best(close)[-1])}", guess=True)
    return Choice(None, f"{lacks} Add that version to --tasks DIR.")


def _only(what: str, equals: Sequence[Document]) -> Choice:
    if len(equals) == 1:
        return Choice(equals[0])
    files = listed([document.source.name for document in equals])
    return Choice(equals[-1], f"{what} differs between {files}. The last is counted.", guess=True)


def _sizes(task: Document) -> list[object]:
    """What the Task itself decides of its pod's requests and claims."""
    spec = task.obj.get("spec")
    parts = [maps_in(dig(spec, "steps")), maps_in(dig(spec, "sidecars")), [dig(spec, "stepTemplate")]]
    resources = [[dig(each, "computeResources") or dig(each, "resources") or None for each in part] for part in parts]
    return [
        resources,
        [claim for volume in maps_in(dig(spec, "volumes")) if (claim := volume.get("persistentVolumeClaim"))],
    ]


def _best(copies: Sequence[Document]) -> list[Document]:
    """The newest. Of those, an overlay comes before its base, and a file of that name before a sample or a test."""
    best = max(map(_rank, copies))
    return distinct([copy for copy in copies if _rank(copy) == best])


def _rank(copy: Document) -> tuple[Version, bool, bool]:
    return padded(_version(copy)), not copy.source.base, PurePosixPath(copy.source.parts[-1]).stem == copy.name


def _is_superseded(copy: Document, copies: Sequence[Document]) -> bool:
    return any(_rank(other)[0] == _rank(copy)[0] and _rank(other) > _rank(copy) for other in copies)


def _counted(document: Document) -> str:
    return f"The newest that may be meant is counted: {_told(document)}."


def _told(document: Document) -> str:
    version = spelled(_version(document))
    return f"version {version} in {document.source.name}" if version else document.source.name


def _pin_of(ref: Ref, resolver: str) -> str:
    """A version or a range of them. Empty for a digest, a branch, or a tag that is no number."""
    params = strings_of(ref)
    if written := str(ref.version) or params.get("version", ""):
        return written if is_constraint(written) else ""
    if resolver == "bundles":
        tag = _STARTS_TAG.search(params.get("bundle", "").partition("@")[0])
        return tag[1] if tag else ""
    location = params.get("pathInRepo") or (params.get("url", "") if resolver == "http" else "") or ref.name
    return spelled(_version_in(location.partition("?")[0].split("/")))


def _version(document: Document) -> Version:
    """Its folder says more than its label, which an overlay inherits, unless the label only adds to that."""
    label, folder = _label_version(document), _folder_version(document)
    return label if label[: len(folder)] == folder else folder


def _label_version(document: Document) -> Version:
    return version_of(str(dig(document.obj, "metadata", "labels", _VERSION_LABEL)))


def _folder_version(document: Document) -> Version:
    """A number in a path can also be that of an API or a release, so against a label only a catalog's layout counts."""
    parts = document.source.parts
    return _version_in(parts) if document.name in parts[-4:-2] or not _label_version(document) else ()


def _version_in(path: Sequence[str]) -> Version:
    """Catalogs keep NAME/VERSION/NAME.yaml, with samples and tests one folder further down."""
    if in_name := _ENDS_FILE_NAME.search(path[-1]):
        return version_of(in_name[1])
    return next((version_of(folder) for folder in reversed(path[-3:-1]) if _IN_PATH.fullmatch(folder)), ())
