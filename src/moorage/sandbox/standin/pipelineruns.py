"""A PipelineRun's life: which tasks start when, timeouts, cancellation, and its status."""

import asyncio
import math
from collections.abc import Iterable

from msgspec import to_builtins
from msgspec.structs import replace

from moorage.kube.client import ApiError
from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.schema.checker import FieldError
from moorage.sandbox.chores import timestamp
from moorage.sandbox.standin import facts
from moorage.sandbox.standin.assistant import Assistants
from moorage.sandbox.standin.children import KINDS, children_of
from moorage.sandbox.standin.conditions import Condition, Delay, Failure, is_done, mark, passes, time_left
from moorage.sandbox.standin.facts import Facts
from moorage.sandbox.standin.resolution import obtain
from moorage.sandbox.standin.store import Store, owner_of
from moorage.sandbox.standin.taskruns import LAST_APPLIED
from moorage.sandbox.standin.timeouts import as_duration, limits_of
from moorage.tekton import checks
from moorage.tekton.names import shortened
from moorage.tekton.pipeline import Pipeline, find_pipeline, pipeline_ref
from moorage.tekton.reading import INVALID, Findings, Origin, Refusal
from moorage.tekton.resolve import Library
from moorage.tekton.schema import Binding, PipelineRun
from moorage.tekton.variables import Scope, encode, param_values, waits

PIPELINE = "tekton.dev/pipeline"
_CANCELLED = {"TaskRun": "TaskRunCancelled", "CustomRun": "RunCancelled", "PipelineRun": "Cancelled"}


async def reconcile(run: Manifest, store: Store) -> float:
    turn, seconds = _Turn(run, store), math.inf
    try:
        seconds = await turn.advance()
    except Delay as delay:
        mark(turn.status, delay.condition)
        seconds = delay.seconds
    except Failure as failure:
        mark(turn.status, failure.condition)
    except (Refusal, FieldError) as refusal:
        mark(turn.status, Condition(False, getattr(refusal, "reason", INVALID), str(refusal)))
    await turn.clean_up()
    await store.set_status(run, turn.status)
    return seconds


