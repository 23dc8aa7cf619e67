"""What `doctor`, `status`, `explain` and `release` print for people: plain lines, with colour only as an extra."""

import time
from collections import Counter
from collections.abc import Sequence

from typer import style

from moorage.cli.inspection.checks import Check, Result
from moorage.cli.inspection.explain import Explanation, Place
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.node_verdicts import Verdict
from moorage.cli.inspection.site import Leadership
from moorage.cli.inspection.snapshot import ASSISTANT, MOORAGE, SCHEDULER
from moorage.cli.inspection.status import NodeStatus, RunStatus, Status
from moorage.cli.operate.course import HEADINGS, row_of, where_the_time_went
from moorage.cli.operate.layout import Lines, coloured, hanging, table
from moorage.cli.output import one_line
from moorage.controller.release import Release
from moorage.model.quantity import readable_quantity
from moorage.model.times import format_duration, parse_time
from moorage.model.wording import by_reason, counted, listed
from moorage.placement.release import Action, Step
from moorage.placement.starts import Start

PLACERS = {
    MOORAGE: "placed by Moorage",
    ASSISTANT: "under Tekton's Affinity Assistant",
    SCHEDULER: "left to the scheduler",
}
_MOST_REASONS, _MOST_EVENTS = 8, 8


def _age(since: float) -> str:
    seconds = max(int(time.time() - since), 0)
    unit, size = next(((u, s) for u, s in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{seconds // size}{unit}"


def check(found: Check) -> Lines:
    indent = 21
    head = coloured(found.result.value) + " " * (9 - len(found.result)) + found.name.ljust(indent - 9)
    yield from hanging(head, f"{found.message} {found.remedy}", indent)
    if found.command:
        yield " " * (indent + 2) + style(one_line(found.command), bold=True)


def diagnosis(checks: Sequence[Check]) -> Lines:
    tally = Counter(each.result for each in checks)
    nouns = ((Result.FAILED, "failed check"), (Result.TODO, "step"), (Result.WARNING, "warning"))
    parts = [counted(tally[r], noun) + (" to take" if r is Result.TODO else "") for r, noun in nouns if tally[r]]
    yield ""
    yield f"{listed(parts)}." if parts else "All is well."


def status(found: Status, namespace: str | None) -> Lines:
    yield _controller(found.controller)
    yield ""
    if found.nodes is None:
        yield "You may not list nodes and all pods, so their room is left out."
    else:
        yield from _nodes(found.nodes) if found.nodes else ["The cluster has no node."]
    yield ""
    if not found.runs:
        yield f"No run is in flight in namespace {namespace}. -A lists all." if namespace else "No run is in flight."
        return
    heading = ["NAMESPACE", "RUN", "STATE", "NODE", "KEPT", "WAITS FOR", "STARTS IN", "PLACED BY", "AGE"]
    yield from table([row[1 if namespace else 0 :] for row in (heading, *map(_run_row, found.runs))])
    if waiting := [run for run in found.runs if run.reason]:
        yield ""
        for run in waiting[:_MOST_REASONS]:
            yield from hanging(one_line(run.name if namespace else f"{run.namespace}/{run.name}") + ": ", run.message)
        yield f"\n`moorage explain -n {one_line(waiting[0].namespace)} {one_line(waiting[0].name)}` goes node by node."


def _controller(lead: Leadership) -> str:
    return {
        "leading": f"The controller {one_line(lead.leader)} leads, in the mode {lead.mode}.",
        "down": style("No controller leads.", fg="red") + " `moorage doctor` says what to do.",
        "absent": "Moorage does not run in this cluster.",
    }.get(lead.state, "You may not read whether a controller leads.")


def _nodes(nodes: Sequence[NodeStatus]) -> Lines:
    devices = sorted({name for node in nodes for name in (*node.used, *node.held) if "/" in name})
    resources = ["cpu", "memory", *devices]
    rows = [["NODE", "STATE", "RUNS"]]
    rows[0] += [word for name in resources for word in (f"{name.rpartition('/')[2].upper()} USED", "HELD", "FREE")]
    for node in nodes:
        parts = (node.used, node.held, node.free)
        amounts = [readable_quantity(part[name], name) if part[name] else "-" for name in resources for part in parts]
        rows.append([node.name, node.state, str(len(node.runs) or "-"), *amounts])
    return table(rows)


def _run_row(run: RunStatus) -> list[str]:
    name = run.name if run.kind == "PipelineRun" else f"taskrun/{run.name}"
    cells = [
        listed(run.nodes, most=2),
        run.kept.readable(),
        run.reason + (f" (#{run.place_in_queue})" if run.place_in_queue else ""),
        f"{_until(run.expected_start) or 'overdue'} ({run.expected_start.basis})" if run.expected_start else "",
    ]
    return [run.namespace, name, run.state, *(cell or "-" for cell in cells), run.placed_by, _age(run.created)]


def _until(start: Start) -> str:
    """Empty once that is well past."""
    seconds = parse_time(start.time) - time.time()
    return format_duration(seconds) if seconds > -30 else ""


def explanation(found: Explanation) -> Lines:
    title = style(one_line(f"{found.kind} {found.namespace}/{found.name}"), bold=True)
    yield f"{title}: {coloured(found.state)}, {PLACERS[found.placed_by]}"
    if found.tekton_said and found.state not in ("Waiting", "Running"):
        yield from hanging("  Tekton says: ", found.tekton_said)
    has_ended = found.state in ("Succeeded", "Failed")
    for place in () if has_ended and found.tasks else found.places:
        yield from hanging(f"  On node {one_line(place.node)}: ", _place(place))
    for finding in found.findings:
        yield from _finding("Why it failed: " if found.state == "Failed" else "Why it waits: ", finding)
    if has_ended and found.tasks:
        yield "\n" + style("Where the time went", bold=True)
        for sentence in where_the_time_went(found):
            yield from hanging("  ", sentence)
        yield ""
        yield from table([HEADINGS, *map(row_of, found.tasks)], "  ")
    current = tuple(finding.cause for finding in found.findings)
    if events := [event for event in found.events if not event.message.startswith(current)][-_MOST_EVENTS:]:
        yield "\n" + style("What Moorage has said", bold=True)
        width = max(len(one_line(event.reason)) for event in events)
        for event in events:
            head = f"  {_age(parse_time(event.time)):>4} ago  {one_line(event.reason):{width}}  "
            yield from hanging(head, event.message)
    for note in found.notes:
        yield ""
        yield from hanging("Note: ", note)


def _place(place: Place) -> str:
    parts = [
        f"{listed(place.ended)} ended" if place.ended else "",
        f"{listed(place.running)} under way" if place.running else "",
        f"room kept for {place.kept.readable()}" if place.kept else "",
    ]
    return "; ".join(filter(None, parts)) or "no task yet"


def _finding(title: str, finding: Finding) -> Lines:
    yield "\n" + style(title, bold=True) + style(one_line(finding.reason), fg="yellow", bold=True)
    yield from hanging("  ", finding.cause)
    if start := finding.expected_start:
        yield from hanging("  ", f"{start} " + (f"That is in {left}." if (left := _until(start)) else "It is overdue."))
    if finding.nodes:
        yield "\n" + style("Node by node", bold=True)
        yield from _verdicts(finding.nodes)
    if finding.fixes:
        yield "\n" + style("What would fix it", bold=True)
        for fix in finding.fixes:
            yield from hanging("  - ", fix)
    if finding.scheduler_said:
        yield ""
        yield from hanging("The scheduler says: ", finding.scheduler_said)


def _verdicts(nodes: Sequence[Verdict]) -> Lines:
    """Nodes that are alike share a line. A first one that is like no other, as the assistant's is, stays on top."""
    first = nodes[0]
    alike = Counter(each.why for each in nodes)
    alone = [(first.node, first.why)] if alike[first.why] == 1 else []
    whys = {each.node: f"each {each.why}" if alike[each.why] > 1 else each.why for each in nodes[len(alone) :]}
    rows = alone + by_reason(whys, _MOST_REASONS)
    width = max((len(names) for names, _ in rows if len(names) <= 48), default=2)
    for names, why in rows:
        if len(names) > width:
            yield from hanging("  ", names)
        yield from hanging(f"  {one_line(names) if len(names) <= width else '':{width}}  ", why)


def release(done: Release) -> Lines:
    if not done.steps:
        yield "There is nothing to release: no pod is gated, and Moorage has none."
        return
    rows = [[step.action.value, step.what, f"{step.namespace}/{step.name}", _detail(step)] for step in done.steps]
    yield from table([["ACTION", "WHAT", "NAME", "DETAIL"], *rows])
    tally = Counter(step.action for step in done.steps if not step.error)
    gates, pods = counted(tally[Action.UNGATE], "gate"), counted(tally[Action.DELETE], "pod")
    yield ""
    yield (
        f"Would lift {gates} and delete {pods}. Nothing was changed."
        if done.dry_run
        else f"Lifted {gates} and deleted {pods}."
    )
    if failed := sum(bool(step.error) for step in done.steps):
        yield style(f"{counted(failed, 'step')} failed. It is safe to run this again.", fg="red")


def _detail(step: Step) -> str:
    if step.error:
        return f"FAILED: {step.error}"
    if step.action is Action.CLEAR:
        return f"its nomination: {step.why}" if step.why else "its annotation of why it waits"
    return f"pinned to node {step.node}: {step.why}" if step.node else step.why
