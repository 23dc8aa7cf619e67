"""Reads files into the objects that Moorage uses, each checked and named. What is broken is set aside."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from moorage.model.errors import Manifest
from moorage.model.names import ROLE
from moorage.model.schema.checker import FieldError, check
from moorage.model.schema.json_text import json_as_yaml
from moorage.model.schema.kinds import type_of
from moorage.model.schema.limits import Allowance
from moorage.model.wording import counted, listed
from moorage.offline.files import helm, placeholders, sizes, tekton_settings, triggers
from moorage.offline.files.documents import Document, dig, maps_in, objects_in
from moorage.offline.files.errors import FileError, UnrelatedError
from moorage.offline.files.kinds import (
    CLUSTER_SCOPED,
    DEFINITIONS,
    RUNS,
    SANDBOX,
    is_used,
    may_bear_on_placement,
    template_may_bear,
)
from moorage.offline.files.kustomize.graph import is_kustomization
from moorage.offline.files.parse import parse
from moorage.offline.files.repository import Download
from moorage.offline.files.source import Source, read_file, read_stream
from moorage.offline.files.walk import sources_in

_SIGNS = (b"apiVersion", b"\nkind:", sizes.SIGN)
_GENERATED_PREFIX_LENGTH = 58
"""The API server cuts a `generateName` here, so that with its five characters the name fits a label."""


class Reader:
    """Reads the files of one command, under one set of limits, and collects what the user should be told."""

    def __init__(self, *, download: Download | None = None) -> None:
        """`download` fetches the remote bases of kustomizations."""
        self._download = download
        self._current: Source | None = None
        """The file that is being read."""
        self._unrelated: dict[str, None] = {}
        self._allowance = Allowance()
        self._skipped: Counter[str] = Counter()
        self._foreign: dict[str, None] = {}
        self._filled: dict[str, None] = {}
        self._generated: Counter[str] = Counter()
        self._notes: list[str] = []
        self._triggers: list[str] = []
        self.learned: list[sizes.Learned] = []
        self.errors: list[FileError] = []
        """Of the files that were to be planned. Those of a library count only where a run needs them."""

    def objects(self, paths: Sequence[str]) -> list[Document]:
        """Of two with one name that differ, both are kept."""
        written: list[Document] = []
        derived: list[Document] = []
        for document in self._documents(self._sources(paths, with_bases=False)):
            try:
                if isinstance(document, FileError):
                    raise document
                if tekton_settings.is_tekton_config(document):
                    derived += tekton_settings.config_maps(document)
                else:
                    written += [self._named(used) for used in self._used(document)]
            except FileError as error:
                left = self._left_by(error)
                if self._is_unrelated(error):
                    self._unrelated[error.file] = None
                else:
                    written += left
                    self.errors.append(error)
        # What the operator wrote from a TektonConfig is at least as complete as that TektonConfig.
        config_maps = {document.name for document in written if document.kind == "ConfigMap"}
        for document in derived:
            if document.name not in config_maps:
                config_maps.add(document.name)
                written.append(document)
        return _once(written)

    def library(self, paths: Sequence[str]) -> list[Document]:
        """Tasks, StepActions and Pipelines, with every version of each."""
        found, errors = self._definitions(self._sources(paths, with_bases=True))
        # A library that is not there at all is a slip in the command.
        self.errors += (error for error in errors if error.file in paths and not Path(error.file).is_file())
        if broken := list(dict.fromkeys(error.file for error in errors if error not in self.errors)):
            self._notes.append(f"Skipped what cannot be read in --tasks: {listed(broken)}.")
        if paths and not (found or errors):
            self._notes.append(f"{listed(paths)} has no Task, StepAction or Pipeline to supply.")
        return found

    def definitions_in(self, name: str, text: bytes | None = None) -> list[Document]:
        """Of a file that a run refers to, or of the `text` that was fetched for it. Raises the first error."""
        if text is None:
            source = read_file(name, self._allowance)
        else:
            source = read_stream(name, io.BytesIO(text), self._allowance)
        found, errors = self._definitions([source])
        if errors:
            raise errors[0]
        return found

    def _sources(self, paths: Sequence[str], *, with_bases: bool) -> Iterator[Source | FileError]:
        for source in sources_in(paths, self._allowance, with_bases=with_bases, download=self._download):
            self._current = source if isinstance(source, Source) else None
            yield source

    def _is_unrelated(self, error: FileError) -> bool:
        """Such as the template of a Deployment, in a Helm chart that shares a repository with pipelines."""
        source, kind = self._current, str(error.obj.get("kind", "object"))
        if source and not source.named and helm.UNRENDERED in error.problem:
            return not template_may_bear(source.text)
        if source is None or source.named or kind == "object":
            return isinstance(error, UnrelatedError)
        return not may_bear_on_placement(source.text, kind)

    def _definitions(self, sources: Iterable[Source | FileError]) -> tuple[list[Document], list[FileError]]:
        found, errors = [], []
        for document in self._documents(sources, noted=False):
            try:
                if isinstance(document, FileError):
                    raise document
                if document.kind in DEFINITIONS and is_used(document):
                    _check(document)
                    found.append(document)
            except FileError as error:
                errors.append(error)
                found += self._left_by(error)
        return found, errors

    def _left_by(self, error: FileError) -> list[Document]:
        """A mark for the definition that the error may have cost. Catalogs name a file after the one that it holds."""
        if self._allowance.spent:
            raise error
        kind, file = str(error.obj.get("kind", "object")), Path(error.file)
        by_file = next((f for f in reversed(file.parent.parts) if not f[0].isdecimal()), "")
        name = dig(error.obj, "metadata", "name") or (by_file if is_kustomization(error.file) else file.stem)
        meta = {"name": name, "labels": dig(error.obj, "metadata", "labels")}
        return [
            Document({"apiVersion": "", "kind": each, "metadata": meta}, Source(error.file, b""), 1, fault=error)
            for each in DEFINITIONS
            if kind in (each, "object")
        ]

    def notes(self) -> list[str]:
        notes = list(self._notes)
        if self._skipped:
            kinds = [counted(count, kind) for kind, count in self._skipped.items()]
            notes.append(f"Skipped what does not bear on placement: {listed(kinds, most=12)}.")
        if self._unrelated:
            files = listed([*self._unrelated, *self._foreign])
            notes.append(f"Skipped what cannot be read, but has no bearing, in {files}.")
        elif self._foreign:
            notes.append(f"Skipped what has no apiVersion and kind in {listed(list(self._foreign))}.")
        if self._triggers:
            own = "its" if len(self._triggers) == 1 else "their"
            notes.append(f"{listed(self._triggers, 3)}: {own} parameters have their defaults, or else made-up values.")
        if self._filled:
            notes.append(f"Made up values for {listed([f'{{{{ {name} }}}}' for name in self._filled])}.")
        return notes

    def _documents(
        self, sources: Iterable[Source | FileError], *, noted: bool = True
    ) -> Iterator[Document | FileError]:
        """Unless `noted`, what is skipped or made up is not worth telling."""
        foreign, filled = (self._foreign, self._filled) if noted else ({}, {})
        for source in sources:
            if isinstance(source, FileError):
                yield source
            elif not (source.named or any(sign in b"\n" + source.text for sign in _SIGNS)):
                foreign[source.name] = None
            else:
                for document in self._parsed(source, filled):
                    if document is None:
                        foreign[source.name] = None
                    else:
                        yield document

    def _parsed(self, written: Source, filled: dict[str, None]) -> Iterator[Document | FileError | None]:
        try:
            source, names = placeholders.fill(replace(written, text=json_as_yaml(written.text)))
        except FileError as error:
            yield error
            return
        filled.update(dict.fromkeys(names))
        parsed = parse(source, self._allowance)
        yield from parsed.errors
        for line, value, warnings in parsed.documents:
            if sizes.is_sizes(value):
                try:
                    self.learned += sizes.read_sizes(Document(value, source, line))
                except FileError as error:
                    yield error
                continue
            for found in objects_in(source, line, value):
                yield replace(found, warnings=warnings) if warnings and isinstance(found, Document) else found

    def _used(self, document: Document) -> Iterator[Document]:
        if templates := triggers.templates_in(document):
            for path, spec in templates:
                for lifted in triggers.lift(document, path, spec, self._allowance):
                    yield from self._used(lifted)
            self._triggers.append(f"{document.kind} {document.name}")
        elif not is_used(document):
            self._skipped[document.kind] += 1
        elif document.kind == "Pod" and _is_passing(document):
            self._skipped["finished or short-lived Pod"] += 1
        elif document.kind in RUNS and "PipelineRun" in _owners(document):
            self._skipped[f"child {document.kind}"] += 1
        else:
            _check(document)
            yield document

    def _named(self, document: Document) -> Document:
        """With the name that the API server might make from `generateName`, but the same at every reading."""
        prefix = dig(document.obj, "metadata", "generateName")
        if document.name or not prefix:
            return document
        prefix = prefix[:_GENERATED_PREFIX_LENGTH]
        self._generated[prefix] += 1
        suffix = hashlib.sha256(f"{prefix}/{self._generated[prefix]}".encode()).hexdigest()[:5]
        return replace(document.with_metadata(name=prefix + suffix), generated=True)


def _check(document: Document) -> None:
    """Tekton's specs are checked later, when a prediction reads them."""
    if document.group == SANDBOX and "metadata" not in document.obj:
        return
    try:
        check(document.obj, type_of(document.kind))
    except FieldError as error:
        raise document.error(error.path, str(error)) from None
    if (document.kind, document.name) == ("ConfigMap", tekton_settings.FEATURE_FLAGS):
        tekton_settings.mode_in([document])
    if not (document.name or dig(document.obj, "metadata", "generateName")):
        raise document.error(("metadata",), "it has no name. Add metadata.name or metadata.generateName.")


