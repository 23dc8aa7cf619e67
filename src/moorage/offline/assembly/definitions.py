"""All the Tasks, Pipelines and StepActions that one command can draw on."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.model.schema.checker import dotted
from moorage.model.wording import listed
from moorage.offline.assembly.as_code import Entry, in_tekton_folder
from moorage.offline.assembly.fetched import Fetched
from moorage.offline.assembly.shelf import Shelf
from moorage.offline.files.documents import Document, dig
from moorage.offline.files.errors import FileError
from moorage.offline.files.reader import Reader
from moorage.offline.files.repository import Outside, Repository
from moorage.tekton.strays import stray_fields, without

_MOST_TOLD = 5


class Definitions:
    def __init__(
        self, reader: Reader, given: Sequence[Document], library: Sequence[Document], fetched: Fetched | None
    ) -> None:
        self._reader = reader
        self.fetched = fetched
        self._given: dict[tuple[str, str], list[Document]] = {}
        for document in given:
            self._given.setdefault((document.kind, document.name), []).append(document)
        loose = [document for document in given if _is_loose(document)]
        self.library = Shelf(library)
        self.loose = Shelf(loose)
        self.outside_tekton_folder = Shelf(document for document in loose if not in_tekton_folder(document))
        self._files: dict[str, list[Document] | FileError] = {}
        self._decoded: dict[Document, Document] = {}

    def named(self, kind: str, namespace: str, name: str) -> list[Document]:
        """A definition that names no namespace belongs wherever it is applied."""
        found = self._given.get((kind, name), ())
        return [document for document in found if _is_loose(document) or document.namespace == namespace]

    def in_repository(self, entry: Entry, repository: Repository | None) -> Document | None:
        """None where this checkout has no such file."""
        key = ("metadata", "annotations", entry.key)
        try:
            place = repository and repository.find(str(repository.root), entry.location.lstrip("/"))
        except Outside:
            problem = f"{entry.location} is outside the repository. Give a path from its root."
            raise entry.holder.error(key, problem) from None
        if not (repository and place) or place[1]:
            return None
        if (file := place[0]) not in self._files:
            try:
                self._files[file] = self._reader.definitions_in(repository.shown(file))
            except FileError as error:
                self._files[file] = error
        if isinstance(found := self._files[file], FileError):
            raise found
        if not found or found[0].kind != entry.kind:
            raise entry.holder.error(
                key, f"{entry.location} does not start with a {entry.kind}. Name a file that does."
            )
        return found[0]

    def decoded(self, document: Document, by: str) -> Document:
        if document not in self._decoded:
            self._decoded[document] = decoded(document, by)
        return self._decoded[document]


def decoded(document: Document, by: str) -> Document:
    """What is left of it once a program has read it into Tekton's types, with a warning for what was dropped."""
    paths = stray_fields(document.obj)
    if not paths:
        return document
    fields = listed([dotted(path) for path in paths], _MOST_TOLD)
    warning = f"{document.where(*paths[0])}: {by} drops what Tekton has no field for: {fields}."
    return replace(document, obj=without(document.obj, paths), warnings=(*document.warnings, warning))


def _is_loose(document: Document) -> bool:
    return not dig(document.obj, "metadata", "namespace")
