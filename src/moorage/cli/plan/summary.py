"""How the plan ends: a line for each run, where there are several, and the verdict on all of them."""

from collections import Counter
from functools import reduce
from operator import or_

from moorage.cli.plan.report import Report
from moorage.model.resources import NOTHING, PODS
from moorage.model.wording import counted, listed
from moorage.offline.files.documents import Document
from moorage.offline.forecast.run import Forecast, Verdict

HEADER = ("RUN", "PEAK", "VERDICT", "UNKNOWNS")

_WORDS = {
    Verdict.CAN_FINISH: "can finish",
    Verdict.UNKNOWN: "not known",
    Verdict.NEEDS_NODE: "needs a new node",
    Verdict.CANNOT_FINISH: "cannot finish",
    Verdict.NO_NODES: "no nodes given",
}
URGENCY = ("cannot finish", "refused", "needs a new node", "not known", "can finish", "no nodes given")


def titles(report: Report) -> dict[Document, str]:
    """Each run's namespace and name, with its file where another has the same."""
    documents = [plan.document for plan in report.plans] + [each.document for each in report.refused]
    names = {document: f"{document.namespace}/{document.name}" for document in documents}
    counts = Counter(names.values())
    return {d: f"{name} ({d.source.name})" if counts[name] > 1 else name for d, name in names.items()}


def rows(report: Report) -> list[tuple[str, ...]]:
    names = titles(report)
    planned = [
        (names[plan.document], _peak(plan.forecast), _WORDS[plan.forecast.verdict], str(plan.forecast.unknowns))
        for plan in report.plans
    ]
    return [*planned, *((names[each.document], "-", "refused", "-") for each in report.refused)]


def _peak(forecast: Forecast) -> str:
    """The most that the run asks of one node."""
    sizes = [*(group.peak.resources for group in forecast.groups), *(t.requests for t in forecast.run.tasks if t.pods)]
    return reduce(or_, sizes, NOTHING).without(PODS).readable() or ("?" if forecast.unknowns else "-")


def verdict(report: Report, *, strict: bool) -> list[tuple[str, str]]:
    """Sentences, each with its colour."""
    names, forecasts = titles(report), report.forecasts
    lines = [_outlook(report, names)]
    if strict and (unsure := [names[plan.document] for plan in report.plans if plan.forecast.unknowns]):
        unknowns = counted(sum(each.unknowns for each in forecasts), "unknown")
        lines.append((f"--strict fails for {unknowns}, in {listed(unsure)}.", "red"))
    if report.errors:
        files = listed(list(dict.fromkeys(error.file for error in report.errors)), most=3)
        lines.append((f"Not everything is planned: {counted(len(report.errors), 'error')}, in {files}.", "red"))
    return lines


def _outlook(report: Report, names: dict[Document, str]) -> tuple[str, str]:
    forecasts, nodes = report.forecasts, f"the {counted(report.nodes, 'node')} given".replace(" 1 ", " ")
    for outcome, words, colour in (
        (Verdict.CANNOT_FINISH, "can never finish", "red"),
        (Verdict.NEEDS_NODE, "will wait for a node that a NodePool may supply", "yellow"),
    ):
        if which := [names[plan.document] for plan in report.plans if plan.forecast.verdict is outcome]:
            share = f"{len(which)} of {len(forecasts)} runs" if len(forecasts) > 1 else "The run"
            return f"{share} {words}: {listed(which)}.", colour
    if not report.nodes:
        return "To see which nodes can host each group, add the output of `kubectl get nodes -o yaml`.", ""
    known = not (report.errors or any(each.unknowns for each in forecasts))
    warnings = sum(len(forecast.warnings) for forecast in forecasts)
    subject = ("Every run" if len(forecasts) > 1 else "The run") + (" that is planned" if report.errors else "")
    text = f"{subject} can finish on {nodes}" + ("" if known else ", as far as is known")
    text += f", with {counted(warnings, 'warning')}." if warnings else "."
    return text, "green" if known and not warnings else "yellow"
