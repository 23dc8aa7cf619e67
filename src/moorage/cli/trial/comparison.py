"""The same files played under Tekton's assistant and under Moorage, as `moorage try --compare -o json` prints it."""

from typing import NamedTuple

from msgspec import Struct

from moorage.cli.pages.lanes import headline
from moorage.model.timeline import RunOutcome, Timeline
from moorage.model.wording import counted, listed
from moorage.sandbox.scenario import Scenario

HEADINGS = ("Run", "Assistant", "Longest wait", "Moorage", "Longest wait")
CAVEAT = "Each side was played once, on a new cluster. The scheduler breaks ties at random, so plays can differ."


class Comparison(Struct):
    ok: bool
    """Moorage's side alone decides."""
    coschedule: str
    """The assistant's mode."""
    stand_ins: list[str]
    assistant: Timeline
    moorage: Timeline

    @property
    def sides(self) -> list[tuple[str, Timeline]]:
        """Each with its title."""
        return [(f"Under Tekton's assistant ({self.coschedule})", self.assistant), ("Under Moorage", self.moorage)]


class Cell(NamedTuple):
    text: str
    good: bool | None = None


def stand_ins(scenario: Scenario, *, real_tekton: bool) -> list[str]:
    """What is real and what is not, a sentence each."""
    tekton = ["Tekton with its assistant"] if real_tekton else []
    real = ["Kubernetes' control plane", "its scheduler", *tekton, "Moorage"]
    found = [f"Real: {listed(real)}."]
    if not real_tekton:
        found.append("Stand-in: Tekton, and so its assistant, modelled on v1.15.0. --tekton DIR runs the real one.")
    found.append("Stand-in: nodes and volumes. No container runs, so tasks' lengths and results are not real.")
    others = ["the autoscaler"] if scenario.autoscaler else []
    others += (f"the scheduler {name}" for name in scenario.schedulers)
    others += (f"the injector {injector.source['metadata']['name']}" for injector in scenario.injectors)
    return found + [f"Stand-in: {other}." for other in others]


def table_of(comparison: Comparison) -> list[list[Cell]]:
    """The rows under `HEADINGS`: one for each run, and a last one for the faults."""
    timelines = [timeline for _, timeline in comparison.sides]
    keys = sorted({(run.namespace, run.name, run.kind) for timeline in timelines for run in timeline.runs})
    rows = [[Cell(f"{key[0]}/{key[1]}"), *(cell for side in timelines for cell in _cells(side, key))] for key in keys]
    faults = [(Cell(str(len(side.faults)), False if side.faults else None), Cell("")) for side in timelines]
    return [*rows, [Cell("Faults"), *(cell for pair in faults for cell in pair)]]


def _cells(timeline: Timeline, key: tuple[str, str, str]) -> tuple[Cell, Cell]:
    run = next((run for run in timeline.runs if (run.namespace, run.name, run.kind) == key), None)
    if run is None:
        return Cell("never created", False), Cell("")
    is_good = run.outcome == "Succeeded"
    return Cell(headline(run), None if run.made_up_workspaces and not is_good else is_good), Cell(
        _longest_wait(run, timeline)
    )


def _longest_wait(run: RunOutcome, timeline: Timeline) -> str:
    """Of any of its tasks, from the creation of its pod until that started."""
    waits = [
        (
            next(t for t in (pod.started, pod.deleted, pod.finished, timeline.seconds) if t is not None) - pod.created,
            pod,
        )
        for pod in timeline.pods
        if (pod.role, pod.namespace, pod.run) == ("task", run.namespace, run.name)
    ]
    if not waits:
        return ""
    seconds, pod = max(waits, key=lambda wait: (wait[1].started is None, wait[0]))
    return f"{pod.task} never started" if pod.started is None else f"{seconds:.1f}s, {pod.task}"


def summary(comparison: Comparison) -> str:
    """A run with a made-up binding counts only where both sides have finished it."""
    every = [run for _, side in comparison.sides for run in side.runs]
    unjudged = {(run.namespace, run.name) for run in every if run.made_up_workspaces and run.outcome != "Succeeded"}
    theirs, ours = (
        sum(run.outcome == "Succeeded" and (run.namespace, run.name) not in unjudged for run in side.runs)
        for _, side in comparison.sides
    )
    judged = len(table_of(comparison)) - 1 - len(unjudged)
    said = [f"Of {counted(judged, 'run')}, {theirs} succeeded under the assistant and {ours} under Moorage."]
    doubt = [f"No verdict on {counted(len(unjudged), 'run')}, since the binding of a workspace was made up."]
    return " ".join(said * bool(judged or not unjudged) + doubt * bool(unjudged))
