"""What `moorage plan` has to say, whatever the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import compress

from msgspec.structs import replace

from moorage.model.errors import InputError, Manifest
from moorage.model.names import MODE
from moorage.model.resources import Resources
from moorage.model.sizes import HEADROOM, MI
from moorage.model.tasks import Mode, Task
from moorage.model.wording import listed, listing
from moorage.offline.assembly.environments import Surroundings
from moorage.offline.assembly.fetched import Network
from moorage.offline.assembly.predictions import Assembly, Predicted, Refused
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.files.errors import FileError
from moorage.offline.files.sizes import Learned
from moorage.offline.forecast.given_cluster import GivenCluster
from moorage.offline.forecast.run import Forecast, Verdict, forecast_run


@dataclass(frozen=True)
class Plan:
    document: Document
    forecast: Forecast


@dataclass(frozen=True)
class Report:
    plans: list[Plan]
    refused: list[Refused]
    errors: list[FileError]
    """Each once, those of `refused` included."""
    nodes: int
    notes: list[str]

    @property
    def forecasts(self) -> list[Forecast]:
        return [plan.forecast for plan in self.plans]

    def only(self, patterns: Sequence[str]) -> "Report":
        """The plans of the runs whose name, or `namespace/name`, matches one of these."""
        names = [(plan.document.name, f"{plan.document.namespace}/{plan.document.name}") for plan in self.plans]
        asked = [any(fnmatchcase(name, each) for name in own for each in patterns) for own in names]
        if self.plans and not any(asked):
            known = listed([name for name, _ in names])
            raise InputError(f"--detail {listed(patterns)}: no run has such a name. There are {known}.")
        return Report(list(compress(self.plans, asked)), self.refused, self.errors, self.nodes, self.notes)

    def exit_code(self, *, strict: bool) -> int:
        if self.errors:
            return InputError.exit_code
        return int(any(each.problems or (strict and each.unknowns) for each in self.forecasts))


def make_report(
    paths: Sequence[str], tasks: Sequence[str], mode: Mode | None, network: Network | None = None
) -> Report:
    assembly = Assembly(paths, tasks, network)
    outcomes = assembly.predict_all(task_runs=True)
    sizes = {each.document: assembly.sizes_of(each.document) for each in outcomes.predicted}
    notes = assembly.notes(outcomes)
    errors = {str(error): error for error in (*assembly.errors, *(each.error for each in outcomes.refused))}
    if not (outcomes.predicted or errors):
        where = listed(["<stdin>" if path == "-" else path for path in paths])
        raise InputError(" ".join([f"{where}: there is no PipelineRun or Pipeline to plan. Add one.", *notes]))
    if any(each.lookup.fetchable for each in outcomes.predicted):
        notes.append("--resolve fetches the remote definitions that are not known here.")
    if mode is None and any(each.surroundings.mode is Mode.DISABLED for each in outcomes.predicted):
        notes.append(
            "The files set coschedule to disabled, so nothing is grouped. If that is because Moorage has taken over "
            "from Tekton, give Moorage's mode with --coschedule."
        )

    @cache
    def cluster_of(surroundings: Surroundings) -> GivenCluster:
        return GivenCluster(surroundings.objects)

    plans = [
        Plan(each.document, _forecast(each, mode, cluster_of(each.surroundings), sizes[each.document]))
        for each in outcomes.predicted
    ]
    nodes = max((len(cluster_of(each.surroundings).nodes) for each in outcomes.predicted), default=0)
    return Report(plans, outcomes.refused, list(errors.values()), nodes, notes)


def _forecast(
    predicted: Predicted, given: Mode | None, cluster: GivenCluster, sizes: Mapping[str, Learned]
) -> Forecast:
    manifest, warnings = predicted.document.obj, predicted.warnings
    bindings = maps_in(dig(manifest, "spec", "workspaces"))
    templates = {b["name"]: b["volumeClaimTemplate"] for b in bindings if b.get("volumeClaimTemplate")}
    mode = given or predicted.surroundings.mode or Mode.WORKSPACES
    asked = dig(manifest, "metadata", "annotations", MODE) or mode
    if asked in list(Mode):
        mode = Mode(asked)
    else:
        warnings += (f"The annotation {MODE} is {asked!r}, so the mode is {mode}. Write one of {', '.join(Mode)}.",)
    largest = max((node.pool["memory"] for node in cluster.nodes), default=0)
    run = replace(predicted.run, tasks=tuple(_with_size(task, sizes, largest) for task in predicted.run.tasks))
    forecast = forecast_run(run, mode, cluster, templates)
    if predicted.made_up_workspaces and forecast.verdict in (Verdict.CANNOT_FINISH, Verdict.NEEDS_NODE):
        forecast = _whatever_is_bound(forecast, predicted.made_up_workspaces, cluster, templates)
    return replace(forecast, warnings=(*warnings, *forecast.warnings))


def _with_size(task: Task, sizes: Mapping[str, Learned], largest: int) -> Task:
    """A learned size counts as its request. A task is not refused for its headroom alone, as by the controller."""
    size = sizes.get(task.pipeline_task)
    if size is None or not task.pods or size.memory * MI <= HEADROOM * task.requests["memory"] + MI:
        return task
    memory = largest if size.memory * MI / HEADROOM <= largest < size.memory * MI else size.memory * MI
    return replace(task, requests=task.requests | Resources({"memory": memory}), as_written=task)


def _whatever_is_bound(
    forecast: Forecast, made_up: Sequence[str], cluster: GivenCluster, templates: Mapping[str, Manifest]
) -> Forecast:
    """Keeps only the problems that the run has without its made-up claims too. The others are unknowns."""

    def without(task: Task) -> Task:
        return replace(task, claims=tuple(claim for claim in task.claims if claim.workspace not in made_up))

    run = forecast.run
    bare = forecast_run(replace(run, tasks=tuple(map(without, run.tasks))), forecast.mode, cluster, templates)
    if bare.verdict is forecast.verdict:
        return replace(forecast, problems=bare.problems)
    doubts = (f"With the made-up claim for {listing('workspace', made_up)}: {each}" for each in forecast.problems)
    verdict = bare.verdict if bare.verdict is Verdict.NEEDS_NODE else Verdict.UNKNOWN
    return replace(forecast, run=replace(run, unknown=(*run.unknown, *doubts)), problems=(), verdict=verdict)
