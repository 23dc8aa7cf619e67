"""A TaskRun's life: its pod, retries, timeout and cancellation."""

import math

from msgspec import convert, to_builtins
from msgspec.structs import replace

from moorage.kube.client import ApiError
from moorage.kube.paths import path
from moorage.model.errors import Manifest
from moorage.model.schema.checker import FieldError
from moorage.sandbox.chores import timestamp
from moorage.sandbox.standin import assistant, outcomes, pods
from moorage.sandbox.standin.claims import create_claims
from moorage.sandbox.standin.conditions import (
    Condition,
    Delay,
    Failure,
    condition_of,
    mark,
    passes,
    time_left,
)
from moorage.sandbox.standin.resolution import obtain
from moorage.sandbox.standin.store import Store, owner_of
from moorage.sandbox.standin.timeouts import as_duration, task_seconds
from moorage.tekton import checks, templates
from moorage.tekton.names import child_name
from moorage.tekton.pod import Job
from moorage.tekton.reading import Findings, Origin, Refusal
from moorage.tekton.resolve import Found, Library
from moorage.tekton.schema import TaskRun, TaskSpec, Value
from moorage.tekton.variables import Scope, param_values

ON_ERROR = "pipeline.tekton.dev/pipeline-task-on-error"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
RELEASE = "pipeline.tekton.dev/release"
CANCELLED = "TaskRunCancelled"
QUOTA_SECONDS = 60


async def reconcile(run: Manifest, store: Store) -> float:
    attempt = _Attempt(run, store)
    status, spec, seconds = attempt.status, run.get("spec") or {}, math.inf
    try:
        seconds = await attempt.advance()
    except Delay as delay:
        mark(status, delay.condition)
        seconds = delay.seconds
    except Failure as failure:
        mark(status, failure.condition)
    except (Refusal, FieldError) as refusal:
        missing = isinstance(refusal, Refusal) and refusal.reason in ("CouldntGetTask", "TaskRunResolutionFailed")
        mark(status, Condition(False, "TaskRunResolutionFailed" if missing else checks.TASK_INVALID, str(refusal)))
    condition, earlier = condition_of({"status": status}), status.get("retriesStatus", [])
    if condition.succeeded is False and spec.get("status") != CANCELLED and len(earlier) < attempt.retries:
        status["retriesStatus"] = [*earlier, {key: value for key, value in status.items() if key != "retriesStatus"}]
        for field in ("startTime", "completionTime", "results", "steps"):
            status.pop(field, None)
        status["podName"] = ""
        mark(status, Condition(None, "ToBeRetried", condition.message))
    await store.set_status(run, status)
    return seconds


