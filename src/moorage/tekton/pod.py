"""The pod that Tekton asks for to run a TaskRun, before the API server admits it."""

import posixpath
from collections.abc import Callable
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.schema.core import Amounts, PodTemplate, Requirements, Volume, amounts
from moorage.tekton import checks
from moorage.tekton.limits import Limits, divided, step_share
from moorage.tekton.names import shortened, volume_name
from moorage.tekton.reading import Origin
from moorage.tekton.resolve import Found, Library
from moorage.tekton.schema import Binding, Param, Step, TaskRunSpec, TaskSpec, Value
from moorage.tekton.settings import Settings
from moorage.tekton.variables import Scope, encode, task_scope

RESULTS_SIDECAR = Step(name="tekton-log-results")
_OWN = Step()


class Container(Struct, gc=False):
    name: str
    step: Step
    requests: Amounts
    limits: Amounts


class Containers(Struct, gc=False):
    steps: list[Container]
    sidecars: list[Container]
    init: list[Container]
    """Tekton's own, which run before any sidecar starts."""


class Job:
    """A TaskRun joined with its Task."""

    __slots__ = ("_scope", "context", "library", "origin", "spec", "task")

    def __init__(
        self,
        spec: TaskRunSpec,
        task: Found[TaskSpec],
        library: Library,
        origin: Origin,
        context: Callable[[], dict[str, Value]],
    ) -> None:
        """`origin` is where its parameters and workspaces are given."""
        self.spec = spec
        self.task = task
        self.library = library
        self.origin = origin
        self.context = context
        self._scope: Scope | None = None

    @property
    def params(self) -> Scope:
        if self._scope is None:
            self._scope = task_scope(self.task.spec.params, self.spec.params)
        return self._scope

    def template(self) -> PodTemplate | None:
        template = self.spec.pod_template
        return self.params.apply(template) if template and b"$(" in encode(template) else template

    def bindings(self) -> list[Binding]:
        """With the cluster's default for any workspace that the Task needs and does not get."""
        bindings, default = self.spec.workspaces, self.library.settings.binding
        bound = [binding.name for binding in bindings]
        for workspace in self.task.spec.workspaces:
            if workspace.name in bound or workspace.optional:
                continue
            if default is not None:
                bindings = [*bindings, replace(default, name=workspace.name)]
            else:
                problem = f"the task needs workspace {workspace.name}. Give it under workspaces."
                self.library.findings.refuse(self.origin.at("workspaces"), problem, checks.TASK_INVALID)
        if self.spec.task_spec is None and self.task.meta is not None:
            declared = [workspace.name for workspace in self.task.spec.workspaces]
            for index, name in enumerate(bound):
                if name not in declared:
                    problem = f"Task {self.task.meta.name} has no workspace {name}. Use one that it declares."
                    self.library.findings.refuse(self.origin.at("workspaces", index), problem, checks.TASK_INVALID)
        return bindings

    def scope(self, bindings: list[Binding], step: Step = _OWN) -> Scope:
        """Everything that a volume of the Task can refer to, or a step, which may mount a workspace elsewhere."""
        later = self.context()
        declared = {workspace.name: workspace for workspace in self.task.spec.workspaces}
        for name in declared:
            later |= {f"workspaces.{name}.bound": "false", f"workspaces.{name}.path": ""}
        declared |= {workspace.name: workspace for workspace in step.workspaces if workspace.mount_path}
        for binding in bindings:
            name, claim = binding.name, binding.persistent_volume_claim
            mount_path = declared[name].mount_path if name in declared else ""
            later |= {
                f"workspaces.{name}.bound": "true",
                f"workspaces.{name}.path": self.params.text(mount_path) or f"/workspace/{name}",
                f"workspaces.{name}.claim": self.params.text(claim.claim_name) if claim else "",
                f"workspaces.{name}.volume": volume_name(name),
            }
        scope = Scope(later)
        return Scope({key: scope.value(value) for key, value in self.params.values.items()} | later)

    def claim_names(self, bindings: list[Binding], template: PodTemplate | None) -> list[str]:
        names = []
        for binding in bindings:
            if claim := binding.persistent_volume_claim:
                name = claim.claim_name
                names.append(self.params.text(name) if "$(" in name else name)
        for volume in self.task.spec.volumes:
            if claim := volume.persistent_volume_claim:
                name = claim.claim_name
                names.append(self.scope(bindings).text(name) if "$(" in name else name)
        if template and template.volumes:
            names += _claim_names(template.volumes)
            own = {volume.name for volume in self.task.spec.volumes}
            if twice := [volume.name for volume in template.volumes if volume.name in own]:
                problem = f"the task and its pod template both have a volume {twice[0]}. Rename one."
                self.library.findings.refuse(self.origin, problem, "PodCreationFailed")
        return names

    def steps(self, owner_uid: str) -> list[Step]:
        """With each StepAction's part filled in. One that cannot be found leaves the step, whose size is its own."""
        steps = self.task.spec.steps
        for index, step in enumerate(steps):
            if step.ref is not None:
                steps = [*steps[:index], self._with_action(step, index, owner_uid), *steps[index + 1 :]]
        return steps

    def _with_action(self, step: Step, index: int, owner_uid: str) -> Step:
        assert step.ref is not None
        library, origin = self.library, self.task.origin.at("steps", index)
        remote = library.resolver_of(step.ref)
        ref = self.params.apply(step.ref) if remote else step.ref
        # A StepAction sets no resources. It only decides which of Tekton's own containers the pod gets.
        if remote and not library.settings.container_resources and not library.locate("StepAction", ref, owner_uid):
            return step
        found = library.action(ref, owner_uid, origin.at("ref"))
        if found is None:
            return step
        given: list[Param] = self.params.params(step.params)
        action = task_scope(found.spec.params, given).apply(replace(found.spec, params=[]))
        fields = {name: getattr(action, name) for name in action.__struct_fields__}
        return replace(step, ref=None, **fields)

    def containers(self, steps: list[Step], bindings: list[Binding], limits: list[Limits]) -> Containers:
        spec, task, settings = self.spec, self.task.spec, self.library.settings
        template = task.step_template
        base = template.compute_resources if template else None
        made = Containers(
            [
                _container(f"step-{step.name or f'unnamed-{index}'}", step, base, spec.step_specs)
                for index, step in enumerate(steps)
            ],
            [_container(f"sidecar-{sidecar.name}", sidecar, None, spec.sidecar_specs) for sidecar in task.sidecars],
            [Container("prepare", _OWN, {}, {})],
        )
        if spec.compute_resources is not None and steps:
            _spread(spec.compute_resources, made.steps)
        if settings.results_sidecar and (task.results or _writes_artifacts(steps)):
            made.sidecars.append(_container(f"sidecar-{RESULTS_SIDECAR.name}", RESULTS_SIDECAR, None, []))
        if self._has_script(steps, bindings) or self._has_script(task.sidecars, bindings):
            made.init.append(Container("place-scripts", _OWN, {}, {}))
        if settings.container_resources:
            if self._needs_working_dirs(steps, bindings):
                made.init.append(Container("working-dir-initializer", _OWN, {}, {}))
            _apply_defaults(made, settings)
        if limits and steps:
            _apply_share(made.steps, step_share(limits, len(steps)))
        return made

    def _has_script(self, steps: list[Step], bindings: list[Binding]) -> bool:
        for step in steps:
            if step.script and (not step.script.startswith("$(") or self.scope(bindings).text(step.script)):
                return True
        return False

    def _needs_working_dirs(self, steps: list[Step], bindings: list[Binding]) -> bool:
        template = self.task.spec.step_template
        for step in steps:
            path = step.working_dir or (template.working_dir if template else "")
            path = self.scope(bindings, step).text(path) if "$(" in path else path
            if path and (not path.startswith("/") or posixpath.normpath(path).startswith("/workspace/")):
                return True
        return False


