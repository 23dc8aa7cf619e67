"""Tekton's v1beta1 objects as v1, and the way back for a field's path."""

from collections.abc import Callable, Iterable
from typing import Any

from moorage.model.errors import Manifest
from moorage.model.schema.checker import Path

V1 = "tekton.dev/v1"
V1BETA1 = "tekton.dev/v1beta1"


_RUN_SPEC_FIELDS = {
    "taskPodTemplate": "podTemplate",
    "taskServiceAccountName": "serviceAccountName",
    "stepOverrides": "stepSpecs",
    "sidecarOverrides": "sidecarSpecs",
}
_OLD_SPELLING = {"computeResources": "resources", **{new: old for old, new in _RUN_SPEC_FIELDS.items()}}
# v1beta1 took a whole container for a step, and never acted on these.
_DROPPED = frozenset({
    "ports", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "terminationMessagePath",
    "terminationMessagePolicy", "stdin", "stdinOnce", "tty",
})  # fmt: skip


def to_v1(obj: Manifest) -> Manifest:
    """A copy of a Task, Pipeline, PipelineRun or TaskRun as v1. Parts of the wrong shape are left as they are."""
    copy: Manifest = _copy(obj)
    if not is_v1beta1(obj):
        return copy
    copy["apiVersion"] = V1
    for spec in _maps(copy.get("spec")):
        _CONVERTERS[obj["kind"]](spec)
    for status in _maps(copy.get("status")):
        _embedded(status)
    return copy


def is_v1beta1(obj: Manifest) -> bool:
    kind = obj.get("kind")
    return obj.get("apiVersion") == V1BETA1 and isinstance(kind, str) and kind in _CONVERTERS


def as_spelled(obj: Manifest, path: Path) -> Path:
    """The longest start of a v1 path that `obj` has, in the spelling of its own version."""
    old = is_v1beta1(obj)
    spelled: list[str | int] = []
    here: Any = obj
    for key in path:
        if old and isinstance(here, dict) and key not in here:
            if key == "taskRunTemplate":
                continue
            key = _OLD_SPELLING.get(str(key), key)
        if not (key in here if isinstance(here, dict) else isinstance(here, list) and key in range(len(here))):
            break
        spelled.append(key)
        here = here[key]
    return tuple(spelled)


def _copy(value: Any) -> Any:
    # Unlike deepcopy, this parts what YAML aliases share, so that no part is converted twice.
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _maps(value: object) -> Iterable[Manifest]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _rename(part: Manifest, old: str, new: str) -> None:
    if old in part:
        part[new] = part.pop(old)


def _task(spec: Manifest) -> None:
    spec.pop("resources", None)
    for field in ("steps", "stepTemplate", "sidecars"):
        for container in _maps(spec.get(field)):
            _rename(container, "resources", "computeResources")
            if field != "sidecars":
                for dropped in _DROPPED & container.keys():
                    del container[dropped]
            if field == "stepTemplate":
                container.pop("name", None)


def _embedded(holder: Manifest) -> None:
    for spec in _maps(holder.get("taskSpec")):
        _task(spec)
    for spec in _maps(holder.get("pipelineSpec")):
        _pipeline(spec)
    for kind in ("task", "pipeline"):
        for ref in _maps(holder.get(f"{kind}Ref")):
            if bundle := ref.pop("bundle", None):
                params = {"bundle": bundle, "name": ref.pop("name", ""), "kind": kind}
                ref.update(resolver="bundles", params=[{"name": k, "value": v} for k, v in params.items()])


def _pipeline(spec: Manifest) -> None:
    spec.pop("resources", None)
    for task in (*_maps(spec.get("tasks")), *_maps(spec.get("finally"))):
        task.pop("resources", None)
        _embedded(task)


def _overrides(holder: Manifest) -> None:
    for old, new in _RUN_SPEC_FIELDS.items():
        _rename(holder, old, new)
    for override in (*_maps(holder.get("stepSpecs")), *_maps(holder.get("sidecarSpecs"))):
        _rename(override, "resources", "computeResources")


def _task_run(spec: Manifest) -> None:
    spec.pop("resources", None)
    _embedded(spec)
    _overrides(spec)


def _pipeline_run(spec: Manifest) -> None:
    spec.pop("resources", None)
    _embedded(spec)
    if template := {field: spec.pop(field) for field in ("podTemplate", "serviceAccountName") if field in spec}:
        spec["taskRunTemplate"] = template
    if timeout := spec.pop("timeout", None):
        spec.setdefault("timeouts", {"pipeline": timeout})
    for task_run_spec in _maps(spec.get("taskRunSpecs")):
        _overrides(task_run_spec)


_CONVERTERS: dict[str, Callable[[Manifest], None]] = {
    "Task": _task,
    "Pipeline": _pipeline,
    "TaskRun": _task_run,
    "PipelineRun": _pipeline_run,
}
