"""The fields of Tekton's v1 objects that bear on a run's pods."""

# ruff: noqa: RUF012 - msgspec gives each value a default of its own

from typing import Any

import msgspec
from msgspec import Struct, field

from moorage.model.errors import Manifest
from moorage.model.schema.core import Meta, Part, PodTemplate, Requirements, Volume, VolumeClaim, VolumeSource

Value = str | list[str] | dict[str, str]
"""Of a parameter or a result."""


def as_value(written: Any) -> Value:
    """Tekton takes anything but a string, a list of strings or a map of strings as its JSON text."""
    if isinstance(written, str):
        return written
    if isinstance(written, list) and all(isinstance(item, str) for item in written):
        return written
    if isinstance(written, dict) and all(isinstance(item, str) for pair in written.items() for item in pair):
        return written
    if isinstance(written, float) and written.is_integer():
        written = int(written)
    return msgspec.json.encode(written).decode()


class Param(Part):
    name: str
    value: Any = ""

    def __post_init__(self) -> None:
        if type(self.value) is not str:
            self.value = "" if self.value is None else as_value(self.value)


class Declaration(Part):
    """Of a parameter or a result."""

    name: str
    type: str = ""
    default: Any = None
    properties: dict[str, Any] | None = None
    enum: list[str] = []
    value: Any = None

    def __post_init__(self) -> None:
        if self.default is not None and type(self.default) is not str:
            self.default = as_value(self.default)

    @property
    def shape(self) -> str:
        if self.type:
            return self.type
        return "object" if self.properties is not None else shape_of(self.default)


def shape_of(value: Value | None) -> str:
    return "array" if isinstance(value, list) else "object" if isinstance(value, dict) else "string"


class Ref(Part):
    name: str = ""
    kind: str = ""
    api_version: str = ""
    resolver: str = ""
    params: list[Param] = []
    version: str | float = ""
    """Not Tekton's. Konflux's build turns a name with a version into a reference to a bundle."""


class When(Part):
    input: str = ""
    operator: str = ""
    values: list[str] = []
    cel: str = ""


class Workspace(Part):
    """As a Task or a Pipeline declares it, or as a step asks for it."""

    name: str
    optional: bool = False
    mount_path: str = ""
    read_only: bool = False


class Variable(Part):
    name: str = ""
    value: str = ""
    value_from: Manifest | None = None


class Action(Part):
    """What a StepAction gives to the step that refers to it."""

    image: str = ""
    command: list[str] = []
    args: list[str] = []
    script: str = ""
    working_dir: str = ""
    env: list[Variable] = []
    security_context: Manifest | None = None
    volume_mounts: list[Manifest] = []
    results: list[Declaration] = []


class Step(Action):
    """Also a sidecar, a step template, and what a run overrides of a step."""

    name: str = ""
    compute_resources: Requirements | None = None
    workspaces: list[Workspace] = []
    ports: list[Manifest] = []
    """Only a sidecar has them."""
    on_error: str = ""
    ref: Ref | None = None
    params: list[Param] = []

    def texts(self) -> list[str]:
        """Where Tekton looks for references to results and workspaces."""
        return [self.script, self.working_dir, *self.command, *self.args, *[variable.value for variable in self.env]]


class TaskSpec(Part):
    params: list[Declaration] = []
    workspaces: list[Workspace] = []
    results: list[Declaration] = []
    steps: list[Step] = []
    sidecars: list[Step] = []
    step_template: Step | None = None
    volumes: list[Volume] = []
    # Only where it is embedded in a pipeline:
    metadata: Meta | None = None
    api_version: str = ""
    kind: str = ""
    spec: Any = None


class Include(Part):
    name: str = ""
    params: list[Param] = []


class Matrix(Part):
    params: list[Param] = []
    include: list[Include] = []


class WorkspaceUse(Part):
    name: str
    workspace: str = ""
    sub_path: str = ""


class PipelineTask(Part):
    name: str
    task_ref: Ref | None = None
    task_spec: TaskSpec | None = None
    pipeline_ref: Ref | None = None
    pipeline_spec: "PipelineSpec | None" = None
    run_after: list[str] = []
    params: list[Param] = []
    matrix: Matrix | None = None
    when: list[When] = []
    workspaces: list[WorkspaceUse] = []
    retries: int = 0
    timeout: str = ""
    on_error: str = ""

    @property
    def custom(self) -> bool:
        target = self.task_ref or self.task_spec
        return target is not None and bool(target.api_version and target.kind)

    @property
    def child(self) -> bool:
        return self.pipeline_ref is not None or self.pipeline_spec is not None


class PipelineSpec(Part):
    params: list[Declaration] = []
    workspaces: list[Workspace] = []
    tasks: list[PipelineTask] = []
    finally_: list[PipelineTask] = field(name="finally", default_factory=list)
    results: list[Declaration] = []


class Binding(VolumeSource):
    sub_path: str = ""
    volume_claim_template: VolumeClaim | None = None


class Overrides(Part):
    """What a run's `taskRunSpecs` and a TaskRun have in common."""

    service_account_name: str = ""
    pod_template: PodTemplate | None = None
    step_specs: list[Step] = []
    sidecar_specs: list[Step] = []
    compute_resources: Requirements | None = None
    timeout: str = ""


class TaskOverrides(Overrides):
    pipeline_task_name: str = ""
    metadata: Meta | None = None


class TaskRunSpec(Overrides):
    task_ref: Ref | None = None
    task_spec: TaskSpec | None = None
    params: list[Param] = []
    workspaces: list[Binding] = []
    retries: int = 0


class TaskRunTemplate(Part):
    service_account_name: str = ""
    pod_template: PodTemplate | None = None


class Timeouts(Part):
    pipeline: str = ""
    tasks: str = ""
    finally_: str = field(name="finally", default="")


class RunSpec(Part):
    pipeline_ref: Ref | None = None
    pipeline_spec: PipelineSpec | None = None
    params: list[Param] = []
    workspaces: list[Binding] = []
    task_run_template: TaskRunTemplate = field(default_factory=TaskRunTemplate)
    task_run_specs: list[TaskOverrides] = []
    timeouts: Timeouts | None = None


class ChildReference(Part):
    name: str = ""
    pipeline_task_name: str = ""


class SkippedTask(Part):
    name: str = ""
    reason: str = ""


class RunStatus(Part):
    pipeline_spec: PipelineSpec | None = None
    child_references: list[ChildReference] = []
    skipped_tasks: list[SkippedTask] = []


class PipelineRun(Struct):
    metadata: Meta = field(default_factory=Meta)
    spec: RunSpec = field(default_factory=RunSpec)
    status: RunStatus = field(default_factory=RunStatus)


class TaskRunStatus(Part):
    task_spec: TaskSpec | None = None


class TaskRun(Struct):
    metadata: Meta = field(default_factory=Meta)
    spec: TaskRunSpec = field(default_factory=TaskRunSpec)
    status: TaskRunStatus = field(default_factory=TaskRunStatus)


class Task(Struct):
    metadata: Meta = field(default_factory=Meta)
    spec: TaskSpec = field(default_factory=TaskSpec)


class Pipeline(Struct):
    metadata: Meta = field(default_factory=Meta)
    spec: PipelineSpec = field(default_factory=PipelineSpec)


class ActionSpec(Action):
    params: list[Declaration] = []


class StepAction(Struct):
    metadata: Meta = field(default_factory=Meta)
    spec: ActionSpec = field(default_factory=ActionSpec)
