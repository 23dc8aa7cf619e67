"""What the annotations of Pipelines-as-Code name: files of the repository, URLs, and entries of a hub."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from moorage.offline.files.documents import Document, dig
from moorage.offline.files.placeholders import PIPELINES_AS_CODE
from moorage.offline.files.repository import TEKTON_FOLDER, Repository
from moorage.tekton.schema import Param, Ref

_KEY = re.compile(rf"{re.escape(PIPELINES_AS_CODE)}(?:(task)(?:-[0-9]+)?|(pipeline))")
_WEB = ("http://", "https://")


class Entry(NamedTuple):
    kind: str
    location: str
    holder: Document
    key: str

    @property
    def is_file(self) -> bool:
        return "/" in self.location and "://" not in self.location

    @property
    def as_ref(self) -> Ref:
        """What a resolver would be asked for the same thing."""
        if self.is_file:
            return Ref(resolver="file", params=[Param("pathInRepo", self.location)])
        if self.location.lower().startswith(_WEB):
            return Ref(resolver="http", params=[Param("url", self.location)])
        catalog, _, entry = self.location.rpartition("://")
        name, _, version = entry.partition(":")
        # Only the cluster knows where a catalog of its own is.
        params = [Param("kind", self.kind.lower()), Param("name", name), Param("version", version)]
        return Ref(resolver=catalog or "hub", params=params)


def is_as_code(document: Document) -> bool:
    """Whether Pipelines-as-Code applies it, and not kubectl."""
    return in_tekton_folder(document) or any(key.startswith(PIPELINES_AS_CODE) for key in _annotations(document))


def in_tekton_folder(document: Document) -> bool:
    return TEKTON_FOLDER in document.source.parts


def entries_of(holder: Document, fetched_from: str = "") -> list[Entry]:
    """The Tasks of a Pipeline that came from a URL are beside it."""
    entries = []
    for key, value in _annotations(holder).items():
        if found := _KEY.fullmatch(key):
            for location in filter(None, (part.strip("[]'\" \n") for part in str(value or "").split(","))):
                if fetched_from.lower().startswith(_WEB) and "://" not in location:
                    location = posixpath.join(posixpath.dirname(fetched_from), location.removeprefix("./"))
                entries.append(Entry((found[1] or found[2]).title(), location, holder, key))
    return entries


def repository_of(run: Document) -> Repository | None:
    """Its paths start at the folder that has `.tekton`, or else at the root of the repository that it was given in."""
    if (root := run.source.root) is None:
        return None
    holders = (each.parent.resolve() for each in Path(*run.source.parts).parents if each.name == TEKTON_FOLDER)
    return Repository(next((holder for holder in holders if holder.is_relative_to(root)), root))


def _annotations(document: Document) -> dict[str, object]:
    return dig(document.obj, "metadata", "annotations") or {}
