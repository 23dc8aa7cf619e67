"""Completes what files leave to the moment when a run is made: the run itself, and its namespace."""

from collections.abc import Iterator, Sequence
from typing import Any

from moorage.model.errors import Manifest
from moorage.model.names import MODE
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.files.placeholders import made_up


def references(spec: Any) -> Iterator[tuple[str, Manifest]]:
    """Each reference in the spec of a run, a Pipeline or a Task, with the kind that it refers to."""
    for field, kind in (("pipelineRef", "Pipeline"), ("taskRef", "Task"), ("ref", "StepAction")):
        ref = dig(spec, field)
        is_custom = dig(ref, "apiVersion") and dig(ref, "kind")
        if isinstance(ref, dict) and not is_custom:
            yield kind, ref
    for field in ("pipelineSpec", "taskSpec"):
        if inner := dig(spec, field):
            yield from references(inner)
    for field in ("tasks", "finally", "steps"):
        for inner in maps_in(dig(spec, field)):
            yield from references(inner)


def run_for(pipeline: Document, name: str, bindings: list[Manifest]) -> Manifest:
    """A run as `tkn pipeline start` would make it."""
    spec: Manifest = {"pipelineRef": {"name": pipeline.name}}
    if params := [p for p in maps_in(dig(pipeline.obj, "spec", "params")) if p.get("default") is None]:
        spec["params"] = [{"name": str(p.get("name")), "value": _value_for(p)} for p in params]
    if bindings:
        spec["workspaces"] = bindings
    meta = {"name": name, "namespace": dig(pipeline.obj, "metadata", "namespace")}
    if mode := dig(pipeline.obj, "metadata", "annotations", MODE):
        meta["annotations"] = {MODE: mode}
    return {"apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "metadata": meta, "spec": spec}


def _value_for(param: Manifest) -> str | list[str] | dict[str, str]:
    value = made_up(str(param.get("name")))
    if isinstance(keys := param.get("properties"), dict):
        return dict.fromkeys(keys, value)
    if isinstance(choices := param.get("enum"), list) and choices:
        return str(choices[0])
    return [value] if param.get("type") == "array" else value


def unstarted(run: Document) -> Document:
    """Of a run's status, only its copy of the Pipeline or Task says anything about a new run."""
    if "status" not in run.obj:
        return run
    field = "pipelineSpec" if run.kind == "PipelineRun" else "taskSpec"
    stored = dig(run.obj, "status", field)
    return run.with_fields(status={field: stored} if stored else {})


def beside_its_pipeline(run: Document, pipelines: Sequence[Document]) -> Document:
    """A run that names no namespace is created with `kubectl -n` in that of its Pipeline."""
    if dig(run.obj, "metadata", "namespace"):
        return run
    name = dig(run.obj, "spec", "pipelineRef", "name")
    namespaces = list({pipeline.namespace for pipeline in pipelines if pipeline.name == name})
    return run.with_metadata(namespace=namespaces[0]) if len(namespaces) == 1 and namespaces != [run.namespace] else run
