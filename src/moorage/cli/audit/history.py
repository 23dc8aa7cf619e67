"""What an audit keeps of each run and pod beyond the controller's own view. Objects are dropped as they are read."""

from collections import Counter

import msgspec
from msgspec import Struct, field

from moorage.cli.inspection.task_runs import (
    ClaimSource,
    Condition,
    Overrides,
    Part,
    TaskRunFacts,
    TaskSpec,
    condition,
    read_task_run,
    stated_requests,
)
from moorage.kube.decoding import Json
from moorage.model import names
from moorage.model.tasks import Access
from moorage.model.times import parse_time
from moorage.tekton.claims import claim_name


class _Annotations(Struct, gc=False):
    last_wait: str = field(name=names.LAST_WAIT, default="")


class _Meta(Part):
    uid: str = ""
    name: str = ""
    creation_timestamp: str | None = None
    annotations: _Annotations | None = None


class _ClaimSpec(Part):
    access_modes: tuple[str, ...] | None = None


class _Template(Part):
    metadata: _Meta | None = None
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


class _Workspace(Part):
    name: str = ""
    workspace: str = ""
    persistent_volume_claim: ClaimSource | None = None
    volume_claim_template: _Template | None = None


class _PipelineTask(Part):
    workspaces: tuple[_Workspace, ...] | None = None
    task_spec: TaskSpec | None = None
    matrix: Part | None = None


class _Pipeline(Part):
    tasks: tuple[_PipelineTask, ...] | None = None
    final: tuple[_PipelineTask, ...] | None = field(name="finally", default=None)


class _Spec(Part):
    workspaces: tuple[_Workspace, ...] | None = None
    pipeline_spec: _Pipeline | None = None
    task_run_specs: tuple[Overrides, ...] | None = None


class _Child(Part):
    kind: str = ""


class _Status(Part):
    conditions: tuple[Condition, ...] | None = None
    pipeline_spec: _Pipeline | None = None
    child_references: tuple[_Child, ...] | None = None


class _PipelineRun(Part):
    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Pod(Part):
    metadata: _Meta
    status: _Status = field(default_factory=_Status)


class Binding(Struct, frozen=True, gc=False):
    """A claim that a run gives to its tasks."""

    claim: str
    template: Access | None
    """The access of a claim that Tekton makes from a template. None for one that the run names."""
    pods: int
    """How many pods the pipeline gives it to, at least."""

    def is_named(self, name: str) -> bool:
        """In the mode `pipelineruns`, the assistant's StatefulSet adds its own name to a template's claim."""
        return name == self.claim or (self.template is not None and name.startswith(self.claim + "-"))


class PipelineRunFacts(Struct, frozen=True, gc=False):
    bindings: tuple[Binding, ...]
    states_requests: bool | None
    """As far as the run itself shows. None where that depends on Tasks that it only refers to."""
    task_runs: int
    """How many Tekton has made for it."""
    timed_out: bool
    last_wait: str


_pipeline_run = msgspec.json.Decoder(_PipelineRun).decode
_pod = msgspec.json.Decoder(_Pod).decode


class History:
    """Each table is by UID."""

    def __init__(self) -> None:
        self.pipeline_runs: dict[str, PipelineRunFacts] = {}
        self.task_runs: dict[str, TaskRunFacts] = {}
        self.waits: dict[str, float] = {}
        """Seconds from a pod's creation until it got its node."""

    def add_task_run(self, raw: Json) -> None:
        facts = read_task_run(raw)
        self.task_runs[facts.uid] = facts

    def add_pod(self, raw: Json) -> None:
        pod = _pod(raw)
        scheduled = condition(pod.status.conditions, "PodScheduled")
        if scheduled.status == "True" and scheduled.last_transition_time:
            bound, created = parse_time(scheduled.last_transition_time), parse_time(pod.metadata.creation_timestamp)
            self.waits[pod.metadata.uid] = bound - created

    def add_pipeline_run(self, raw: Json) -> None:
        run = _pipeline_run(raw)
        pipeline = run.status.pipeline_spec or run.spec.pipeline_spec or _Pipeline()
        tasks = (*(pipeline.tasks or ()), *(pipeline.final or ()))
        self.pipeline_runs[run.metadata.uid] = PipelineRunFacts(
            _bindings(run, tasks),
            _states_requests(run.spec, tasks),
            sum(child.kind == "TaskRun" for child in run.status.child_references or ()),
            condition(run.status.conditions, "Succeeded").reason == "PipelineRunTimeout",
            run.metadata.annotations.last_wait if run.metadata.annotations else "",
        )


def _bindings(run: _PipelineRun, tasks: tuple[_PipelineTask, ...]) -> tuple[Binding, ...]:
    claims: dict[str, tuple[str, Access | None]] = {}
    for workspace in run.spec.workspaces or ():
        if template := workspace.volume_claim_template:
            name = claim_name(template.metadata.name if template.metadata else "", workspace.name, run.metadata.uid)
            claims[workspace.name] = name, Access.of(template.spec.access_modes or ())
        elif workspace.persistent_volume_claim:
            claims[workspace.name] = workspace.persistent_volume_claim.claim_name, None
    pods = Counter(dict.fromkeys(claims.values(), 0))
    for task in tasks:
        used = {claims.get(each.workspace or each.name) for each in task.workspaces or ()}
        pods.update(dict.fromkeys(filter(None, used), 2 if task.matrix else 1))
    return tuple(Binding(name, access, count) for (name, access), count in pods.items())


def _states_requests(spec: _Spec, tasks: tuple[_PipelineTask, ...]) -> bool | None:
    for overrides in spec.task_run_specs or ():
        if any(
            each.quantities for each in (overrides, *(overrides.step_specs or ()), *(overrides.sidecar_specs or ()))
        ):
            return True
    if any(task.task_spec and stated_requests(task.task_spec, Overrides()) for task in tasks):
        return True
    return False if tasks and all(task.task_spec for task in tasks) else None
