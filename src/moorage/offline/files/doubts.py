"""Keeps a made-up value from deciding which tasks run: a task that is wrongly skipped would shrink the peak."""

import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from moorage.model.errors import Manifest
from moorage.model.tasks import Run, Task
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.files.placeholders import MADE_UP

_RESULT = re.compile(r"\$\(tasks\.([\w-]+)\.results\.")
_ALWAYS = {"input": "", "operator": "in", "values": [""]}


class Doubts:
    """The tasks of a run whose `when` or matrix would be decided by a made-up value, and so must not be."""

    def __init__(self, run: Document, pipeline: Document, *, made_up: bool) -> None:
        """`pipeline` is the run itself where that has the Pipeline's spec. `made_up` is said of the whole run."""
        self._pipeline = pipeline
        self._spec: Any = dig(run.obj, "spec", "pipelineSpec") if pipeline is run else pipeline.obj.get("spec")
        values = {str(p.get("name")): p.get("default") for p in maps_in(dig(self._spec, "params"))}
        values |= {str(p.get("name")): p.get("value") for p in maps_in(dig(run.obj, "spec", "params"))}
        names = [name for name, value in values.items() if MADE_UP in str(value)]
        if made_up:
            # The value for a parameter with an `enum` is one of its choices, and so bears no sign.
            names += (str(p.get("name")) for p in maps_in(dig(run.obj, "spec", "params")))
        self._signs = [MADE_UP, *(f"params{form}" for n in names for form in _spellings(n))]
        tasks = [*maps_in(dig(self._spec, "tasks")), *maps_in(dig(self._spec, "finally"))]
        self._wide = {str(task.get("name")) for task in tasks if self._in(task.get("matrix"))}
        self.guarded = {str(task.get("name")) for task in tasks if self._in(task.get("when"))}
        self._skippable = _with_users_of_results(self.guarded, tasks)

    def unguarded(self) -> Document:
        """The pipeline's document with each doubtful expression true."""

        def opened(task: Any) -> Any:
            if not isinstance(dig(task, "when"), list):
                return task
            return task | {"when": [_ALWAYS if self._in(when) else when for when in task["when"]]}

        sections = (section for section in ("tasks", "finally") if isinstance(self._spec.get(section), list))
        spec = self._spec | {section: [opened(task) for task in self._spec[section]] for section in sections}
        if self._pipeline.kind == "PipelineRun":
            spec = self._pipeline.obj["spec"] | {"pipelineSpec": spec}
        return self._pipeline.with_fields(spec=spec)

    def marked(self, run: Run) -> Run:
        """The prediction from `unguarded`, with what is in doubt said so."""

        def mark(task: Task) -> Task:
            name = task.pipeline_task.partition("/")[0]
            if task.skipped or (name not in self._skippable and name not in self._wide):
                return task
            unknown = list(task.unknown)
            if name in self.guarded:
                unknown.append("Its when expression depends on a value that is not given, so it is counted as running.")
            if name in self._wide:
                unknown.append("Its matrix depends on a value that is not given, which is counted as one item.")
            return replace(task, conditional=task.conditional or name in self._skippable, unknown=tuple(unknown))

        return replace(run, tasks=tuple(map(mark, run.tasks))) if self.guarded or self._wide else run

    def _in(self, part: Any) -> bool:
        text = json.dumps(part) if part else ""
        return any(sign in text for sign in self._signs) if text else False


def _spellings(name: str) -> tuple[str, ...]:
    return f".{name})", f".{name}[", f".{name}.", f"['{name}']", f'[\\"{name}\\"]'


def _with_users_of_results(names: set[str], tasks: Sequence[Manifest]) -> set[str]:
    """A task that needs a skipped task's result is skipped with it."""
    users: dict[str, list[str]] = {}
    for task in tasks if names else ():
        for source in _RESULT.findall(json.dumps(task)):
            users.setdefault(source, []).append(str(task.get("name")))
    found, pending = set(), list(names)
    while pending:
        found.add(name := pending.pop())
        pending += users.pop(name, ())
    return found
