"""The cluster in which each run is planned: everything in the files that is neither a run nor a definition."""

from collections.abc import Sequence
from functools import cached_property

from moorage.model.errors import Manifest
from moorage.model.wording import listed
from moorage.offline.assembly.nearest import distinct, nearest, places
from moorage.offline.files.creatable import creatable
from moorage.offline.files.documents import Document, dig
from moorage.offline.files.kinds import CLUSTER_SCOPED
from moorage.offline.files.reader import identity
from moorage.offline.files.tekton_settings import mode_in
from moorage.tekton.catalog import SETTINGS, Objects


class Surroundings:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._documents = documents
        self.catalog = Objects(document.obj for document in documents)
        self.mode = mode_in(documents)

    @cached_property
    def objects(self) -> list[Manifest]:
        return [_as_stored(document.obj) for document in self._documents]


class Environments:
    """There is one, unless the files have an object twice. Then each run gets the nearer of the two."""

    def __init__(self, documents: Sequence[Document]) -> None:
        named: dict[object, list[Document]] = {}
        for document in documents:
            named.setdefault(identity(document) if document.name else document, []).append(document)
        self._rivals = [rivals for rivals in named.values() if len(distinct(rivals)) > 1]
        self._shared = [rivals[0] for rivals in named.values() if len(distinct(rivals)) == 1]
        self._made: dict[tuple[Document, ...], Surroundings] = {}

    def of(self, run: Document) -> tuple[Surroundings, list[str]]:
        """With a warning for each object of which none is the nearest."""
        choices = [nearest(rivals, run) for rivals in self._rivals]
        chosen = tuple(choice[-1] for choice in choices)
        if chosen not in self._made:
            self._made[chosen] = Surroundings([*self._shared, *chosen])
        warnings = [
            f"{last.kind} {last.name} differs between {listed(places(choice))}. As in kubectl, the last counts."
            for choice, last in zip(choices, chosen, strict=True)
            if choice[1:] and _bears_on(last, run)
        ]
        return self._made[chosen], warnings


def _as_stored(obj: Manifest) -> Manifest:
    """Its time of creation tells a Pod that a cluster has admitted from one that is written by hand."""
    copy = creatable(obj)
    if obj["kind"] == "Pod" and (created := dig(obj, "metadata", "creationTimestamp")):
        copy["metadata"]["creationTimestamp"] = created
    return copy


def _bears_on(document: Document, run: Document) -> bool:
    if document.kind in ("ConfigMap", "Secret", "ServiceAccount", "Namespace"):
        return document.name in SETTINGS
    return document.kind in (*CLUSTER_SCOPED, "Pod") or document.namespace == run.namespace
