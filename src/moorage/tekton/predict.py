"""Predicts the pods of a PipelineRun before they exist."""

from msgspec import Struct
from msgspec.structs import replace

from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.schema.checker import FieldError
from moorage.model.schema.core import Meta
from moorage.model.schema.spelling import suggest
from moorage.model.tasks import Run, Task
from moorage.tekton import checks, cost, matrix, when
from moorage.tekton.catalog import Catalog
from moorage.tekton.footprint import Footprint, Surveyor
from moorage.tekton.graph import Node
from moorage.tekton.names import made_up_uid, run_names
from moorage.tekton.pipeline import Pipeline, find_pipeline, pipeline_ref, substituted
from moorage.tekton.pod import Job
from moorage.tekton.progress import Progress
from moorage.tekton.reading import Findings, Origin
from moorage.tekton.resolve import Found, Library, Supplier
from moorage.tekton.schema import Param, PipelineRun, PipelineSpec, PipelineTask, Step, TaskRunSpec, TaskSpec, Value
from moorage.tekton.variables import Scope, encode, waits

MAX_NESTING = 10

_UNKNOWN_TASK = TaskSpec(steps=[Step()])


def predict(
    run: Manifest, catalog: Catalog, *, strict: bool, supplier: Supplier | None = None, budget: cost.Budget = cost.WHOLE
) -> Run:
    """When `strict`, what Tekton or the API server would refuse raises ObjectError. Else it is listed as unknown.

    Strict or not, a run beyond the limits of `cost` raises TooCostly.
    """
    findings, origin = Findings(strict), Origin(run)
    meta, tasks = Meta(namespace="default"), []
    unknown: list[str] = []
    try:
        read = findings.read(run, PipelineRun)
        meta = read.metadata
        meta.name, meta.namespace = meta.name or meta.generate_name.rstrip("-."), meta.namespace or "default"
        meta.uid = meta.uid or made_up_uid(meta.namespace, meta.name)
        library = Library(catalog, meta.namespace, findings, supplier)
        whole = _Whole(library, Surveyor(read, library), unknown)
        with cost.metered(run, budget):
            if found := find_pipeline(read, origin, library, started=not strict):
                tasks = _Forecast(Pipeline(read, origin.at("spec"), found, library), whole).tasks()
    except FieldError as error:
        findings.refuse(origin, str(error))
    except RecursionError:
        findings.refuse(origin, "it is nested too deeply. Flatten it.")
    return Run(meta.name, meta.namespace, tuple(tasks), tuple(dict.fromkeys([*unknown, *findings.take()])))


class _Whole(Struct):
    """What a run and its child pipelines have in common."""

    library: Library
    surveyor: Surveyor
    unknown: list[str]


class _Fate(Struct, frozen=True):
    skipped: str = ""
    conditional: bool = False
    drags: bool | None = False
    """Whether the tasks after it are skipped with it, as they are for any cause but its own `when`. None: perhaps."""


_RUNS = _Fate()


