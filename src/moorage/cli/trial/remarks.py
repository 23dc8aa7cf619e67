"""What to say of a run's skipped tasks and made-up results, for the terminal and for the HTML report."""

from typing import NamedTuple

from moorage.cli.pages.lanes import size_of
from moorage.model.resources import Resources
from moorage.model.timeline import RunOutcome, Skip, Timeline
from moorage.model.wording import listed, listing
from moorage.sandbox import names
from moorage.sandbox.workload import RESULT


class Remark(NamedTuple):
    text: str
    is_doubt: bool
    """Whether a real run may have other tasks than this one had."""


def remarks_on(run: RunOutcome) -> list[Remark]:
    remarks = [_skipped(skip) for skip in run.skipped]
    for result in run.made_up:
        if result.decides:
            text = (
                f"Result {result.result} of task {result.task} was made up, and the when or matrix of "
                f"{listing('task', result.decides)} reads it. Give its value in that task's annotation {names.RESULTS}."
            )
            remarks.append(Remark(text, True))
    if run.made_up_workspaces:
        made_up = listing("workspace", run.made_up_workspaces)
        remarks.append(Remark(f"The binding of {made_up} was made up. Give a PipelineRun that has the real one.", True))
    if others := [f"{result.task}.{result.result}" for result in run.made_up if not result.decides]:
        noun = "result" if len(others) == 1 else "results"
        remarks.append(Remark(f"Made up the {noun} {listed(others, len(others))}, as {RESULT!r}.", False))
    return remarks


def _skipped(skip: Skip) -> Remark:
    size = size_of(Resources.parse(skip.requests))
    task = f"{skip.task} ({size})" if size else skip.task
    if skip.rests_on:
        return Remark(f"Skipped task {task}, whose when expression reads the made-up {listed(skip.rests_on)}.", True)
    return Remark(f"Skipped task {task}: {skip.reason}.", False)


def doubt_about(timeline: Timeline) -> str:
    """A warning to stand beside the verdict. Empty where no made-up value decided anything."""
    tasks = [task for run in timeline.runs for task in run.in_doubt]
    if not tasks:
        names = [name for run in timeline.runs if run.outcome != "Succeeded" for name in run.made_up_workspaces]
        return f"A real run may differ, since the binding of {listing('workspace', names)} was made up." * bool(names)
    return f"A real run may differ, since the when or matrix of {listing('task', tasks)} read a made-up value."