class _Turn:
    def __init__(self, obj: Manifest, store: Store) -> None:
        self.status: Manifest = dict(obj.get("status") or {})
        self._obj = obj
        self._store = store
        self._name, self._namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
        self._wish = (obj.get("spec") or {}).get("status", "")
        self._workspaces: list[Binding] = []

    async def advance(self) -> float:
        status = self.status
        if self._wish == "PipelineRunPending":
            raise Delay("PipelineRunPending", f'PipelineRun "{self._name}" is pending', math.inf)
        status.setdefault("startTime", timestamp())
        library = Library(self._store, self._namespace, Findings(strict=True))
        run = library.findings.read(self._obj, PipelineRun)
        whole, tasks, final = limits_of(run.spec.timeouts, library.settings)
        if not (run.spec.timeouts and run.spec.timeouts.pipeline):
            self._obj = await self._store.patch(self._obj, {"spec": {"timeouts": {"pipeline": as_duration(whole)}}})
        # An assistant mounts the claim that the tasks will mount, whose name may have a parameter in it.
        given = Scope(param_values(run.spec.params))
        self._workspaces = [given.apply(w) if w.persistent_volume_claim else w for w in run.spec.workspaces]
        if self._wish == "Cancelled":
            await self._cancel(self._children(), facts.BY_CANCELLATION)
            raise Failure("Cancelled", f'PipelineRun "{self._name}" was cancelled')
        if (left := time_left(status["startTime"], whole)) <= 0:
            await self._cancel(self._children(), facts.BY_TIMEOUT)
            raise Failure("PipelineRunTimeout", f'PipelineRun "{self._name}" failed to finish within {whole:g}s')
        pipeline = await self._pipeline(run, library)
        if not status.get("childReferences"):
            await self._prepare(pipeline)
        tasks_left = time_left(status["startTime"], tasks)
        final_left = time_left(status.get("finallyStartTime"), final)
        state = Facts(pipeline, self._runs_by_task(), self._wish, tasks_left <= 0, final_left <= 0)
        await self._halt(state, tasks_left <= 0, final_left <= 0)
        await self._start(pipeline, state)
        self._report(pipeline, state)
        return min(seconds for seconds in (left, tasks_left, final_left) if seconds > 0)

    async def clean_up(self) -> None:
        """Before the end is stored, since a run that has ended is not looked at again."""
        if is_done({"status": self.status}):
            await self._assistants().remove()

    def _assistants(self) -> Assistants:
        return Assistants(self._obj, self._workspaces, self._store)

    def _children(self) -> list[Manifest]:
        return [child for kind in KINDS for child in self._store.owned(kind, self._obj["metadata"]["uid"])]

    def _runs_by_task(self) -> dict[str, list[Manifest]]:
        runs: dict[str, list[Manifest]] = {}
        for child in sorted(self._children(), key=lambda child: child["metadata"]["name"]):
            runs.setdefault(child["metadata"].get("labels", {}).get(names.PIPELINE_TASK), []).append(child)
        return runs

    async def _pipeline(self, run: PipelineRun, library: Library) -> Pipeline:
        origin, new = Origin(self._obj), run.status.pipeline_spec is None
        if new and run.spec.pipeline_ref:
            await obtain("Pipeline", pipeline_ref(run, run.spec.pipeline_ref), self._obj, self._store, library)
        found = find_pipeline(run, origin, library, started=True)
        if found is None:
            raise Failure("CouldntGetPipeline", " ".join(library.findings.take()))
        pipeline = Pipeline(run, origin.at("spec"), found, library)
        if new:
            meta, own = found.meta, run.metadata
            if meta and meta.name in self._ancestors():
                raise Failure("CreateRunFailed", f"Pipeline {meta.name} runs inside itself. Remove that pipelineRef.")
            name = meta.name if meta else shortened(own.generate_name) or own.name
            inherited = {key: value for key, value in meta.annotations.items() if key != LAST_APPLIED} if meta else {}
            labels = (meta.labels if meta else {}) | own.labels | {PIPELINE: name}
            self._obj = await self._store.add_metadata(self._obj, labels, inherited | own.annotations)
            tasks = [[node.task for node in pipeline.nodes.values() if node.final == final] for final in (False, True)]
            self.status["pipelineSpec"] = to_builtins(replace(found.spec, tasks=tasks[0], finally_=tasks[1]))
        return pipeline

    def _ancestors(self) -> Iterable[str]:
        run: Manifest | None = self._obj
        while run and (owner := owner_of(run)) and owner["kind"] == "PipelineRun":
            if run := self._store.get("PipelineRun", self._namespace, owner["name"]):
                yield run["metadata"].get("labels", {}).get(PIPELINE, "")

    async def _prepare(self, pipeline: Pipeline) -> None:
        """Before any task starts, every Task must be there, and the run's claims and assistants are made."""
        delays = []
        for node in pipeline.order:
            task = node.task
            if task.custom or task.child or waits(encode(task.task_ref).decode()):
                continue
            try:
                if task.task_ref:
                    await obtain("Task", task.task_ref, self._obj, self._store, pipeline.library)
            except Delay as delay:
                delays.append(delay)
                continue
            if found := pipeline.resolve(node, task):
                given = task.params + [param for params in pipeline.combinations(node, task) for param in params]
                if task.matrix is None or len(given) > len(task.params):
                    checks.params_fit(found.spec.params, given, node.origin, f"task {task.name}", pipeline.findings)
        if delays:
            raise delays[0]
        await self._assistants().create(pipeline)

    async def _halt(self, state: Facts, tasks_late: bool, finally_late: bool) -> None:
        for standing in state.tasks.values():
            if finally_late if standing.node.final else tasks_late:
                await self._cancel(standing.runs, facts.BY_TIMEOUT)
            elif self._wish == facts.CANCEL and not standing.node.final:
                await self._cancel(standing.runs, facts.BY_CANCELLATION)

    async def _cancel(self, runs: list[Manifest], message: str) -> None:
        for run in runs:
            if not is_done(run) and run["spec"].get("status") != (wish := _CANCELLED[run["kind"]]):
                why = {} if run["kind"] == "PipelineRun" else {"statusMessage": message}
                await self._store.patch(run, {"spec": {"status": wish, **why}})

    async def _start(self, pipeline: Pipeline, state: Facts) -> None:
        recorded = {child["pipelineTaskName"] for child in self.status.get("childReferences", ())}
        wanted = []
        for name, standing in state.tasks.items():
            # A matrix that is not in the status yet may have been made only in part.
            if standing.due or (standing.runs and standing.task.matrix and name not in recorded):
                if standing.node.waits and (ref := standing.task.task_ref) and not standing.task.custom:
                    await obtain("Task", ref, self._obj, self._store, pipeline.library)
                children, assistants = children_of(self._obj, pipeline, standing, state.results), self._assistants()
                wanted += [assistants.steered(child, standing.task) for child in children]
                if standing.node.final:
                    self.status.setdefault("finallyStartTime", timestamp())
        made = await asyncio.gather(*map(self._store.create, wanted), return_exceptions=True)
        for outcome in made:
            if isinstance(outcome, ApiError) and outcome.status in (400, 422) and not passes(outcome):
                raise Failure("CreateRunFailed", outcome.message)
            if isinstance(outcome, BaseException):
                raise outcome
            if (owner_of(outcome) or {}).get("uid") != self._obj["metadata"]["uid"]:
                raise Delay("Running", f"{outcome['metadata']['name']} of an earlier run is still there", 1)

    def _report(self, pipeline: Pipeline, state: Facts) -> None:
        runs = self._runs_by_task()
        children = [
            {
                "apiVersion": run["apiVersion"],
                "kind": run["kind"],
                "name": run["metadata"]["name"],
                "pipelineTaskName": name,
            }
            for name in pipeline.nodes
            for run in runs.get(name, ())
        ]
        skipped = [{"name": name, "reason": why} for name in pipeline.nodes if (why := state.tasks[name].skipped)]
        for field, value in (("childReferences", children), ("skippedTasks", skipped)):
            self.status.pop(field, None)
            if value:
                self.status[field] = value
        mark(self.status, state.condition(self._name))