class _Forecast:
    """The tasks of one pipeline."""

    def __init__(self, pipeline: Pipeline, whole: _Whole, lineage: tuple[int, ...] = ()) -> None:
        self._pipeline = pipeline
        self._whole = whole
        self._lineage = (*lineage, id(pipeline.found.spec))
        self._findings = pipeline.findings
        self._progress = Progress(pipeline.run, None if self._findings.strict else whole.library.catalog)
        self._fates: dict[str, _Fate] = {}
        self._in_doubt = bool(self._progress.skipped)
        """Whether any task so far may be skipped."""
        self._specs: dict[str, TaskSpec] = {}
        self._ends: dict[str, list[str]] = {}
        """Where a task was split: the parts that its followers wait for."""
        whole.unknown += self._findings.take()

    def tasks(self) -> list[Task]:
        made = {}
        for node in self._pipeline.order:
            name, after = node.task.name, node.after
            if self._ends:
                after = [end for earlier in after for end in self._ends.get(earlier, (earlier,))]
            cost.spend(cost.EDGES, len(after))
            blank = Task(name, tuple(after), 0, final=node.final, retries=node.task.retries)
            try:
                made[name] = self._tasks_of(node, blank)
            except FieldError as error:
                self._findings.refuse(node.origin, f"in task {name}, {error}")
                self._fates.setdefault(name, _RUNS)
                made[name] = [replace(blank, pods=1, unknown=self._findings.take())]
        return [task for name in self._pipeline.nodes for task in made[name]]

    def _tasks_of(self, node: Node, blank: Task) -> list[Task]:
        cost.watch_clock()
        known = self._known(node) if node.waits else None
        task = substituted(node.task, known) if known and known.values else node.task
        in_doubt = self._in_doubt or task.when or task.matrix
        fate = self._fates[task.name] = self._fate(node, task) if in_doubt else _RUNS
        if fate is not _RUNS:
            self._in_doubt = True
            blank = replace(blank, skipped=fate.skipped, conditional=fate.conditional)
        if task.on_error == "continue":
            blank = replace(blank, optional=True)
        if task.custom:
            return [replace(blank, custom=True, unknown=self._findings.take())]
        found = (
            None if task.child else self._pipeline.resolve(node, task) or self._progress.task(task.name, node.origin)
        )
        if found is not None:
            self._specs[task.name] = found.spec
            checks.task_is_whole(found, self._findings)
        if fate.skipped:
            self._findings.take()
            return [blank]
        combinations = self._combinations(node, task) if task.matrix else [[]]
        if task.child:
            return self._child(node, task, blank, len(combinations))
        blank = replace(blank, labels=self._labels(task, found))
        return self._parts(blank, self._footprints(node, task, found, combinations))

    def _labels(self, task: PipelineTask, found: Found[TaskSpec] | None) -> tuple[tuple[str, str], ...]:
        """Other pods' affinity and spread rules select by these."""
        own = found and (found.meta or found.spec.metadata)
        labels = {**(own.labels if own else {}), names.PIPELINE_TASK: task.name}
        if found and found.meta:
            labels[names.TASK] = found.meta.name
        if given := self._pipeline.overrides(task.name)[0].metadata:
            labels |= given.labels
        return tuple(sorted((key, str(value)) for key, value in labels.items()))

    def _known(self, node: Node) -> Scope:
        """What is already sure of the other tasks' results and status."""
        values: dict[str, Value] = dict(self._progress.results().values)
        for name, result in node.results:
            spec = self._specs.get(name)
            if spec is not None and all(declared.name != result for declared in spec.results):
                remedy = suggest(result, [declared.name for declared in spec.results], "Declare it under results.")
                problem = f"task {node.task.name} uses result {result} of {name}, which has no such result. {remedy}"
                self._findings.refuse(node.origin, problem, "InvalidTaskResultReference")
        if node.final:
            values |= {f"tasks.{name}.status": "None" for name in self._skipped_tasks()}
        return Scope(values)

    def _skipped_tasks(self) -> list[str]:
        return [name for name, fate in self._fates.items() if fate.skipped and not self._pipeline.nodes[name].final]

    def _fate(self, node: Node, task: PipelineTask) -> _Fate:
        if reason := self._progress.skipped.get(task.name):
            return _Fate(reason, drags=reason != when.WHEN_FALSE)
        if task.name in self._progress.started:
            return _RUNS
        parents = [] if node.final else [self._fates[name].drags for name in node.after]
        sources = [self._fates[name] for name, _ in node.results]
        starved = any(source.skipped for source in sources)
        allowed = self._allowed(node, task, starved) if task.when else True
        cause = ""
        if True in parents:
            cause = when.PARENT_SKIPPED
        elif starved:
            cause = when.RESULTS_MISSING
        elif task.matrix and matrix.is_empty(task.matrix):
            cause = when.EMPTY_MATRIX
        if allowed is False:
            return _Fate(when.WHEN_FALSE)
        if cause:
            return _Fate(cause, drags=allowed)
        doubt = None in parents or any(source.conditional for source in sources) or _open_ended(task)
        return _Fate("", True, None if doubt else False) if doubt or allowed is None else _RUNS

    def _allowed(self, node: Node, task: PipelineTask, settled: bool) -> bool | None:
        try:
            if not (node.final and node.waits):
                return when.allows(task.when, settled)
            # How the tasks end as a whole is one of three words, and a skip rules one of them out.
            words = ["Failed", "Completed"] if self._skipped_tasks() else ["Failed", "Completed", "Succeeded"]
            scopes = [Scope({"tasks.status": word}) for word in words]
            verdicts = {when.allows([when.substituted(each, scope) for each in task.when]) for scope in scopes}
            return verdicts.pop() if len(verdicts) == 1 else None
        except ValueError as error:
            problem = f"the CEL of task {task.name} {error}. Correct the expression."
            self._findings.refuse(node.origin.at("when"), problem, "CELEvaluationFailed")
            return None

    def _combinations(self, node: Node, task: PipelineTask) -> list[list[Param]]:
        combinations = self._pipeline.combinations(node, task)
        if (started := self._progress.started.get(task.name)) and started != len(combinations):
            combinations = [combinations[index % len(combinations)] for index in range(started)]
        elif not started and _open_ended(task):
            self._findings.unknown.append("The width of its matrix depends on a result, which is counted as one item.")
        return combinations

    def _footprints(
        self, node: Node, task: PipelineTask, found: Found[TaskSpec] | None, combinations: list[list[Param]]
    ) -> list[Footprint]:
        pipeline, findings = self._pipeline, self._findings
        spec = pipeline.task_run(node, task, found and found.spec, self._progress.for_bindings())
        if found is None:
            found = Found(_UNKNOWN_TASK, node.origin)
        else:
            if found.spec.params:
                given = task.params + [param for params in combinations for param in params]
                checks.params_fit(found.spec.params, given, node.origin, f"task {task.name}", findings)
            if spec.step_specs or spec.sidecar_specs:
                checks.overrides_fit(spec, pipeline.overrides(task.name)[1], found.spec, findings)
        meta, task_name = pipeline.run.metadata, found.meta.name if found.meta else ""
        footprints: list[Footprint] = []
        names: list[str] = []

        def context() -> dict[str, Value]:
            if not names:
                names.extend(run_names(meta.name, task.name, len(combinations)))
            name = names[len(footprints)]
            return {
                "context.taskRun.name": name,
                "context.taskRun.namespace": meta.namespace,
                "context.task.name": task_name or name,
            }

        alike = len(combinations) > 1 and not _may_differ(spec, found.spec, pipeline.library)
        for params in combinations[:1] if alike else combinations:
            own = replace(spec, params=params + spec.params) if params else spec
            footprints.append(self._whole.surveyor.footprint(Job(own, found, pipeline.library, node.origin, context)))
        return footprints * len(combinations) if alike else footprints

    def _parts(self, blank: Task, footprints: list[Footprint]) -> list[Task]:
        unknown, first = self._findings.take(), footprints[0]
        if len(footprints) == 1 or footprints.count(first) == len(footprints):
            return [_sized(blank, first, len(footprints), unknown)]
        indexes: dict[Footprint, list[int]] = {}
        for index, footprint in enumerate(footprints):
            indexes.setdefault(footprint, []).append(index)
        cost.spend(cost.TASKS, len(indexes) - 1)
        cost.spend(cost.EDGES, (len(indexes) - 1) * len(blank.after))
        parts = [
            replace(
                _sized(blank, footprint, len(own), unknown), name=f"{blank.name}[{own[0]}]", combinations=tuple(own)
            )
            for footprint, own in indexes.items()
        ]
        self._ends[blank.name] = [part.name for part in parts]
        return parts

    def _child(self, node: Node, task: PipelineTask, blank: Task, copies: int) -> list[Task]:
        """The child's tasks, and after them the pipeline task itself, which has no pod."""
        parent, library = self._pipeline.run.metadata, self._pipeline.library
        name = run_names(parent.name, task.name, copies)[0]
        run = self._progress.child(name, self._findings) or PipelineRun(
            Meta(name, "", parent.namespace, made_up_uid(parent.namespace, name))
        )
        run.spec = self._pipeline.child_run(node, task, self._progress.for_bindings())
        found: Found[PipelineSpec] | None
        if spec := run.status.pipeline_spec or task.pipeline_spec:
            found = Found(spec, node.origin.at("pipelineSpec"))
        else:
            assert task.pipeline_ref is not None
            ref = pipeline_ref(self._pipeline.run, task.pipeline_ref)
            found = library.pipeline(ref, parent.uid, node.origin.at("pipelineRef"))
        if found and (id(found.spec) in self._lineage or len(self._lineage) > MAX_NESTING):
            problem = f"task {task.name} runs a pipeline inside itself, or over {MAX_NESTING} deep. Flatten it."
            self._findings.refuse(node.origin, problem, "CreateRunFailed")
            found = None
        blank = replace(blank, unknown=self._findings.take())
        if found is None:
            return [blank]
        inner = _Forecast(Pipeline(run, node.origin, found, library), self._whole, self._lineage).tasks()
        cost.spend(cost.EDGES, sum(len(child.after or blank.after) for child in inner))
        awaited = {name for child in inner for name in child.after}
        last = tuple(f"{task.name}/{child.name}" for child in inner if child.name not in awaited)
        return [*(_nested(child, blank, copies) for child in inner), replace(blank, after=last or blank.after)]


