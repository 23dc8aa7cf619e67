"""The plan for people: plain ASCII lines that read as well in a CI log, and colour only as an extra."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import typer

from moorage.cli.output import printable
from moorage.cli.plan import overview, summary
from moorage.cli.plan.report import Report
from moorage.model.quantity import readable_quantity
from moorage.model.resources import PODS
from moorage.model.selectors import ANYWHERE
from moorage.model.tasks import Access, Claim, Task
from moorage.model.wording import by_reason, claim_name, counted, listed
from moorage.offline.forecast.node_fit import GroupNodes
from moorage.offline.forecast.run import Forecast, GroupForecast

_MOST_REASONS = 6
_WIDEST = 120


def as_text(report: Report) -> str:
    """The plans and the notes."""
    titles = summary.titles(report)
    sections = [part for p in report.plans for part in _run(f"{p.document.kind} {titles[p.document]}", p.forecast)]
    return _joined([*sections, _labelled("Note", report.notes, "blue", indent=0)])


def as_overview(report: Report, *, strict: bool) -> str:
    header, *lines = _table([overview.HEADER, *overview.rows(report)], indent=0)
    concerns = [_labelled(label, texts, colour, indent=0) for label, colour, texts in overview.concerns(report)]
    hint = _wrapped("--detail NAME shows a run's tasks and groups. NAME can be a pattern, such as '*java*' or '*'.", 0)
    title = [typer.style(f"{counted(len(report.plans) + len(report.refused), 'run')}.", bold=True)]
    table, notes = [typer.style(header, dim=True), *lines], _labelled("Note", report.notes, "blue", indent=0)
    return _joined([[*title, *_verdict(report, strict)], *concerns, table, notes, hint])


def ending(report: Report, *, strict: bool) -> str:
    rows, table = summary.rows(report), []
    if len(rows) > 1:
        header, *lines = _table([summary.HEADER, *rows], indent=0)
        table = [typer.style(header, dim=True), *lines]
    return "\n" + _joined([table, _verdict(report, strict)])


def _verdict(report: Report, strict: bool) -> list[str]:
    return [
        typer.style(line, fg=colour, bold=True) if colour else line
        for text, colour in summary.verdict(report, strict=strict)
        for line in _wrapped(text, 0)
    ]


def _joined(sections: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _run(name: str, forecast: Forecast) -> Iterator[list[str]]:
    run = forecast.run
    tasks, pods = len({task.pipeline_task for task in run.tasks}), sum(task.pods for task in run.tasks)
    title = typer.style(_line(name), bold=True)
    yield [f"{title}: {counted(tasks, 'task')}, {counted(pods, 'pod')}, mode {forecast.mode}"]
    for number, group in enumerate(forecast.groups, 1):
        yield from _group(number, group)
    grouped = {task.name for group in forecast.groups for task in group.group.tasks}
    if others := [task for task in forecast.graph.order if task.pods and task.name not in grouped]:
        yield [f"  {typer.style('In no group', bold=True)}, so placed by the scheduler alone", *_tasks(others)]
    if podless := [task for task in forecast.graph.order if not task.pods]:
        yield [f"  {typer.style('No pod', bold=True)}", *_table([[t.name, _why_no_pod(t)] for t in podless])]
    unknown: dict[str, dict[str, None]] = {}
    for task in run.tasks:
        for sentence in task.unknown:
            unknown.setdefault(sentence, {})[task.pipeline_task] = None
    yield [
        *_labelled("Unknown", [*run.unknown, *(f"{listed([*names])}: {s}" for s, names in unknown.items())], "magenta"),
        *_labelled("Warning", forecast.warnings, "yellow"),
        *_labelled("Cannot finish", forecast.problems, "red"),
    ]


def _group(number: int, forecast: GroupForecast) -> Iterator[list[str]]:
    group, peak = forecast.group, forecast.peak
    shares = f", on one node for {listed([*map(_claim, group.claims)], most=8)}" if group.claims else ", the whole run"
    yield [f"  {typer.style(f'Group {number}', bold=True)}{_line(shares)}", *_tasks(group.tasks)]
    names = {task.name: task.name + (f" x{task.pods}" if _side_by_side(task) else "") for task in group.tasks}
    rows = []
    for resource in _in_order(peak.resources):
        makers = _sum([names[name] for name in peak.tasks[resource]])
        rows.append(["", resource, readable_quantity(peak.resources[resource], resource), makers])
    rows[0][0] = "Peak" if peak.exact else "Peak, at most"
    lines = _table(rows)
    if any(task.unknown for task in group.tasks):
        lines += _wrapped("Some of its tasks are not fully known, so the peak may differ.", 4)
    elif not peak.resources.without(PODS):
        lines += _wrapped(
            "Its tasks request nothing, so any node seems large enough. Add the output of `moorage sizes`.", 4
        )
    yield lines
    if forecast.nodes:
        yield list(_nodes(forecast.nodes))


def _side_by_side(task: Task) -> bool:
    return task.pods > 1 and all(claim.access is not Access.ONE_POD for claim in task.claims)


def _sum(names: Sequence[str]) -> str:
    return " + ".join(names if len(names) <= 6 else [*names[:5], f"{len(names) - 5:,} more"])


def _claim(claim: Claim) -> str:
    return claim_name(claim) + (" (one pod at a time)" if claim.access is Access.ONE_POD else "")


def _in_order(resources: Iterable[str]) -> list[str]:
    return sorted(set(resources), key=lambda name: ({"cpu": 0, "memory": 1, PODS: 3}.get(name, 2), name))


def _tasks(tasks: Sequence[Task]) -> list[str]:
    resources = _in_order(["cpu", "memory", *(name for task in tasks for name in task.requests)])
    rows = [["TASK", "PODS", *(name.upper() for name in resources), "CLAIMS", "NOTES"]]
    for task in tasks:
        requests = [readable_quantity(task.requests[name], name) if task.requests[name] else "-" for name in resources]
        if task.unknown and not task.requests:
            requests = ["?"] * len(resources)
        claims = ", ".join(claim.workspace or claim.name for claim in task.claims)
        rows.append([task.name, str(task.pods), *requests, claims, ", ".join(_notes(task))])
    used = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])]
    header, *lines = _table([[row[column] for column in used] for row in rows])
    return [typer.style(header, dim=True), *lines]


def _notes(task: Task) -> Iterator[str]:
    if task.as_written:
        yield "learned size"
    if task.final:
        yield "finally"
    if task.conditional:
        yield "may be skipped"
    if task.constraints.selector != ANYWHERE:
        yield f"needs {task.constraints.selector}"


def _why_no_pod(task: Task) -> str:
    return f"skipped: {task.skipped}" if task.skipped else "custom task" if task.custom else "child pipeline"


def _nodes(found: GroupNodes) -> Iterator[str]:
    rows = [("yes", "green", listed(found.at_once, most=6))] if found.at_once else []
    for word, colour, reasons in (("in turns", "yellow", found.in_turns), ("no", "red", found.refused)):
        rows += [(word, colour, f"{nodes}: {reason}") for nodes, reason in by_reason(reasons, _MOST_REASONS)]
    width = max(len(word) for word, _, _ in rows)
    for row, (word, colour, text) in enumerate(rows):
        first, *rest = _wrapped(text, 13 + width)
        yield f"    {'' if row else 'Nodes':5}  {typer.style(word.ljust(width), fg=colour)}  {first.lstrip()}"
        yield from rest


def _labelled(label: str, texts: Iterable[str], colour: str, indent: int = 2) -> list[str]:
    lines = []
    for text in texts:
        first, *rest = _wrapped(text, indent + len(label) + 2)
        lines += [f"{'':{indent}}{typer.style(f'{label}:', fg=colour, bold=True)} {first.lstrip()}", *rest]
    return lines


def _table(rows: Sequence[Sequence[str]], indent: int = 4) -> list[str]:
    cells = [[_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _wrapped(text: str, indent: int) -> list[str]:
    """Only for a terminal: a log is searched by line."""
    width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(_line(text), max(width - indent, 30), break_long_words=False, break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def _line(text: str) -> str:
    """A line break in a name could pass for a line of the plan, or for a command to the CI system."""
    return printable(text).replace("\n", "\\n")
