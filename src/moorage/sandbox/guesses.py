"""What a run's course rests on that no container computed: made-up results, and the tasks that were skipped."""

import json
import re
from collections.abc import Iterator, Sequence

from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.resources import NOTHING
from moorage.model.tasks import Run
from moorage.model.timeline import MadeUp, Skip
from moorage.offline.files import placeholders
from moorage.sandbox.history import RunRecord
from moorage.sandbox.view import View, condition_of, is_owned_by, labels_of
from moorage.sandbox.workload import RESULT, chosen_results
from moorage.tekton.variables import results_in
from moorage.tekton.when import WHEN_FALSE

_PLACEHOLDER = re.compile(re.escape(placeholders.MADE_UP) + r"[-\w.]*")


def made_up_results(run: RunRecord, view: View) -> list[MadeUp]:
    tasks = _pipeline_tasks(run)
    readers: dict[tuple[str, str], list[str]] = {}
    for name, task in tasks.items():
        for reference in dict.fromkeys(_results_read([task.get("when"), task.get("matrix")])):
            readers.setdefault(reference, []).append(name)
    values = {(task, name): value for task, name, value in (*_of_task_runs(run, view), *_of_custom_runs(run, view))}
    return [MadeUp(*key, value, readers.get(key, [])) for key, value in sorted(values.items())]


def skipped_tasks(run: RunRecord, made_up: Sequence[MadeUp], predicted: Sequence[Run]) -> list[Skip]:
    tasks, guessed = _pipeline_tasks(run), {(each.task, each.result) for each in made_up}
    foreseen = [task for p in predicted if (p.namespace, p.name) == (run.namespace, run.name) for task in p.tasks]
    sizes = {task.pipeline_task: task.requests for task in foreseen}

    def skip(name: str, reason: str) -> Skip:
        when = tasks.get(name, {}).get("when") if reason == WHEN_FALSE else None
        results = [
            f"tasks.{task}.results.{result}" for task, result in _results_read(when) if (task, result) in guessed
        ]
        rests_on = dict.fromkeys([*results, *_PLACEHOLDER.findall(json.dumps(when))])
        return Skip(name, reason, sizes.get(name, NOTHING).to_manifest(), list(rests_on))

    return [skip(entry["name"], entry.get("reason", "")) for entry in _status(run.manifest).get("skippedTasks") or ()]


def _of_task_runs(run: RunRecord, view: View) -> Iterator[tuple[str, str, object]]:
    for task_run in view.task_runs:
        if task_run["metadata"]["uid"] == run.uid or is_owned_by(task_run, run.uid):
            task, chosen = labels_of(task_run).get(names.PIPELINE_TASK, run.name), chosen_results(task_run)
            for result in _status(task_run).get("results") or ():
                if result["name"] not in chosen and RESULT in json.dumps(result["value"]):
                    yield task, result["name"], result["value"]


def _of_custom_runs(run: RunRecord, view: View) -> Iterator[tuple[str, str, object]]:
    """A custom task declares no results, so the stand-in makes up those that other tasks ask for."""
    ended = {
        labels_of(custom).get(names.PIPELINE_TASK)
        for custom in view.custom_runs
        if is_owned_by(custom, run.uid) and condition_of(custom, "Succeeded").get("status") == "True"
    }
    yield from ((task, name, RESULT) for task, name in _results_read(_pipeline_tasks(run)) if task in ended)


def _status(obj: Manifest) -> Manifest:
    return obj.get("status") or {}


def _pipeline_tasks(run: RunRecord) -> dict[str, Manifest]:
    spec = _status(run.manifest).get("pipelineSpec") or {}
    return {task["name"]: task for section in ("tasks", "finally") for task in spec.get(section) or ()}


def _results_read(part: object) -> list[tuple[str, str]]:
    """The task and result of each reference in any text of `part`."""
    if isinstance(part, str):
        return list(results_in(part))
    children = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return [reference for child in children for reference in _results_read(child)]
