"""Makes the references of runs work in a cluster that has no resolvers and no `--tasks`."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from moorage.model.errors import Manifest
from moorage.offline.files.documents import DEFAULT_NAMESPACE, dig, maps_in
from moorage.offline.files.implied_runs import references
from moorage.offline.files.kinds import DEFINITIONS
from moorage.tekton.catalog import Catalog
from moorage.tekton.convert import to_v1
from moorage.tekton.reading import Findings
from moorage.tekton.resolve import Library, Supplier
from moorage.tekton.schema import Ref


class Links:
    """Copies each definition that a run uses into the run's namespace, and has the run refer to the copy by name."""

    def __init__(self, catalog: Catalog, add: Callable[[Manifest], Manifest]) -> None:
        """`add` puts a copy of an object among those to create, and returns that copy to be changed."""
        self._catalog = catalog
        self._add = add
        self._copies: dict[tuple[int, str], Manifest] = {}
        self._names: set[tuple[str, str, str]] = set()
        self._linked: set[int] = set()

    def add(self, obj: Manifest) -> None:
        copy = self._add(obj)
        if obj["kind"] in DEFINITIONS:
            self._copies[id(obj), _namespace(obj)] = copy
            self._names.add((obj["kind"], _namespace(obj), obj["metadata"]["name"]))

    def add_run(self, run: Manifest, supplier: Supplier, used: Iterable[Manifest]) -> Manifest:
        """`used` is what its prediction looked up, which includes what is referred to by a parameter."""
        copy, namespace = self._add(run), _namespace(run)
        library = Library(self._catalog, namespace, Findings(strict=False), supplier)
        ref = dig(copy, "spec", "pipelineRef")
        if ref and dig(run, "status", "pipelineSpec") and _target("Pipeline", ref, library) is None:
            del copy["spec"]["pipelineRef"]
            copy["spec"]["pipelineSpec"] = to_v1(run)["status"]["pipelineSpec"]
        self._link(copy, library)
        for obj in used:
            if obj["kind"] in DEFINITIONS:
                self._place(obj, library)
        return copy

    def _link(self, obj: Manifest, library: Library) -> None:
        for kind, ref in references(obj.get("spec")):
            if target := _target(kind, ref, library):
                name = self._place(target, library)
            else:
                # Tekton fills in a parameter in a plain name as it does in a resolver's.
                name = next((str(p.get("value")) for p in maps_in(ref.get("params")) if p.get("name") == "name"), "")
                if "$(" not in name:
                    continue
            if ref.get("resolver") or "version" in ref or ref.get("name") != name:
                ref.clear()
                ref["name"] = name

    def _place(self, definition: Manifest, library: Library) -> str:
        """The name of the definition's copy in the library's namespace."""
        namespace = library.namespace
        copy = self._copies.get((id(definition), namespace))
        if copy is None:
            copy = self._copies[id(definition), namespace] = self._add(definition)
            meta = copy["metadata"]
            while (copy["kind"], namespace, meta["name"]) in self._names:
                meta["name"] += "-resolved"
            meta["namespace"] = namespace
            self._names.add((copy["kind"], namespace, meta["name"]))
        if id(copy) not in self._linked:
            self._linked.add(id(copy))
            self._link(copy, library)
        return str(copy["metadata"]["name"])


def _target(kind: str, ref: Any, library: Library) -> Manifest | None:
    try:
        return library.locate(kind, msgspec.convert(ref, Ref), "")
    except msgspec.ValidationError:
        return None


def _namespace(obj: Manifest) -> str:
    return str(obj["metadata"].get("namespace") or DEFAULT_NAMESPACE)
