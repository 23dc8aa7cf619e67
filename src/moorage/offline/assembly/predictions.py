"""Predicts every run of the files. One that cannot be predicted does not stop the others."""

import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import msgspec

from moorage.model.errors import Manifest, ObjectError
from moorage.model.tasks import Run
from moorage.model.wording import listed, listing
from moorage.offline.assembly.as_code import is_as_code
from moorage.offline.assembly.definitions import Definitions, decoded
from moorage.offline.assembly.environments import Environments, Surroundings
from moorage.offline.assembly.fetched import Fetched, Network
from moorage.offline.assembly.lookup import AS_CODE, Lookup
from moorage.offline.files import implied_runs
from moorage.offline.files.bindings import Bindings
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.files.doubts import Doubts
from moorage.offline.files.errors import FileError
from moorage.offline.files.kinds import DEFINITIONS, RUNS
from moorage.offline.files.placeholders import MADE_UP
from moorage.offline.files.reader import Reader
from moorage.offline.files.sizes import Learned, sizes_for
from moorage.tekton.convert import as_spelled
from moorage.tekton.cost import SECONDS, TooCostly
from moorage.tekton.live import subject_of_manifest
from moorage.tekton.predict import predict
from moorage.tekton.reading import Findings
from moorage.tekton.resolve import Library, Supply, names_of
from moorage.tekton.schema import Ref
from moorage.tekton.taskrun import predict_task_run


@dataclass(frozen=True)
class Predicted:
    document: Document
    run: Run
    surroundings: Surroundings
    lookup: Lookup
    warnings: tuple[str, ...]
    made_up_workspaces: tuple[str, ...] = ()


@dataclass(frozen=True)
class Refused:
    document: Document
    error: FileError


@dataclass
class Outcomes:
    predicted: list[Predicted] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    used: set[tuple[object, ...]] = field(default_factory=set)
    """Where the Pipelines are that some run refers to. A file can be read both as given and as a library's."""
    lone: list[str] = field(default_factory=list)
    """The Pipelines that got a made-up run."""


