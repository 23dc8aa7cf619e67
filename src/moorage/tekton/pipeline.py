"""A PipelineRun joined with its Pipeline: the tasks with parameters filled in, and the TaskRuns that they become."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from moorage.model.schema.checker import FieldError
from moorage.model.schema.core import ClaimSource, PodTemplate
from moorage.tekton import checks, cost, matrix, templates, when
from moorage.tekton.claims import claim_name
from moorage.tekton.graph import Node, ordered
from moorage.tekton.reading import Origin
from moorage.tekton.resolve import Found, Library
from moorage.tekton.schema import (
    Binding,
    Include,
    Matrix,
    Param,
    PipelineRun,
    PipelineSpec,
    PipelineTask,
    Ref,
    RunSpec,
    TaskOverrides,
    TaskRunSpec,
    TaskRunTemplate,
    TaskSpec,
    Value,
    WorkspaceUse,
)
from moorage.tekton.variables import Scope, encode, param_values

MAX_DEFAULT_DEPTH = 11
_WORKSPACE = re.compile(r"""\$\(workspaces(?:\.([^.)]+)|\["([^"]+)"\]|\['([^']+)'\])""")
_RETRIES = b"$(context.pipelineTask.retries)"
_NO_OVERRIDES = TaskOverrides()


def find_pipeline(run: PipelineRun, origin: Origin, library: Library, started: bool) -> Found[PipelineSpec] | None:
    """Once a run has `started`, Tekton keeps to the copy in its status. Else that copy is the last resort."""
    spec, meta = run.spec, run.metadata
    stored = Found(run.status.pipeline_spec, origin.at("status", "pipelineSpec")) if run.status.pipeline_spec else None
    if spec.pipeline_spec and spec.pipeline_ref:
        library.findings.refuse(origin.at("spec"), "it has both pipelineRef and pipelineSpec. Keep one of them.")
    if stored and started:
        return stored
    if spec.pipeline_spec:
        return Found(spec.pipeline_spec, origin.at("spec", "pipelineSpec"))
    if spec.pipeline_ref is None:
        if not stored:
            library.findings.refuse(origin.at("spec"), "it has no pipelineRef and no pipelineSpec. Add one.")
        return stored
    ref = pipeline_ref(run, spec.pipeline_ref)
    if stored and library.locate("Pipeline", ref, meta.uid) is None:
        return stored
    return library.pipeline(ref, meta.uid, origin.at("spec", "pipelineRef"))


def pipeline_ref(run: PipelineRun, ref: Ref) -> Ref:
    """A resolver's parameters may use the run's."""
    return Scope(param_values(run.spec.params) | _context(run, "")).apply(ref) if ref.resolver or ref.params else ref


