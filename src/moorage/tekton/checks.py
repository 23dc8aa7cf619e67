"""What Tekton refuses in a run, a Pipeline or a Task, as far as it bears on which pods there are."""

from collections.abc import Container

from moorage.model.schema.spelling import suggest
from moorage.tekton import matrix
from moorage.tekton.claims import access_of
from moorage.tekton.names import is_label
from moorage.tekton.reading import Findings, Origin
from moorage.tekton.resolve import Found, Library
from moorage.tekton.schema import (
    Binding,
    Declaration,
    Overrides,
    Param,
    PipelineSpec,
    PipelineTask,
    RunSpec,
    TaskSpec,
    shape_of,
)
from moorage.tekton.settings import MAX_MATRIX
from moorage.tekton.variables import encode, params_in, waits

TASK_INVALID = "TaskRunValidationFailed"


def run_fits_pipeline(run: RunSpec, origin: Origin, found: Found[PipelineSpec], findings: Findings) -> None:
    spec = found.spec
    if not spec.tasks:
        findings.refuse(found.origin.at("tasks"), "the pipeline has no tasks. Add one.")
    params_fit(spec.params, run.params, origin, "the pipeline", findings)
    if found.meta is not None:
        params_are_declared(found, findings)
    bindings_are_whole(run.workspaces, origin, findings)
    bound = {binding.name for binding in run.workspaces}
    for workspace in spec.workspaces:
        if not workspace.optional and workspace.name not in bound:
            problem = f"the pipeline needs workspace {workspace.name}. Bind it under workspaces."
            findings.refuse(origin.at("workspaces"), problem, "InvalidWorkspaceBindings")
    names = {task.name for task in (*spec.tasks, *spec.finally_)} if run.task_run_specs else set()
    for index, overrides in enumerate(run.task_run_specs):
        if (name := overrides.pipeline_task_name) not in names:
            problem = f"taskRunSpecs names {name!r}, which is not among the tasks. {suggest(name, names, 'Remove it.')}"
            findings.refuse(origin.at("taskRunSpecs", index, "pipelineTaskName"), problem, "InvalidTaskRunSpecs")


def params_fit(declared: list[Declaration], given: list[Param], origin: Origin, who: str, findings: Findings) -> None:
    values = {param.name: param.value for param in given}
    for declaration in declared:
        name = declaration.name
        if (value := values.get(name)) is None:
            if declaration.default is None:
                problem = f"{who} needs parameter {name}, which has no default. Give it under params."
                findings.refuse(origin.at("params"), problem, "ParameterMissing")
        elif shape_of(value) != declaration.shape and not (isinstance(value, str) and "$(" in value):
            problem = f"{who} takes parameter {name} as type {declaration.shape}, not {shape_of(value)}. Change one."
            index = next((i for i, param in enumerate(given) if param.name == name), 0)
            findings.refuse(origin.at("params", index), problem, "ParameterTypeMismatch")


def bindings_are_whole(bindings: list[Binding], origin: Origin, findings: Findings) -> None:
    seen = set()
    for index, binding in enumerate(bindings):
        here, template = origin.at("workspaces", index), binding.volume_claim_template
        sources = (
            template, binding.persistent_volume_claim, binding.empty_dir, binding.config_map, binding.secret,
            binding.projected, binding.csi,
        )  # fmt: skip
        if not binding.name or binding.name in seen:
            findings.refuse(here, f"workspace {binding.name!r} has no name of its own. Bind each workspace once.")
        elif (count := len(sources) - sources.count(None)) != 1:
            problem = (
                f"workspace {binding.name} has {count} sources. Give one, such as volumeClaimTemplate or emptyDir."
            )
            findings.refuse(here, problem)
        elif template is not None:
            access_of(template, here.at("volumeClaimTemplate"), findings)
        seen.add(binding.name)


