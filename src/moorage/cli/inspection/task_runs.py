"""What a TaskRun still says about its pod after that pod is gone. Tekton deletes the pod of one that times out."""

from enum import StrEnum

import msgspec
from msgspec import Struct, field

from moorage.kube.decoding import Json
from moorage.kube.pods import memory_in_eviction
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


class _Stage(Part):
    started_at: str | None = None
    reason: str = ""


class _Step(Part):
    container: str = ""
    running: _Stage | None = None
    terminated: _Stage | None = None


class _Status(Part):
    conditions: tuple[Condition, ...] | None = None
    pod_name: str = ""
    start_time: str | None = None
    completion_time: str | None = None
    steps: tuple[_Step, ...] | None = None
    task_spec: TaskSpec | None = None
    retries_status: "tuple[_Status, ...] | None" = None


class _Annotations(Struct, gc=False):
    assistant: str = field(name=names.ASSISTANT, default="")


class _Meta(Part):
    uid: str
    annotations: _Annotations = field(default_factory=_Annotations)


class _TaskRun(Part):
    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class Fate(StrEnum):
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    EVICTED = "Evicted"
    """For memory."""
    OOM_KILLED = "OOMKilled"
    NODE_LOST = "NodeLost"
    DISRUPTED = "Disrupted"
    """Preempted, drained, or evicted for something else than memory."""
    TIMED_OUT = "TimedOut"
    CANCELLED = "Cancelled"
    FAILED = "Failed"


class Attempt(Struct, frozen=True, gc=False):
    """Times are 0 for what has not happened."""

    pod: str
    fate: Fate
    started: float
    steps_started: float
    ended: float
    said: str
    """Tekton's message, for one that failed."""

    @property
    def is_out_of_memory(self) -> bool:
        return self.fate in (Fate.EVICTED, Fate.OOM_KILLED)

    @property
    def memory(self) -> int:
        """The Mi that it had when it was evicted, or 0."""
        return memory_in_eviction(self.said) or 0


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
    attempts: tuple[Attempt, ...] = ()

    @property
    def timed_out_without_node(self) -> bool:
        return self.timed_out and self.had_pod and not self.reached_node


_task_run = msgspec.json.Decoder(_TaskRun).decode


def read_task_run(raw: Json) -> TaskRunFacts:
    run = _task_run(raw)
    spec, status = run.spec, run.status
    outcome = condition(status.conditions, "Succeeded")
    timed_out = _fate(status, spec) is Fate.TIMED_OUT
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
        tuple(_attempt(each, spec) for each in (*(status.retries_status or ()), status) if each.start_time),
    )


def _attempt(status: _Status, spec: _Spec) -> Attempt:
    outcome = condition(status.conditions, "Succeeded")
    # At a timeout, Tekton marks the steps of a pod that had no node as ended too.
    stages = (step.running or step.terminated for step in status.steps or () if step.container)
    steps_started = min(filter(None, (parse_time(stage.started_at) for stage in stages if stage)), default=0)
    times = parse_time(status.start_time), max(steps_started, 0), parse_time(status.completion_time)
    return Attempt(status.pod_name, _fate(status, spec), *times, outcome.message if outcome.status == "False" else "")


def _fate(status: _Status, spec: _Spec) -> Fate:
    """Mostly by the message, since older Tektons and `onError: continue` have one reason for all failures."""
    outcome = condition(status.conditions, "Succeeded")
    reason, said = outcome.reason, outcome.message
    if outcome.status != "False":
        return Fate.SUCCEEDED if outcome.status == "True" else Fate.RUNNING
    if reason == "TaskRunTimeout" or "failed to finish within" in said:
        return Fate.TIMED_OUT
    if reason == "TaskRunCancelled":
        # A PipelineRun that times out cancels its TaskRuns, and says why in their spec.
        return Fate.TIMED_OUT if "timed out" in spec.status_message else Fate.CANCELLED
    if memory_in_eviction(said) is not None:
        return Fate.EVICTED
    if reason == "PodEvicted" or "low on resource" in said:
        return Fate.DISRUPTED
    if reason.endswith("OOM") or "OOMKilled" in said:
        return Fate.OOM_KILLED
    # The second is Tekton's word for a pod that was marked as failed though none of its containers had ended.
    return Fate.NODE_LOST if "node shutdown" in said or "unspecified reasons" in said else Fate.FAILED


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
