"""What `moorage plan` has to say, whatever the format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from moorage.model.errors import InputError
from moorage.model.names import MODE
from moorage.model.tasks import Mode
from moorage.model.wording import listed
from moorage.offline.assembly.environments import Surroundings
from moorage.offline.assembly.fetched import Network
from moorage.offline.assembly.predictions import Assembly, Predicted, Refused
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.files.errors import FileError
from moorage.offline.forecast.given_cluster import GivenCluster
from moorage.offline.forecast.run import Forecast, forecast_run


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

    def exit_code(self, *, strict: bool) -> int:
        if self.errors:
            return InputError.exit_code
        return int(any(each.problems or (strict and each.unknowns) for each in self.forecasts))


def make_report(
    paths: Sequence[str], tasks: Sequence[str], mode: Mode | None, network: Network | None = None
) -> Report:
    assembly = Assembly(paths, tasks, network)
    outcomes = assembly.predict_all(task_runs=True)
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

    plans = [Plan(each.document, _forecast(each, mode, cluster_of(each.surroundings))) for each in outcomes.predicted]
    nodes = max((len(cluster_of(each.surroundings).nodes) for each in outcomes.predicted), default=0)
    return Report(plans, outcomes.refused, list(errors.values()), nodes, notes)


def _forecast(predicted: Predicted, given: Mode | None, cluster: GivenCluster) -> Forecast:
    manifest, warnings = predicted.document.obj, predicted.warnings
    bindings = maps_in(dig(manifest, "spec", "workspaces"))
    templates = {b["name"]: b["volumeClaimTemplate"] for b in bindings if b.get("volumeClaimTemplate")}
    mode = given or predicted.surroundings.mode or Mode.WORKSPACES
    asked = dig(manifest, "metadata", "annotations", MODE) or mode
    if asked in list(Mode):
        mode = Mode(asked)
    else:
        warnings += (f"The annotation {MODE} is {asked!r}, so the mode is {mode}. Write one of {', '.join(Mode)}.",)
    forecast = forecast_run(predicted.run, mode, cluster, templates)
    return replace(forecast, warnings=(*warnings, *forecast.warnings))