def task_is_usable(task: PipelineTask, origin: Origin, taken: Container[str], library: Library) -> bool:
    """Whether it can be a node of the graph. Its other faults are reported, and leave it one."""
    findings, name = library.findings, task.name
    if not is_label(name):
        problem = f"{name!r} cannot name a task. Use up to 63 lower-case letters, digits and hyphens."
        findings.refuse(origin.at("name"), problem)
        return False
    if name in taken:
        findings.refuse(origin.at("name"), f"two tasks are named {name}. Rename one.")
        return False
    if (task.task_ref, task.task_spec, task.pipeline_ref, task.pipeline_spec).count(None) != 3:
        findings.refuse(origin, f"task {name} needs one of taskRef, taskSpec, pipelineRef and pipelineSpec. Give one.")
    elif task.child and library.settings.rules_out("enable-api-fields", "alpha"):
        findings.refuse(origin, f"task {name} is a child pipeline. Set enable-api-fields to alpha in feature-flags.")
    for index, when in enumerate(task.when):
        problem = ""
        if when.cel and library.settings.rules_out("enable-cel-in-whenexpression", "true"):
            problem = "uses CEL. Set enable-cel-in-whenexpression to true in feature-flags."
        elif not when.cel and when.operator not in ("in", "notin"):
            problem = f"has the operator {when.operator!r} in a when expression. Write in or notin."
        if problem:
            findings.refuse(origin.at("when", index), f"task {name} {problem}")
    return True


def params_are_declared(found: Found[PipelineSpec], findings: Findings) -> None:
    """Only a Pipeline object is held to this. One that is embedded also sees the run's parameters."""
    spec, declared = found.spec, {declaration.name for declaration in found.spec.params}
    for section, tasks in (("tasks", spec.tasks), ("finally", spec.finally_)):
        for index, task in enumerate(tasks):
            for name in params_in(encode((task.params, task.when, task.matrix)).decode()):
                if name not in declared and name.partition(".")[0] not in declared:
                    remedy = suggest(name, declared, "Declare it under the pipeline's params.")
                    problem = f"task {task.name} uses parameter {name}, which is not declared. {remedy}"
                    findings.refuse(found.origin.at(section, index), problem)


def matrix_fits(task: PipelineTask, origin: Origin, library: Library) -> bool:
    assert task.matrix is not None
    findings, limit = library.findings, library.settings.max_matrix
    for index, param in enumerate(task.matrix.params):
        if not isinstance(param.value, list) and not waits(str(param.value)):
            problem = f"the matrix of task {task.name} has a parameter {param.name} that is not a list of strings. "
            remedy = "Write a list, with numbers in quotes."
            findings.refuse(origin.at("matrix", "params", index), problem + remedy, "InvalidMatrixParameterTypes")
            return False
    if (width := matrix.width(task.matrix)) > limit:
        setting = ", or raise default-max-matrix-combinations-count in config-defaults" if limit < MAX_MATRIX else ""
        count = f"{width:,}" if width < 10**12 else "over a trillion"
        problem = f"the matrix of task {task.name} has {count} combinations, and the limit is {limit:,}. Split it"
        findings.refuse(origin.at("matrix"), f"{problem}{setting}.")
        return False
    return True


def task_is_whole(found: Found[TaskSpec], findings: Findings) -> None:
    spec, origin = found.spec, found.origin
    if not spec.steps:
        findings.refuse(origin.at("steps"), "the task has no steps. Add one.", TASK_INVALID)
    names = set()
    for index, step in enumerate(spec.steps):
        if step.name and step.name in names:
            findings.refuse(origin.at("steps", index), f"two steps are named {step.name}. Rename one.", TASK_INVALID)
        names.add(step.name)


def overrides_fit(overrides: Overrides, origin: Origin, spec: TaskSpec, findings: Findings) -> None:
    for field, given, own in (
        ("stepSpecs", overrides.step_specs, spec.steps),
        ("sidecarSpecs", overrides.sidecar_specs, spec.sidecars),
    ):
        names = [step.name for step in own]
        for index, override in enumerate(given):
            if override.name not in names:
                remedy = suggest(override.name, names, "Remove it.")
                problem = f"the task has no {field.removesuffix('Specs')} named {override.name!r}. {remedy}"
                findings.refuse(origin.at(field, index, "name"), problem, TASK_INVALID)
    if overrides.compute_resources and any(step.compute_resources for step in overrides.step_specs):
        problem = "resources are set both for the whole task and for its steps. Keep one of them."
        findings.refuse(origin.at("computeResources"), problem, TASK_INVALID)