class Pipeline:
    def __init__(self, run: PipelineRun, origin: Origin, found: Found[PipelineSpec], library: Library) -> None:
        """`origin` is that of the run's spec."""
        self.run = run
        self.origin = origin
        self.found = found
        self.library = library
        self.findings = library.findings
        spec, settings = run.spec, library.settings
        self.name = (
            found.meta.name if found.meta else (spec.pipeline_ref and spec.pipeline_ref.name) or run.metadata.name
        )
        checks.run_fits_pipeline(spec, origin, found, self.findings)

        self.scope = self._scope()
        self.template = templates.merged(spec.task_run_template.pod_template, settings.pod_template)
        self._overrides = {o.pipeline_task_name: (index, o) for index, o in enumerate(spec.task_run_specs)}
        self._templates: dict[str, PodTemplate | None] = {}
        for overrides in spec.task_run_specs:
            name = overrides.pipeline_task_name
            self._templates[name] = templates.merged(overrides.pod_template, self._templates.get(name, self.template))
        # Only the run's own parameters reach its bindings: not the pipeline's defaults, and no context.
        given = Scope(param_values(spec.params))
        self._bindings = {binding.name: self._bound(binding, given) for binding in spec.workspaces}
        self._inlined: dict[str, Origin] = {}
        self.nodes: dict[str, Node] = {}
        """In the order of the pipeline."""
        for section, tasks in (("tasks", found.spec.tasks), ("finally", found.spec.finally_)):
            for index, task in enumerate(tasks):
                self._add(task, found.origin.at(section, index), section == "finally")
        self.order = ordered(self.nodes, self.findings)

    def _add(self, task: PipelineTask, origin: Origin, final: bool) -> None:
        cost.spend(cost.TASKS, 1)
        cost.watch_clock()
        if not checks.task_is_usable(task, origin, self.nodes, self.library):
            return
        if task.task_ref and not task.custom and self.library.inlines(task.task_ref):
            # Parameters and workspaces then reach it as they do any embedded task.
            found = self.library.task(task.task_ref, "", origin.at("taskRef"))
            assert found is not None
            task, self._inlined[task.name] = replace(task, task_ref=None, task_spec=found.spec), found.origin
        try:
            filled = substituted(task, self.scope)
        except FieldError as error:
            self.findings.refuse(origin, f"in task {task.name}, {error}")
            filled = task
        self.nodes[task.name] = Node.of(filled, origin, final)

    def _scope(self) -> Scope:
        run, declared = self.run.spec, self.found.spec
        context: dict[str, Value] = {f"workspaces.{w.name}.bound": "false" for w in declared.workspaces}
        context |= {f"workspaces.{w.name}.bound": "true" for w in run.workspaces}
        context |= _context(self.run, self.name)
        values = param_values(run.params)
        defaults = {f"params.{d.name}": d.default for d in declared.params if d.default is not None}
        defaults = {key: value for key, value in defaults.items() if key not in values}
        scope = Scope(values)
        values |= defaults
        for _ in range(MAX_DEFAULT_DEPTH):
            changed = {key: new for key in defaults if (new := scope.value(values[key])) != values[key]}
            if not changed:
                break
            values |= changed
        # Tekton substitutes the context after the parameters, so it also reaches into their values.
        later = Scope(context)
        return Scope({key: later.value(value) for key, value in values.items()} | context)

    def _bound(self, binding: Binding, given: Scope) -> Binding:
        if template := binding.volume_claim_template:
            name = claim_name(template.metadata.name, binding.name, self.run.metadata.uid)
            return Binding(binding.name, ClaimSource(name), sub_path=given.text(binding.sub_path))
        return given.apply(binding)

    def overrides(self, name: str) -> tuple[TaskOverrides, Origin]:
        if name not in self._overrides:
            return _NO_OVERRIDES, self.origin
        index, overrides = self._overrides[name]
        return overrides, self.origin.at("taskRunSpecs", index)

    def resolve(self, node: Node, task: PipelineTask) -> Found[TaskSpec] | None:
        if task.task_spec is not None:
            return Found(task.task_spec, self._inlined.get(task.name) or node.origin.at("taskSpec"))
        if task.task_ref is None:
            return None
        return self.library.task(task.task_ref, self.run.metadata.uid, node.origin.at("taskRef"))

    def combinations(self, node: Node, task: PipelineTask) -> list[list[Param]]:
        """The matrix's parameters for each of the task's runs."""
        if task.matrix is None or not (task.matrix.params or task.matrix.include):
            return [[]]
        return matrix.combinations(task.matrix) if checks.matrix_fits(task, node.origin, self.library) else [[]]

    def task_run(self, node: Node, task: PipelineTask, spec: TaskSpec | None, results: Scope | None) -> TaskRunSpec:
        """Without a matrix's parameters. `spec` is None where the Task is not known."""
        overrides, _ = self.overrides(task.name)
        uses = task.workspaces
        if task.task_spec is not None and node.may_propagate:
            uses = uses + [WorkspaceUse(n) for n in _workspaces_used(task.task_spec) if all(u.name != n for u in uses)]
        return TaskRunSpec(
            overrides.service_account_name or self.run.spec.task_run_template.service_account_name,
            self._templates.get(task.name, self.template),
            overrides.step_specs,
            overrides.sidecar_specs,
            overrides.compute_resources,
            overrides.timeout or task.timeout,
            task.task_ref,
            task.task_spec,
            task.params,
            self._workspaces(node, uses, spec, results),
            task.retries,
        )

    def child_run(self, node: Node, task: PipelineTask, results: Scope | None) -> RunSpec:
        template = TaskRunTemplate(self.run.spec.task_run_template.service_account_name, self.template)
        workspaces = self._workspaces(node, task.workspaces, None, results)
        return RunSpec(task.pipeline_ref, task.pipeline_spec, task.params, workspaces, template)

    def _workspaces(
        self, node: Node, uses: list[WorkspaceUse], spec: TaskSpec | None, results: Scope | None
    ) -> list[Binding]:
        bound = []
        for index, use in enumerate(uses):
            if binding := self._bindings.get(use.workspace or use.name):
                sub_path = f"{binding.sub_path}/{use.sub_path}".strip("/") if use.sub_path else binding.sub_path
                binding = replace(binding, name=use.name, sub_path=sub_path)
                bound.append(results.apply(binding) if results else binding)
            elif spec is not None and not any(w.name == use.name and w.optional for w in spec.workspaces):
                self.findings.refuse(
                    node.origin.at("workspaces", index),
                    f"task {node.task.name} needs workspace {use.workspace or use.name}, which the run does not bind. "
                    "Bind it under the run's workspaces.",
                    "CreateRunFailed",
                )
        return bound


def substituted(task: PipelineTask, scope: Scope) -> PipelineTask:
    """The task with the pipeline's parameters and context, or with other tasks' results."""
    if b"$(" not in (text := encode(task)):
        return task
    if _RETRIES in text:
        scope = scope.plus({"context.pipelineTask.retries": str(task.retries)})
    filled = replace(task, params=scope.params(task.params), on_error=scope.text(task.on_error))
    if task.when:
        filled.when = [when.substituted(expression, scope) for expression in task.when]
    if task.matrix:
        includes = [Include(include.name, scope.params(include.params)) for include in task.matrix.include]
        filled.matrix = Matrix(scope.params(task.matrix.params), includes)
    if task.task_ref:
        filled.task_ref = scope.apply(task.task_ref)
    for use in task.workspaces:
        if "$(" in use.sub_path:
            filled.workspaces = [replace(each, sub_path=scope.text(each.sub_path)) for each in task.workspaces]
            break
    if spec := task.task_spec:
        # What the task is given hides the pipeline's parameter of the same name.
        given = param_values(filled.params)
        hiding = {key: value for key, value in given.items() if scope.values.get(key, value) != value}
        applied = (scope.plus(hiding) if hiding else scope).apply(spec)
        filled.task_spec = spec if applied is spec else replace(applied, params=spec.params)
    return filled


def _context(run: PipelineRun, pipeline: str) -> dict[str, Value]:
    meta = run.metadata
    return {
        "context.pipelineRun.name": meta.name,
        "context.pipelineRun.namespace": meta.namespace,
        "context.pipelineRun.uid": meta.uid,
        "context.pipeline.name": pipeline,
    }


def _workspaces_used(spec: TaskSpec) -> Iterable[str]:
    """An embedded task gets any workspace of the run that its steps mention."""
    texts = []
    for step in (*spec.steps, *spec.sidecars, *filter(None, [spec.step_template])):
        texts += step.texts()
        texts += [str(param.value) for param in step.params]
    return dict.fromkeys("".join(groups) for groups in _WORKSPACE.findall("\n".join(texts)))
