"""What a run that is under way has settled: skips, results, and the width of matrices."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct, field

from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.schema.core import Meta
from moorage.tekton.catalog import Catalog
from moorage.tekton.reading import Findings, Origin
from moorage.tekton.resolve import Found
from moorage.tekton.schema import Param, PipelineRun, TaskRun, TaskSpec, Value
from moorage.tekton.variables import Scope, encode


class _Results(Struct):
    results: list[Param] = []


class _Outcome(Struct):
    metadata: Meta = field(default_factory=Meta)
    status: _Results = field(default_factory=_Results)


class Progress:
    def __init__(self, run: PipelineRun, catalog: Catalog | None) -> None:
        """With no catalog the run counts as new, whatever its status says."""
        self._run = run
        self._catalog = catalog
        self._results: Scope | None = None
        self._in_bindings = catalog is not None and b"$(tasks." in encode(run.spec.workspaces)
        self.skipped = {task.name: task.reason for task in run.status.skipped_tasks} if catalog else {}
        self.started = Counter(child.pipeline_task_name for child in run.status.child_references if catalog)
        """How many runs each task has."""

    def _owned(self, kind: str) -> Iterable[Manifest]:
        return self._catalog.owned(kind, self._run.metadata.uid) if self._catalog and self.started else ()

    def results(self) -> Scope:
        if self._results is None:
            spec = self._run.status.pipeline_spec
            matrices = {task.name for task in spec.tasks if task.matrix} if spec else set()
            by_task: dict[str, list[_Outcome]] = {}
            for obj in self._owned("TaskRun"):
                outcome = Findings(False).read(obj, _Outcome)
                by_task.setdefault(str(outcome.metadata.labels.get(names.PIPELINE_TASK)), []).append(outcome)
            self._results = Scope({})
            for task, outcomes in by_task.items():
                if len(outcomes) >= self.started[task] and all(outcome.status.results for outcome in outcomes):
                    outcomes.sort(key=lambda outcome: outcome.metadata.name)
                    emitted = [outcome.status.results for outcome in outcomes]
                    self._results.values |= result_values(task, emitted, task in matrices)
        return self._results

    def for_bindings(self) -> Scope | None:
        return self.results() if self._in_bindings else None

    def task(self, name: str, origin: Origin) -> Found[TaskSpec] | None:
        """The copy that a TaskRun keeps of a Task that cannot be looked up."""
        for obj in self._owned("TaskRun") if name in self.started else ():
            task_run = Findings(False).read(obj, TaskRun)
            if task_run.metadata.labels.get(names.PIPELINE_TASK) == name and task_run.status.task_spec:
                return Found(task_run.status.task_spec, origin)
        return None

    def child(self, name: str, findings: Findings) -> PipelineRun | None:
        children = (findings.read(obj, PipelineRun) for obj in self._owned("PipelineRun"))
        return next((child for child in children if child.metadata.name == name), None)


def result_values(task: str, emitted: list[list[Param]], matrixed: bool) -> dict[str, Value]:
    """The variables that a task's runs give. Each result of a matrix is an array, with an item per run."""
    if not matrixed:
        return {f"tasks.{task}.results.{result.name}": result.value for result in emitted[0]}
    gathered: dict[str, list[str]] = {}
    for results in emitted:
        for result in results:
            gathered.setdefault(result.name, []).append(str(result.value))
    values: dict[str, Value] = {f"tasks.{task}.matrix.length": str(len(emitted))}
    for name, items in gathered.items():
        values |= {f"tasks.{task}.results.{name}": items, f"tasks.{task}.matrix.{name}.length": str(len(items))}
    return values