def _claim_names(volumes: list[Volume]) -> list[str]:
    return [volume.persistent_volume_claim.claim_name for volume in volumes if volume.persistent_volume_claim]


def _container(name: str, step: Step, base: Requirements | None, overrides: list[Step]) -> Container:
    """The step's own resources go over the template's, and the run's over both, a resource at a time."""
    resources = _over(base, step.compute_resources) if base else step.compute_resources
    for override in overrides:
        if override.name == step.name:
            resources = _over(resources, override.compute_resources)
    name = name if len(name) < 63 else shortened(name)
    if resources is None:
        return Container(name, step, {}, {})
    return Container(name, step, amounts(resources.requests), amounts(resources.limits) if resources.limits else {})


def _over(under: Requirements | None, over: Requirements | None) -> Requirements | None:
    return Requirements(under.requests | over.requests, under.limits | over.limits) if under and over else over or under


def _spread(task: Requirements, steps: list[Container]) -> None:
    """Task-level requests are divided among the steps, and each step gets the whole limit."""
    if not (task.requests or task.limits):
        return
    requests, limits = amounts(task.requests), amounts(task.limits)
    for step in steps:
        whole = requests or ({} if step.requests else limits)
        step.requests = {name: divided(name, amount, len(steps)) for name, amount in whole.items()}
        step.limits = limits


def _writes_artifacts(steps: list[Step]) -> bool:
    return any(
        "$(step.artifacts.path)" in text or f"/tekton/steps/step-{step.name}/artifacts/provenance.json" in text
        for step in steps
        for text in step.texts()
    )


def _apply_defaults(made: Containers, settings: Settings) -> None:
    """By name, then by prefix, then `default`, and only for containers that set nothing at all."""
    # Tekton gives all containers that match one entry the same map, so what a LimitRange then adds to a step's
    # requests also reaches the sidecars and init containers of that entry. Sharing the dicts here does the same.
    entries = {key: (copy(requests), limits) for key, (requests, limits) in settings.container_resources.items()}
    prefixes = sorted((key for key in entries if key.startswith("prefix-")), key=len, reverse=True)
    for container in made.init + made.steps + made.sidecars:
        if not (container.requests or container.limits):
            name = container.name
            keys = (name, *[key for key in prefixes if name.startswith(key[7:] + "-")], "default")
            if entry := next((entries[key] for key in keys if key in entries), None):
                requests, container.limits = entry
                container.requests = {} if requests is None else requests


def _apply_share(steps: list[Container], share: Amounts) -> None:
    for step in steps:
        for resource, amount in share.items():
            if not step.requests.get(resource):
                step.requests[resource] = amount