class Assembly:
    """Predictions are made from objects as the user spelled them, so that errors can point into the files."""

    def __init__(
        self, paths: Sequence[str], tasks: Sequence[str], network: Network | None = None, *, one_claim: bool = False
    ) -> None:
        self._reader = reader = Reader(download=network.download if network else None)
        self.documents = [
            decoded(document, AS_CODE) if document.kind != "TaskRun" and is_as_code(document) else document
            for document in reader.objects(paths)
        ]
        self.origins = {id(document.obj): document for document in self.documents}
        """By the identity of a manifest, the document that it was made from."""
        given = [document for document in self.documents if document.kind in DEFINITIONS]
        self._pipelines = [document for document in given if document.kind == "Pipeline" and not document.fault]
        fetched = Fetched(reader, network.fetch) if network else None
        self._definitions = Definitions(reader, given, reader.library(tasks), fetched)
        self._environments = Environments([d for d in self.documents if d.kind not in (*DEFINITIONS, *RUNS)])
        self._bindings = Bindings((d for d in self.documents if d.kind == "PipelineRun"), one_claim=one_claim)
        self._sized: set[str] = set()
        self.errors = reader.errors
        """Of what could not even be read."""

    def predict_all(self, *, task_runs: bool) -> Outcomes:
        """What is fetched can refer to more, so this goes round until nothing is lacking."""
        outcomes = self._round(task_runs)
        while self._definitions.fetched and self._definitions.fetched.catch_up():
            outcomes = self._round(task_runs)
        return outcomes

    def notes(self, outcomes: Outcomes) -> list[str]:
        notes = self._reader.notes()
        others = (document for document in self.documents if document.kind not in (*DEFINITIONS, *RUNS))
        notes += dict.fromkeys(warning for document in others for warning in document.warnings)
        if outcomes.lone:
            bound = "Its workspaces are bound as the files' other runs bind those names."
            unbound = {name: None for each in outcomes.predicted for name in each.made_up_workspaces}
            if unbound:
                bound = f"Nothing says what {listing('workspace', unbound)} is. Give a PipelineRun that binds it."
            notes.append(f"Made up a run for Pipeline {listed(outcomes.lone)}. {bound}")
        if learned := {each.pipeline: None for each in self._reader.learned if each.pipeline not in self._sized}:
            notes.append(f"No run in the files is of {listed(list(learned))}, so those sizes are not used.")
        if stood_in := {document: None for each in outcomes.predicted for document in each.lookup.stood_in}:
            names = listed([f"{document.kind} {document.name} ({document.source.name})" for document in stood_in])
            notes.append(f"Used by name, in place of what a resolver would fetch: {names}.")
        return notes

    def sizes_of(self, run: Document) -> dict[str, Learned]:
        """By task, from the output of `moorage sizes`."""
        if not self._reader.learned:
            return {}
        subject = subject_of_manifest(run.obj)
        self._sized.add(subject.pipeline)
        return sizes_for(self._reader.learned, run.namespace, subject)

    def lookup_for(self, run: Document, withheld: Collection[Document] = ()) -> Lookup:
        return Lookup(self._definitions, run, self.origins, withheld)

    def _round(self, task_runs: bool) -> Outcomes:
        outcomes = Outcomes()
        for document in self.documents:
            if document.kind == "PipelineRun":
                self._add(implied_runs.beside_its_pipeline(implied_runs.unstarted(document), self._pipelines), outcomes)
            elif document.kind == "TaskRun" and task_runs and not _has_ended(document):
                self._add(implied_runs.unstarted(document), outcomes)
        # Parents come first, so that a Pipeline that only runs inside another gets no run of its own.
        children = {name for pipeline in self._pipelines for name in _children_of(pipeline)}
        names = {document.name for document in self.documents if document.kind == "PipelineRun"}
        for pipeline in sorted(self._pipelines, key=lambda pipeline: pipeline.name in children):
            if _place(pipeline) not in outcomes.used:
                name = f"{pipeline.name}-run" if pipeline.name in names else pipeline.name
                bindings, unbound = self._bindings.of(pipeline)
                self._add(pipeline.part(implied_runs.run_for(pipeline, name, bindings)), outcomes, unbound)
                outcomes.lone.append(pipeline.name)
        return outcomes

    def _add(self, run: Document, outcomes: Outcomes, unbound: tuple[str, ...] | None = None) -> None:
        """A run is not refused for a definition that was only a guess. `unbound` is given for a made-up run."""
        surroundings, warnings = self._environments.of(run)
        withheld: set[Document] = set()
        deadline = time.thread_time() + SECONDS.most
        while True:
            lookup = self.lookup_for(run, withheld)
            try:
                predicted = self._predict(run, surroundings, lookup, made_up=unbound is not None)
            except (ObjectError, FileError) as error:
                if not lookup.guesses or time.thread_time() > deadline or isinstance(error, TooCostly):
                    located = error if isinstance(error, FileError) else locate(error, self.origins, run)
                    outcomes.refused.append(Refused(run, located))
                    return
                # Tasks are checked as they are looked up, so the last guess is the likeliest to be wrong.
                withheld.add(lookup.guesses[-1])
            else:
                told = dict.fromkeys((*run.warnings, *lookup.warnings, *warnings))
                outcomes.predicted.append(Predicted(run, predicted, surroundings, lookup, tuple(told), unbound or ()))
                return
            finally:
                outcomes.used.update(_place(document) for document in lookup.taken if document.kind == "Pipeline")

    def _predict(self, run: Document, surroundings: Surroundings, lookup: Lookup, *, made_up: bool) -> Run:
        catalog, obj = surroundings.catalog, self._known(run)
        if run.kind == "TaskRun":
            return predict_task_run(obj, catalog, lookup)
        ref = _as_ref(dig(obj, "spec", "pipelineRef"))
        library = Library(catalog, run.namespace, Findings(strict=False), lookup)
        referred = library.locate("Pipeline", ref, "") if ref else None
        doubts = Doubts(run, self.origins[id(referred)] if referred else run, made_up=made_up)
        unguarded = self._known(doubts.unguarded()) if doubts.guarded else None

        def supplier(kind: str, ref: Ref, resolver: str) -> Supply:
            supply = lookup(kind, ref, resolver)
            return supply._replace(obj=unguarded) if unguarded and referred and supply.obj is referred else supply

        return doubts.marked(predict(obj if referred else unguarded or obj, catalog, strict=True, supplier=supplier))

    def _known(self, document: Document) -> Manifest:
        self.origins[id(document.obj)] = document
        return document.obj


def locate(error: ObjectError, origins: dict[int, Document], run: Document) -> FileError:
    """The error with its file and line. One about an object that was made on the way is put at the run."""
    problem = error.problem
    if MADE_UP in problem:
        problem += f" A value that starts with {MADE_UP} was made up, for a placeholder or parameter that has none."
    document = origins.get(id(error.obj), run)
    return document.error(as_spelled(document.obj, error.path), problem)


def _place(document: Document) -> tuple[object, ...]:
    return os.path.realpath(document.source.name), document.line, document.path


def _has_ended(run: Document) -> bool:
    conditions = maps_in(dig(run.obj, "status", "conditions"))
    return any(each.get("type") == "Succeeded" and each.get("status") in ("True", "False") for each in conditions)


def _children_of(pipeline: Document) -> list[str]:
    refs = (_as_ref(ref) for kind, ref in implied_runs.references(pipeline.obj.get("spec")) if kind == "Pipeline")
    return [name for ref in refs if ref for name in names_of(ref)]


def _as_ref(written: object) -> Ref | None:
    """One of a wrong shape is left for the prediction to refuse."""
    try:
        return msgspec.convert(written, Ref)
    except msgspec.ValidationError:
        return None
