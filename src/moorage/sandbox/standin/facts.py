"""Where each task of a PipelineRun stands, and what that makes of the run. No I/O."""

from collections import Counter
from dataclasses import dataclass

from msgspec import convert

from moorage.model.errors import Manifest
from moorage.sandbox.standin.conditions import Condition, Failure, condition_of
from moorage.sandbox.standin.outcomes import MADE_UP
from moorage.tekton import matrix, when
from moorage.tekton.graph import Node
from moorage.tekton.pipeline import Pipeline, substituted
from moorage.tekton.progress import result_values
from moorage.tekton.schema import Param, PipelineTask
from moorage.tekton.variables import Scope

BY_CANCELLATION = "TaskRun cancelled as the PipelineRun it belongs to has been cancelled."
BY_TIMEOUT = "TaskRun cancelled as the PipelineRun it belongs to has timed out."
CANCEL, STOP = "CancelledRunFinally", "StoppedRunFinally"
TASKS_TIMED_OUT = "PipelineRun Tasks timeout has been reached"
FINALLY_TIMED_OUT = "PipelineRun Finally timeout has been reached"
_STOPPING = "PipelineRun was stopping"
_BY_WISH = {CANCEL: "PipelineRun was gracefully cancelled", STOP: "PipelineRun was gracefully stopped"}
_CANCELLED = ("TaskRunCancelled", "CustomRunCancelled")


@dataclass
class Standing:
    node: Node
    task: PipelineTask
    """With other tasks' results filled in, once they are known."""
    runs: list[Manifest]
    skipped: str = ""
    invalid: bool = False
    """It needs a result that its source did not give."""
    due: bool = False

    def __post_init__(self) -> None:
        self.conditions = [condition_of(run) for run in self.runs]
        self.ended = bool(self.runs) and all(condition.succeeded is not None for condition in self.conditions)
        self.succeeded = self.ended and all(condition.succeeded for condition in self.conditions)

    @property
    def done(self) -> bool:
        return self.ended or self.invalid or bool(self.skipped)

    @property
    def stops_the_run(self) -> bool:
        failed = self.invalid or (self.ended and not self.succeeded)
        return failed and not self.node.final and self.task.on_error != "continue"

    @property
    def verdict(self) -> str:
        if self.succeeded:
            return "succeeded"
        if not self.ended:
            return "invalid" if self.invalid else "skipped" if self.skipped else "incomplete"
        for run, condition in zip(self.runs, self.conditions, strict=True):
            if condition.reason in _CANCELLED:
                return "failed" if run["spec"].get("statusMessage") == BY_TIMEOUT else "cancelled"
        return "ignored" if self.task.on_error == "continue" else "failed"


