"""Finds the Task, Pipeline or StepAction that a reference names."""

import base64
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from moorage.model.errors import Manifest
from moorage.model.schema.core import Meta
from moorage.tekton.catalog import Catalog
from moorage.tekton.reading import Findings, Origin
from moorage.tekton.schema import ActionSpec, Pipeline, PipelineSpec, Ref, StepAction, Task, TaskSpec
from moorage.tekton.settings import Settings
from moorage.tekton.variables import waits

T = TypeVar("T")

RESOLVER_LABEL = "resolution.tekton.dev/type"
_KINDS: dict[str, Any] = {"Task": Task, "Pipeline": Pipeline, "StepAction": StepAction}
_REASONS = {"Task": "CouldntGetTask", "Pipeline": "CouldntGetPipeline", "StepAction": "TaskRunResolutionFailed"}


class Found(NamedTuple, Generic[T]):
    spec: T
    origin: Origin
    meta: Meta | None = None
    """None for a spec that is embedded."""


class Supply(NamedTuple):
    """What a reference stands for."""

    obj: Manifest | None = None
    doubt: str = ""
    """Why the real one may differ or, with no object, why it cannot be known."""
    inlined: bool = False
    """Whether its spec is written into the run before Tekton sees that, as Pipelines-as-Code does."""


Supplier = Callable[[str, Ref, str], Supply]
"""Answers for files, where there is no cluster to ask. It is given the kind, the reference and its resolver."""


class Library:
    """A catalog as one namespace sees it. Each object is read once, however many tasks refer to it."""

    def __init__(self, catalog: Catalog, namespace: str, findings: Findings, supplier: Supplier | None = None) -> None:
        self._supplier = supplier
        self.catalog = catalog
        self.namespace = namespace
        self.findings = findings
        self.settings = Settings(catalog, findings)
        self._read: dict[int, tuple[Found[Any], list[str]]] = {}
        self._homes: dict[int, tuple[Manifest, Origin]] = {}
        """The request that holds each fetched object."""

    def task(self, ref: Ref, owner_uid: str, origin: Origin) -> Found[TaskSpec] | None:
        return self._resolve("Task", ref, owner_uid, origin)

    def pipeline(self, ref: Ref, owner_uid: str, origin: Origin) -> Found[PipelineSpec] | None:
        return self._resolve("Pipeline", ref, owner_uid, origin)

    def action(self, ref: Ref, owner_uid: str, origin: Origin) -> Found[ActionSpec] | None:
        return self._resolve("StepAction", ref, owner_uid, origin)

    def resolver_of(self, ref: Ref) -> str:
        return ref.resolver or ("" if ref.name else self.settings.resolver)

    def locate(self, kind: str, ref: Ref, owner_uid: str) -> Manifest | None:
        return self._supply(kind, ref, owner_uid).obj

    def inlines(self, ref: Ref) -> bool:
        return self._supplier is not None and self._supply("Task", ref, "").inlined

    def _supply(self, kind: str, ref: Ref, owner_uid: str) -> Supply:
        resolver = self.resolver_of(ref)
        if self._supplier:
            return self._supplier(kind, ref, resolver)
        if not resolver:
            return Supply(self.catalog.get(kind, self.namespace, ref.name))
        found = self._fetched(kind, ref, resolver, owner_uid)
        if found is None and resolver == "cluster":
            params = strings_of(ref)
            found = self.catalog.get(kind, params.get("namespace") or self.namespace, params.get("name", ""))
        return Supply(found)

    def _resolve(self, kind: str, ref: Ref, owner_uid: str, origin: Origin) -> Found[Any] | None:
        obj, doubt, inlined = self._supply(kind, ref, owner_uid)
        if doubt:
            self.findings.unknown.append(doubt)
        elif obj is None:
            self._missing(kind, ref, origin)
        if obj is None:
            return None
        unknown = self.findings.unknown
        if id(obj) in self._read:
            found, remarks = self._read[id(obj)]
            unknown += remarks
        else:
            before, home = len(unknown), self._homes.get(id(obj), (obj, Origin(obj)))[1]
            read = self.findings.read(obj, _KINDS[kind], home)
            found = Found(read.spec, home.at("spec"), read.metadata)
            self._read[id(obj)] = found, unknown[before:]
        return found._replace(meta=None) if inlined else found

    def _missing(self, kind: str, ref: Ref, origin: Origin) -> None:
        findings, resolver = self.findings, self.resolver_of(ref)
        name = next(iter(names_of(ref)), "")
        what = f"{kind} {name}".rstrip()
        if waits(name):
            findings.unknown.append(f"Which {kind} runs depends on a result: {name}.")
        elif resolver and findings.strict:
            findings.unknown.append(f"{what} comes from the {resolver} resolver. Supply it with --tasks DIR.")
        elif resolver:
            findings.unknown.append(f"{what} has not been fetched by the {resolver} resolver.")
        elif not name:
            findings.refuse(origin, f"the reference to a {kind} has no name and no resolver. Add one.")
        else:
            remedy = "Add its file, or pass --tasks DIR." if findings.strict else "Create it."
            problem = f"there is no {what} in namespace {self.namespace}. {remedy}"
            findings.refuse(origin.at("name"), problem, _REASONS[kind])

    def _fetched(self, kind: str, ref: Ref, resolver: str, owner_uid: str) -> Manifest | None:
        for request in self.catalog.owned("ResolutionRequest", owner_uid):
            try:
                if answers(request, ref, resolver) and (data := request["status"]["data"]):
                    from moorage.tekton.documents import load  # YAML is slow to import.

                    obj: Manifest = load(base64.b64decode(data).decode())
                    if obj["kind"] == kind:
                        self._homes[id(obj)] = obj, Origin(request, ("status", "data"))
                        return obj
            except (LookupError, TypeError, AttributeError, ValueError):
                continue  # An answer that cannot be read is no answer, and the reference is reported as unknown.
        return None


def answers(request: Manifest, ref: Ref, resolver: str) -> bool:
    """Whether a ResolutionRequest asks for what the reference names."""
    spec, labels = request.get("spec") or {}, request["metadata"].get("labels") or {}
    asked = {param["name"]: param.get("value", "") for param in spec.get("params") or ()}
    return (
        labels.get(RESOLVER_LABEL, resolver) == resolver
        and spec.get("url", "") in ("", ref.name)
        and asked == {param.name: param.value for param in ref.params}
    )


def names_of(ref: Ref) -> list[str]:
    """The names that a reference's target is likely to have, best first: it may be known only by a file's path."""
    params = strings_of(ref)
    names = [params.get("name", "")]
    for location in (params.get("pathInRepo"), params.get("url") if ref.resolver != "git" else "", ref.name):
        if location:
            *folders, file = location.partition("?")[0].split("/")
            names.append(file.removesuffix(".yaml").removesuffix(".yml"))
            # Catalogs keep NAME/VERSION/NAME.yaml, and some NAME/task.yaml.
            names += [folder for folder in reversed(folders[-2:]) if not folder[:1].isdecimal()][:1]
    return [name for name in dict.fromkeys(names) if name]


def strings_of(ref: Ref) -> dict[str, str]:
    return {param.name: param.value for param in ref.params if isinstance(param.value, str)}
