"""Reads the progress of PipelineRuns and TaskRuns in a cluster, without decoding their specs."""

import msgspec
from msgspec import Raw, Struct, field

from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.sizes import Sizing, Subject
from moorage.model.times import parse_duration, parse_time
from moorage.tekton.claims import claim_name
from moorage.tekton.subject import Labels, subject_of

_ABSENT = Raw(b"null")
_OPT_OUTS = {"observe": Sizing.OBSERVE, "off": Sizing.OFF, "false": Sizing.OFF}
"""YAML reads a bare `off` as false."""


class _Part(Struct, rename="camel", gc=False):
    pass


class _Owner(_Part):
    kind: str = ""
    uid: str = ""
    controller: bool = False


class _Labels(Labels, frozen=True, gc=False):
    pipeline_task: str = field(name=names.PIPELINE_TASK, default="")


class _Annotations(Struct, gc=False):
    mode: str = field(name=names.MODE, default="")
    hold: str = field(name=names.HOLD, default="")
    sizes: str = field(name=names.SIZES, default="")
    sizes_key: str = field(name=names.SIZES_KEY, default="")
    auto_cleanup: str = field(name=names.AUTO_CLEANUP, default="")
    assistant: str = field(name=names.ASSISTANT, default="")
    waiting: str = field(name=names.WAITING, default="")
    waits: str = field(name=names.WAITS, default="")


class _Meta(_Part):
    uid: str
    name: str
    namespace: str
    resource_version: str
    generate_name: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    owner_references: tuple[_Owner, ...] = ()
    labels: _Labels = field(default_factory=_Labels)
    annotations: _Annotations = field(default_factory=_Annotations)


class _Named(_Part):
    name: str = ""


class _Template(_Part):
    metadata: _Named | None = None


class _Workspace(_Part):
    name: str = ""
    volume_claim_template: _Template | None = None


class _Timeouts(_Part):
    pipeline: str | None = None
    tasks: str | None = None
    final: str | None = field(name="finally", default=None)


class _PodTemplate(_Part):
    node_selector: _Part | None = None


class _TaskRunTemplate(_Part):
    pod_template: _PodTemplate | None = None


class _Spec(_Part):
    pipeline_ref: Raw = _ABSENT
    task_ref: Raw = _ABSENT
    params: Raw = _ABSENT
    task_run_template: _TaskRunTemplate | None = None
    timeout: str | None = None
    timeouts: _Timeouts | None = None
    workspaces: tuple[_Workspace, ...] | None = None
    status: str = ""


class _Condition(_Part):
    type: str = ""
    status: str = ""
    reason: str = ""


class _Status(_Part):
    conditions: tuple[_Condition, ...] | None = None
    start_time: str | None = None
    finally_start_time: str | None = None
    completion_time: str | None = None
    skipped_tasks: tuple[_Named, ...] | None = None
    pipeline_spec: Raw = Raw()
    child_references: tuple[_Part, ...] | None = None
    results: Raw = Raw()


class _Run(_Part):
    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class LiveRun(Struct, frozen=True, gc=False):
    record: RunRecord
    version: int
    generation: int
    stage: tuple[bool, int]
    """Whether Tekton has stored the Pipeline in the run's status, and how many tasks it has started."""
    source: bytes
    """JSON to predict from: all of a PipelineRun that is not over, or the results of a TaskRun that is."""


_run = msgspec.json.Decoder(_Run).decode
_NONE = frozenset[str]()


def read_run(kind: str, raw: bytes | Raw) -> LiveRun:
    run = _run(raw)
    meta, status, notes = run.metadata, run.status, run.metadata.annotations
    outcome = next((c for c in status.conditions or () if c.type == "Succeeded"), _Condition())
    done = outcome.status in ("True", "False")
    parent = next((o.uid for o in meta.owner_references if o.controller and o.kind == PIPELINE_RUN), "")
    templates = (run.spec.workspaces or ()) if kind == PIPELINE_RUN else ()
    pods = run.spec.task_run_template and run.spec.task_run_template.pod_template
    record = RunRecord(
        meta.uid,
        kind,
        meta.namespace,
        meta.name,
        parse_time(meta.creation_timestamp),
        parent,
        meta.labels.pipeline_task,
        notes.mode,
        done,
        parse_time(status.completion_time) if done else 0,
        meta.deletion_timestamp is not None,
        notes.assistant if kind == TASK_RUN else "",
        kind == TASK_RUN and not done and outcome.reason == "ExceededResourceQuota",
        frozenset(task.name for task in status.skipped_tasks) if status.skipped_tasks else _NONE,
        notes.auto_cleanup == "true",
        tuple(
            claim_name(template.metadata.name if template.metadata else "", workspace.name, meta.uid)
            for workspace in templates
            if (template := workspace.volume_claim_template)
        ),
        "" if parent else notes.waiting,
        kind == PIPELINE_RUN and run.spec.status.endswith("RunFinally"),
        parse_time(status.start_time),
        _timeout(run),
        notes.hold.strip().lower() != "false",
        bool(pods and pods.node_selector),
        None if parent else _subject(kind, run),
        _OPT_OUTS.get(notes.sizes.strip().lower(), Sizing.USE),
        "" if parent else notes.waits,
    )
    source = bytes(raw) if kind == PIPELINE_RUN and not done else b""
    if kind == TASK_RUN and parent and outcome.status == "True" and len(status.results):
        head = {"name": meta.name, "labels": {names.PIPELINE_TASK: record.pipeline_task}}
        source = msgspec.json.encode({"metadata": head, "status": {"results": status.results}})
    stage = (len(status.pipeline_spec) > 0, len(status.child_references or ()))
    return LiveRun(record, int(meta.resource_version), meta.generation, stage, source)


def subject_of_manifest(run: Manifest) -> Subject:
    """For a run in a file, which has no identity yet."""
    given, spec = run["metadata"], run.get("spec") or {}
    meta = {"uid": "", "name": "", "namespace": "", "resourceVersion": "0"}
    meta |= {key: given[key] for key in ("name", "generateName", "labels", "annotations") if given.get(key)}
    spec = {key: spec[key] for key in ("pipelineRef", "taskRef", "params") if key in spec}
    return _subject(run["kind"], _run(msgspec.json.encode({"metadata": meta, "spec": spec})))


def _subject(kind: str, run: _Run) -> Subject:
    meta, spec, is_task = run.metadata, run.spec, kind == TASK_RUN
    reference = bytes(spec.task_ref if is_task else spec.pipeline_ref)
    key = meta.annotations.sizes_key
    return subject_of(key, meta.labels, meta.name, meta.generate_name, reference, bytes(spec.params), is_task)


def _timeout(run: _Run) -> float:
    """Tekton's webhook has written the cluster's default into the spec."""
    limits, status = run.spec.timeouts, run.status
    if limits is None:
        return _seconds(run.spec.timeout)
    whole, tasks, final = map(_seconds, (limits.pipeline, limits.tasks, limits.final))
    if status.finally_start_time:
        part = final and parse_time(status.finally_start_time) - parse_time(status.start_time) + final
    else:
        part = tasks or (final and max(whole - final, 0))
    return min(filter(None, (whole, part)), default=0)


def _seconds(duration: str | None) -> float:
    try:
        return parse_duration(duration or "0")
    except ValueError:
        return 0  # Tekton fails such a run by itself.
