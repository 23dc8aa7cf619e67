"""Predicts the pod of a TaskRun that belongs to no PipelineRun, as a run of one task."""

from msgspec.structs import replace

from moorage.model.errors import Manifest
from moorage.model.schema.checker import FieldError
from moorage.model.schema.core import ClaimSource
from moorage.model.tasks import Run, Task
from moorage.tekton import checks, cost, templates
from moorage.tekton.catalog import Catalog
from moorage.tekton.claims import claim_name
from moorage.tekton.footprint import Footprint, Surveyor
from moorage.tekton.names import made_up_uid
from moorage.tekton.pod import Job
from moorage.tekton.reading import Findings, Origin, Refusal
from moorage.tekton.resolve import Found, Library, Supplier
from moorage.tekton.schema import Binding, PipelineRun, RunSpec, Step, TaskRun, TaskSpec, Value
from moorage.tekton.variables import Scope, param_values


def predict_task_run(run: Manifest, catalog: Catalog, supplier: Supplier) -> Run:
    """Raises ObjectError for what Tekton or the API server would refuse. The controller needs only the real pod."""
    findings, origin = Findings(strict=True), Origin(run).at("spec")
    read = findings.read(run, TaskRun)
    meta = read.metadata
    meta.namespace = meta.namespace or "default"
    meta.uid = meta.uid or made_up_uid(meta.namespace, meta.name)
    try:
        with cost.metered(run):
            pod = _footprint(read, origin, Library(catalog, meta.namespace, findings, supplier))
    except FieldError as error:
        raise Refusal(run, origin.path, str(error)) from None
    task = Task(meta.name, (), 1, pod.requests, pod.claims, pod.constraints, unknown=findings.take(), limits=pod.limits)
    return Run(meta.name, meta.namespace, (task,))


def _footprint(run: TaskRun, origin: Origin, library: Library) -> Footprint:
    meta, spec, findings = run.metadata, run.spec, library.findings
    checks.bindings_are_whole(spec.workspaces, origin, findings)
    if found := _task_of(run, origin, library):
        checks.task_is_whole(found, findings)
        checks.params_fit(found.spec.params, spec.params, origin, "the task", findings)
        checks.overrides_fit(spec, origin, found.spec, findings)
    context: dict[str, Value] = {
        "context.taskRun.name": meta.name,
        "context.taskRun.namespace": meta.namespace,
        "context.task.name": found.meta.name if found and found.meta else meta.name,
    }
    bound = replace(
        spec,
        pod_template=templates.merged(spec.pod_template, library.settings.pod_template),
        workspaces=[_with_claim(binding, meta.uid) for binding in spec.workspaces],
    )
    job = Job(bound, found or Found(TaskSpec(steps=[Step()]), origin), library, origin, context.copy)
    return Surveyor(PipelineRun(meta, RunSpec(workspaces=spec.workspaces)), library).footprint(job)


def _task_of(run: TaskRun, origin: Origin, library: Library) -> Found[TaskSpec] | None:
    spec, uid = run.spec, run.metadata.uid
    if (spec.task_ref is None) == (spec.task_spec is None):
        library.findings.refuse(origin, "it needs one of taskRef and taskSpec. Give one.")
    if spec.task_ref is None:
        return Found(spec.task_spec, origin.at("taskSpec")) if spec.task_spec else None
    ref = Scope(param_values(spec.params)).apply(spec.task_ref)
    if run.status.task_spec and library.locate("Task", ref, uid) is None:
        return Found(run.status.task_spec, Origin(origin.obj).at("status", "taskSpec"))
    return library.task(ref, uid, origin.at("taskRef"))


def _with_claim(binding: Binding, run_uid: str) -> Binding:
    if template := binding.volume_claim_template:
        return Binding(binding.name, ClaimSource(claim_name(template.metadata.name, binding.name, run_uid)))
    return binding