class _Attempt:
    def __init__(self, obj: Manifest, store: Store) -> None:
        self.status: Manifest = {"podName": "", **(obj.get("status") or {})}
        self.retries = 0
        self._obj = obj
        self._store = store
        self._name, self._namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]

    async def advance(self) -> float:
        status, wish = self.status, (self._obj.get("spec") or {}).get("status")
        if wish == "TaskRunPending":
            raise Delay("TaskRunPending", f'TaskRun "{self._name}" is pending', math.inf)
        status.setdefault("startTime", timestamp())
        library = Library(self._store, self._namespace, Findings(strict=True))
        run = library.findings.read(self._obj, TaskRun)
        self.retries = run.spec.retries
        timeout = task_seconds(run.spec.timeout, None, library.settings)
        if not run.spec.timeout:
            self._obj = await self._store.patch(self._obj, {"spec": {"timeout": as_duration(timeout)}})
        if wish == CANCELLED:
            why = self._obj["spec"].get("statusMessage", "")
            await self._stop(library, CANCELLED, f'TaskRun "{self._name}" was cancelled. {why}')
        if (left := time_left(status["startTime"], timeout)) <= 0:
            await self._stop(library, "TaskRunTimeout", f'TaskRun "{self._name}" failed to finish within {timeout:g}s')

        # Whenever the pod is gone before the TaskRun has seen it end, it is made again under the same name.
        pod = self._pod() or await self._create_pod(run, library, timeout)
        annotations = self._obj["metadata"].get("annotations", {})
        condition = outcomes.condition_from(
            pod, annotations.get(ON_ERROR) == "continue", library.settings.native_sidecars
        )
        status["podName"] = pod["metadata"]["name"]
        if steps := outcomes.step_states(pod):
            status["steps"] = steps
        if condition.succeeded is not None:
            task = convert(status.get("taskSpec", {}), TaskSpec)
            if results := outcomes.results_from(pod, task, condition.succeeded):
                status["results"] = results
        mark(status, condition)
        return left

    def _pod_name(self) -> str:
        attempts = len(self.status.get("retriesStatus", ()))
        return child_name(self._name, f"-pod-retry{attempts}" if attempts else "-pod")

    def _pod(self) -> Manifest | None:
        pod = self._store.get("Pod", self._namespace, self._pod_name())
        return pod if pod and "taskSpec" in self.status and self._owns(pod) else None

    def _owns(self, pod: Manifest) -> bool:
        return bool((owner_of(pod) or {}).get("uid") == self._obj["metadata"]["uid"])

    async def _stop(self, library: Library, reason: str, message: str) -> None:
        if name := self.status["podName"]:
            if not library.settings.enabled("keep-pod-on-cancel"):
                await self._store.client.delete(path("v1", "pods", self._namespace, name))
            elif pod := self._pod():
                await self._store.add_metadata(pod, {}, {"tekton.dev/cancel": "CANCEL"})
        raise Failure(reason, message)

    async def _create_pod(self, run: TaskRun, library: Library, timeout: float) -> Manifest:
        origin, findings = Origin(self._obj, ("spec",)), library.findings
        task = await self._task(run, origin, library)
        checks.task_is_whole(task, findings)
        checks.params_fit(task.spec.params, run.spec.params, origin, "the task", findings)
        checks.overrides_fit(run.spec, origin, task.spec, findings)
        checks.bindings_are_whole(run.spec.workspaces, origin, findings)
        assistant.check_claims(run.spec.workspaces, self._store)
        await self._inherit(task, library)
        template = templates.merged(run.spec.pod_template, library.settings.pod_template)
        task_name = task.meta.name if task.meta else self._name
        job = Job(replace(run.spec, pod_template=template), task, library, origin, lambda: self._context(task_name))
        for step in task.spec.steps:
            if step.ref:
                await obtain("StepAction", job.params.apply(step.ref), self._obj, self._store, library)
        steps = job.steps(run.metadata.uid)
        bindings = await create_claims(job.bindings(), self._obj, self._store)
        self.status["taskSpec"] = to_builtins(job.scope(bindings).apply(replace(task.spec, steps=steps)))
        wanted = pods.build_pod(self._obj, self._pod_name(), job, steps, bindings, timeout)
        try:
            pod = await self._store.create(assistant.following(wanted))
        except ApiError as error:
            if passes(error):
                raise
            raise self._refused(error) from error
        if not self._owns(pod):
            raise Delay("Pending", "tried to create pod, but it already exists", 1)
        return pod

    def _refused(self, error: ApiError) -> Exception:
        if error.status == 403 and "exceeded quota" in error.message:
            del self.status["startTime"]  # Its timeout does not run meanwhile.
            message = f"TaskRun Pod exceeded available resources: {error.message}"
            return Delay("ExceededResourceQuota", message, QUOTA_SECONDS)
        if error.status == 403 and "violates PodSecurity" in error.message:
            return Failure("PodAdmissionFailed", error.message)
        return Failure("PodCreationFailed", f'failed to create task run pod "{self._name}": {error.message}')

    def _context(self, task: str) -> dict[str, Value]:
        return {
            "context.taskRun.name": self._name,
            "context.taskRun.namespace": self._namespace,
            "context.taskRun.uid": self._obj["metadata"]["uid"],
            "context.task.name": task,
            "context.task.retry-count": str(len(self.status.get("retriesStatus", ()))),
        }

    async def _task(self, run: TaskRun, origin: Origin, library: Library) -> Found[TaskSpec]:
        if spec := run.spec.task_spec or run.status.task_spec:
            return Found(spec, origin.at("taskSpec"))
        if run.spec.task_ref is None:
            raise Failure(checks.TASK_INVALID, f"TaskRun {self._name} has no taskRef and no taskSpec. Add one.")
        ref = Scope(param_values(run.spec.params) | self._context("")).apply(run.spec.task_ref)
        # A PipelineRun has already asked for its tasks' Tasks.
        owner = owner_of(self._obj)
        asker = (owner and self._store.get(owner["kind"], self._namespace, owner["name"])) or self._obj
        await obtain("Task", ref, asker, self._store, library)
        found = library.task(ref, asker["metadata"]["uid"], origin.at("taskRef"))
        if found is None:
            raise Failure("TaskRunResolutionFailed", " ".join(library.findings.take()))
        return found

    async def _inherit(self, task: Found[TaskSpec], library: Library) -> None:
        """A TaskRun takes on its Task's labels and annotations, and passes them to its pod."""
        meta = self._obj["metadata"]
        labels, annotations = {pods.MANAGED_BY: library.settings.managed_by}, {}
        if task.meta:
            labels = task.meta.labels | labels
            annotations = {key: value for key, value in task.meta.annotations.items() if key != LAST_APPLIED}
        labels |= meta.get("labels", {}) | ({"tekton.dev/task": task.meta.name} if task.meta else {})
        annotations |= meta.get("annotations", {}) | {RELEASE: "stand-in"}
        self._obj = await self._store.add_metadata(self._obj, labels, annotations)
