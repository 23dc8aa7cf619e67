"""What a TaskRun still says about its pod after that pod is gone. Tekton deletes the pod of one that times out."""

import msgspec
from msgspec import Struct, field

from moorage.kube.decoding import Json
from moorage.model import names
from moorage.model.quantity import QuantityError
from moorage.model.resources import NOTHING, Resources
from moorage.model.times import parse_time

Quantities = dict[str, str | int | float]


class Part(Struct, rename="camel", gc=False):
    """Some fields of an object. The others are skipped, which is most of the speed."""


class Condition(Part):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


def condition(conditions: tuple[Condition, ...] | None, name: str) -> Condition:
    return next((each for each in conditions or () if each.type == name), Condition())


class _Amounts(Part):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Sized(Part):
    """Anything that can have `computeResources`."""

    name: str = ""
    compute_resources: _Amounts | None = None

    @property
    def quantities(self) -> Quantities:
        """Kubernetes takes a limit for the request where there is none."""
        amounts = self.compute_resources
        return (amounts.limits or {}) | (amounts.requests or {}) if amounts else {}


class TaskSpec(Part):
    steps: tuple[Sized, ...] | None = None
    sidecars: tuple[Sized, ...] | None = None
    step_template: Sized | None = None


class Overrides(Sized):
    """What a run changes about a Task's sizes."""

    step_specs: tuple[Sized, ...] | None = None
    sidecar_specs: tuple[Sized, ...] | None = None


class ClaimSource(Part):
    claim_name: str = ""


class _Binding(Part):
    persistent_volume_claim: ClaimSource | None = None


class _Spec(Overrides):
    workspaces: tuple[_Binding, ...] | None = None
    status_message: str = ""


class _Step(Part):
    container: str = ""


class _Status(Part):
    conditions: tuple[Condition, ...] | None = None
    pod_name: str = ""
    start_time: str | None = None
    completion_time: str | None = None
    steps: tuple[_Step, ...] | None = None
    task_spec: TaskSpec | None = None


class _Annotations(Struct, gc=False):
    assistant: str = field(name=names.ASSISTANT, default="")


class _Meta(Part):
    uid: str
    annotations: _Annotations = field(default_factory=_Annotations)


class _TaskRun(Part):
    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class TaskRunFacts(Struct, frozen=True, gc=False):
    uid: str
    assistant: str
    """The name of the Affinity Assistant that its pod had to follow."""
    claims: tuple[str, ...]
    requests: Resources | None
    """As its author stated them, without the cluster's defaults. None until Tekton has resolved the Task."""
    had_pod: bool
    reached_node: bool
    """Tekton lists the steps from the start, but names their containers only once a kubelet has reported them."""
    timed_out: bool
    started: float
    ended: float
    last_status: str
    """What Tekton said of it before the timeout, where that was more than Pending."""

    @property
    def timed_out_without_node(self) -> bool:
        return self.timed_out and self.had_pod and not self.reached_node


_task_run = msgspec.json.Decoder(_TaskRun).decode


def read_task_run(raw: Json) -> TaskRunFacts:
    run = _task_run(raw)
    spec, status = run.spec, run.status
    outcome = condition(status.conditions, "Succeeded")
    # A PipelineRun that times out cancels its TaskRuns, and says why in their spec.
    timed_out = outcome.reason == "TaskRunTimeout" or (outcome.status == "False" and "timed out" in spec.status_message)
    sources = (binding.persistent_volume_claim for binding in spec.workspaces or ())
    return TaskRunFacts(
        run.metadata.uid,
        run.metadata.annotations.assistant,
        tuple(source.claim_name for source in sources if source),
        stated_requests(status.task_spec, spec) if status.task_spec else None,
        bool(status.pod_name),
        any(step.container for step in status.steps or ()),
        timed_out,
        parse_time(status.start_time),
        parse_time(status.completion_time),
        outcome.message.partition("Previous status: ")[2] if timed_out else "",
    )


def stated_requests(task: TaskSpec, overrides: Overrides) -> Resources:
    """The least that the task's pod requests. LimitRanges and injected containers can only add to it."""

    def each(containers: tuple[Sized, ...] | None, changes: tuple[Sized, ...] | None, base: Sized) -> list[Quantities]:
        changed = {change.name: change.quantities for change in changes or ()}
        return [base.quantities | one.quantities | changed.get(one.name, {}) for one in containers or ()]

    steps = each(task.steps, overrides.step_specs, task.step_template or Sized())
    sidecars = each(task.sidecars, overrides.sidecar_specs, Sized())
    stated = [*([overrides.quantities] if overrides.quantities else steps), *sidecars]
    return Resources.total(map(_parsed, stated)) if any(stated) else NOTHING


def _parsed(quantities: Quantities) -> Resources:
    try:
        return Resources.parse(quantities)
    except QuantityError:
        return NOTHING  # Tekton fails such a run by itself.