def _may_differ(run: TaskRunSpec, task: TaskSpec, library: Library) -> bool:
    """Whether a matrix's parameters can reach anything that placement cares about."""
    # With default resources for containers, a working directory or a script can change a pod's size.
    steps = (task.steps, task.step_template, task.sidecars) if library.settings.container_resources else ()
    return b"$(" in encode((run.pod_template, run.workspaces, task.volumes, steps))


def _sized(blank: Task, footprint: Footprint, pods: int, unknown: tuple[str, ...]) -> Task:
    requests, claims, constraints = footprint.requests, footprint.claims, footprint.constraints
    sized = replace(blank, pods=pods, requests=requests, claims=claims, constraints=constraints, unknown=unknown)
    return replace(sized, scratch=footprint.scratch, limits=footprint.limits)


def _nested(child: Task, parent: Task, copies: int) -> Task:
    return replace(
        child,
        name=f"{parent.name}/{child.name}",
        after=tuple(f"{parent.name}/{name}" for name in child.after) or parent.after,
        pods=child.pods * copies,
        final=child.final or parent.final,
        conditional=child.conditional or (parent.conditional and not child.skipped),
        optional=child.optional or parent.optional,
    )


def _open_ended(task: PipelineTask) -> bool:
    """Whether a whole array that is yet to come is among its matrix's values."""
    return task.matrix is not None and any(
        waits(value) and (value.endswith("[*])") or value is param.value)
        for param in task.matrix.params
        for value in (param.value if isinstance(param.value, list) else [str(param.value)])
    )