class Facts:
    def __init__(
        self, pipeline: Pipeline, runs: dict[str, list[Manifest]], wish: str, tasks_late: bool, finally_late: bool
    ) -> None:
        """`runs` has the children of each task, `wish` is `spec.status`, and the late parts have timed out."""
        self.tasks = {
            node.task.name: Standing(node, node.task, runs.get(node.task.name, [])) for node in pipeline.order
        }
        self.results = Scope({})
        self._wish = wish
        self._late = {False: TASKS_TIMED_OUT * tasks_late, True: FINALLY_TIMED_OUT * finally_late}
        self._main = [standing for standing in self.tasks.values() if not standing.node.final]
        self._final = [standing for standing in self.tasks.values() if standing.node.final]
        for standing in self._main:
            self._gather(standing)
        self._judge_main()
        if any(standing.invalid for standing in self._main):
            self._judge_main()
        self.main_done = all(standing.done for standing in self._main)
        if self.main_done and self._final:
            scope = self.results.plus(self._statuses())
            for standing in self._final:
                self._judge(standing, scope)

    def _gather(self, standing: Standing) -> None:
        if standing.ended:
            emitted = [convert(run["status"].get("results", []), list[Param]) for run in standing.runs]
            self.results.values |= result_values(standing.task.name, emitted, standing.task.matrix is not None)

    def _judge_main(self) -> None:
        halted = _STOPPING if any(standing.stops_the_run for standing in self._main) else _BY_WISH.get(self._wish)
        for standing in self._main:
            parents = [self.tasks[name] for name in standing.node.after]
            standing.due = False
            if halted and not standing.runs and not standing.invalid:
                standing.skipped = halted
                continue
            if all(parent.done for parent in parents):
                self._judge(standing, self.results)
            dragged = any(parent.skipped not in ("", when.WHEN_FALSE) for parent in parents)
            if dragged and not standing.runs and standing.skipped != when.WHEN_FALSE:
                standing.skipped, standing.due, standing.invalid = when.PARENT_SKIPPED, False, False

    def _judge(self, standing: Standing, scope: Scope) -> None:
        """Decides on a task whose turn has come."""
        node = standing.node
        for name, result in node.results:
            if self.tasks[name].task.custom and self.tasks[name].succeeded:
                scope.values.setdefault(f"tasks.{name}.results.{result}", MADE_UP)
        task = standing.task = substituted(node.task, scope) if node.waits else node.task
        if standing.runs:
            return
        lacking = [self.tasks[t] for t, result in node.results if f"tasks.{t}.results.{result}" not in scope.values]
        try:
            allowed = when.allows(task.when, settled=True)
        except ValueError as error:
            raise Failure("CELEvaluationFailed", f"The CEL of task {task.name} {error}") from error
        if lacking and (node.final or task.on_error == "continue" or any(source.skipped for source in lacking)):
            standing.skipped = when.WHEN_FALSE if allowed is False and not node.final else when.RESULTS_MISSING
        elif allowed is False:
            standing.skipped = when.WHEN_FALSE
        elif lacking:
            standing.invalid = True
        else:
            empty = task.matrix is not None and matrix.is_empty(task.matrix)
            standing.skipped = self._late[node.final] or when.EMPTY_MATRIX * empty
            standing.due = not standing.skipped

    def _statuses(self) -> dict[str, str]:
        """What `finally` tasks can ask about the others."""
        values = {}
        for standing in self._main:
            failures = [condition for condition in standing.conditions if condition.succeeded is False]
            status = "Succeeded" if standing.succeeded else "Failed" if failures else "None"
            values[f"tasks.{standing.task.name}.status"] = status
            values[f"tasks.{standing.task.name}.reason"] = next((c.reason for c in failures or standing.conditions), "")
        words = {values[f"tasks.{standing.task.name}.status"] for standing in self._main}
        values["tasks.status"] = "Failed" if "Failed" in words else "Completed" if "None" in words else "Succeeded"
        return values

    def condition(self, name: str) -> Condition:
        count = Counter(standing.verdict for standing in self.tasks.values())
        finally_done = all(standing.done for standing in self._final)
        if self._late[False] and finally_done:
            return Condition(False, "PipelineRunTimeout", f'PipelineRun "{name}" failed: its tasks ran out of time')
        ended = count["succeeded"] + count["failed"] + count["cancelled"] + count["ignored"]
        ignored = f" (Ignored: {count['ignored']})" if count["ignored"] else ""
        tally = f"Failed: {count['failed'] + count['ignored']}{ignored}, Cancelled {count['cancelled']}"
        incomplete = f", Incomplete: {count['incomplete']}" if count["incomplete"] else ""
        message = f"Tasks Completed: {ended} ({tally}){incomplete}, Skipped: {count['skipped']}"
        if incomplete:
            return Condition(None, self._reason_to_go_on(count, finally_done), message)
        if count["invalid"]:
            return Condition(False, "PipelineValidationFailed", f"{message}, Failed Validation: {count['invalid']}")
        if count["failed"] or any(s.skipped in (TASKS_TIMED_OUT, FINALLY_TIMED_OUT) for s in self.tasks.values()):
            return Condition(False, "Failed", message)
        if self._wish in _BY_WISH:
            return Condition(False, "Cancelled", f'PipelineRun "{name}" was cancelled')
        if count["cancelled"]:
            return Condition(False, "Cancelled", message)
        return Condition(True, "Completed" if count["skipped"] else "Succeeded", message)

    def _reason_to_go_on(self, count: Counter[str], finally_done: bool) -> str:
        if self._late[False]:
            return "PipelineRunTimeoutRunningFinally"
        if self._wish in _BY_WISH:
            return self._wish.replace("Run", "Running")
        return "PipelineRunStopping" if count["cancelled"] or (count["failed"] and finally_done) else "Running"
