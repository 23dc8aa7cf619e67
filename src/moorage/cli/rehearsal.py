"""Gives a run in the sandbox the sizes that were learned in a real cluster."""

import time
from collections.abc import Mapping

from moorage.kube.histories import record_manifest
from moorage.model.errors import Manifest
from moorage.model.runs import TASK_RUN
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.offline.files.documents import DEFAULT_NAMESPACE, dig, maps_in
from moorage.offline.files.sizes import Learned
from moorage.placement.learning.records import learn
from moorage.sandbox import names
from moorage.tekton.live import subject_of_manifest


def with_use(run: Manifest, sizes: Mapping[str, Learned]) -> Manifest | None:
    """Has the run's tasks use their usual memory. Returns the record from which Moorage knows that."""
    if run["kind"] == TASK_RUN:
        for each in sizes.values():
            run["metadata"] = _annotated(run["metadata"], each)
    else:
        specs = {each.get("pipelineTaskName"): each for each in maps_in(dig(run, "spec", "taskRunSpecs"))}
        for task in (task for task in sizes if "/" not in task):
            spec = specs.get(task, {"pipelineTaskName": task})
            specs[task] = spec | {"metadata": _annotated(spec.get("metadata") or {}, sizes[task])}
        run["spec"] = run["spec"] | {"taskRunSpecs": list(specs.values())}
    now, subject = time.time(), subject_of_manifest(run)
    namespace = run["metadata"].get("namespace") or DEFAULT_NAMESPACE
    tasks = {task: TaskHistory((Sample("earlier", int(now), memory=each.typical),)) for task, each in sizes.items()}
    record = learn(None, Lesson(namespace, subject, tasks), now)
    return record_manifest(record, {"name": subject.record_name, "namespace": namespace}) if record else None


def _annotated(metadata: Manifest, size: Learned) -> Manifest:
    return metadata | {"annotations": (metadata.get("annotations") or {}) | {names.MEMORY: f"{size.typical}Mi"}}