def identity(document: Document) -> tuple[str, str, str]:
    """What no two objects of a cluster share."""
    return document.kind, "" if document.kind in CLUSTER_SCOPED else document.namespace, document.name


def _owners(document: Document) -> set[str]:
    return {str(owner.get("kind")) for owner in maps_in(dig(document.obj, "metadata", "ownerReferences"))}


def _is_passing(pod: Document) -> bool:
    """Whether the pod has given its room back, or will without anyone's help."""
    return (
        dig(pod.obj, "status", "phase") in ("Succeeded", "Failed")
        or bool(dig(pod.obj, "metadata", "deletionTimestamp") or dig(pod.obj, "metadata", "labels", ROLE))
        or dig(pod.obj, "metadata", "labels", "app.kubernetes.io/component") == "affinity-assistant"
        or bool(_owners(pod) & {"TaskRun", "Job"})
    )


def _once(documents: Sequence[Document]) -> list[Document]:
    """Without exact repeats. But where folders differ in any object, each keeps its own: it may be a whole."""
    versions: dict[object, list[Manifest]] = {}

    def is_new(document: Document, within: object) -> bool:
        earlier = versions.setdefault((within, identity(document)) if document.name else document, [])
        if new := bool(document.fault) or document.obj not in earlier:
            earlier.append(document.obj)
        return new

    kept = [document for document in documents if is_new(document, None)]
    if all(len(objects) == 1 for objects in versions.values()):
        return kept
    return [document for document in documents if is_new(document, document.source.parts[:-1])]
