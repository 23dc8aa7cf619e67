"""The plan as one Mermaid flowchart: a box for each run, and in it a box for each group."""

import re
from collections.abc import Iterator

from moorage.cli.output import printable
from moorage.cli.plan.report import Report
from moorage.model.resources import PODS
from moorage.model.tasks import Task
from moorage.model.wording import claim_name, listed
from moorage.offline.forecast.run import Forecast


def as_mermaid(report: Report) -> str:
    lines = ["flowchart LR"]
    for number, forecast in enumerate(report.forecasts, 1):
        lines += (f"  {line}" for line in _run(f"r{number}", forecast))
    return "\n".join([*lines, "  classDef podless stroke-dasharray: 4 4"])


def _run(prefix: str, forecast: Forecast) -> Iterator[str]:
    """Ids are made up, since a task may be named `end`."""
    run, graph = forecast.run, forecast.graph
    ids = {task.name: f"{prefix}t{i}" for i, task in enumerate(graph.order, 1)}
    yield f"subgraph {prefix}[{_label(f'{run.namespace}/{run.name}')}]"
    yield "  direction LR"
    for number, group in enumerate(forecast.groups, 1):
        claims = listed([*map(claim_name, group.group.claims)]) or "the whole run"
        peak = group.peak.resources.without(PODS).readable()
        yield f"  subgraph {prefix}g{number}[{_label(f'Group {number}: {claims}' + (peak and f' (peak {peak})'))}]"
        yield from (f"    {ids[task.name]}{_box(task)}" for task in group.group.tasks)
        yield "  end"
    grouped = {task.name for group in forecast.groups for task in group.group.tasks}
    yield from (f"  {ids[task.name]}{_box(task)}" for task in graph.order if task.name not in grouped)
    for task in graph.order:
        for earlier in graph.nearest_before(task.name):
            yield f"  {ids[earlier.name]} {'-.->' if task.final and not earlier.final else '-->'} {ids[task.name]}"
    yield "end"
    for label, sentences in (("Warning", forecast.warnings), ("Cannot finish", forecast.problems)):
        yield from (f"%% {label}: {_escaped(sentence)}" for sentence in sentences)


def _box(task: Task) -> str:
    if not task.pods:
        return f"[{_label(task.name, 'skipped' if task.skipped else 'no pod')}]:::podless"
    title = f"{task.name} x{task.pods}" if task.pods > 1 else task.name
    doubts = ("may be skipped" if task.conditional else "", "not fully known" if task.unknown else "")
    return f"[{_label(title, task.requests.readable(), *doubts)}]"


def _label(*lines: str) -> str:
    return '"' + "<br/>".join(_escaped(line) for line in lines if line) + '"'


def _escaped(text: str) -> str:
    """Mermaid reads HTML, Markdown and directives in a label, and `#35;` as a character."""
    return re.sub(r"[^\w .,:/()=+~\[\]-]", lambda found: f"#{ord(found[0])};", printable(text))
