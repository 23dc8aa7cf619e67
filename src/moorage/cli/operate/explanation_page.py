"""The page of `moorage explain --report`: the timeline that `try` draws, for a run in a real cluster."""

from moorage.cli.inspection.course import Course, Leg
from moorage.cli.inspection.explain import Explanation
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.task_runs import Fate
from moorage.cli.operate.course import HEADINGS, row_of, where_the_time_went
from moorage.cli.operate.text import PLACERS
from moorage.cli.pages.chart import Chart
from moorage.cli.pages.markup import Content, listing, page, tag
from moorage.model.resources import NOTHING
from moorage.model.timeline import Happening, NodeLane, PodSpan, RunOutcome, Timeline, WaitSpan
from moorage.model.times import format_time
from moorage.model.waits import waits_in

UNKNOWN_NODE = "Node not known"
_PLAIN = (Fate.SUCCEEDED, Fate.RUNNING, Fate.FAILED)


def as_html(found: Explanation, course: Course, waits: str) -> str:
    """`waits` is the run's annotation."""
    name, timeline = f"{found.namespace}/{found.name}", timeline_of(found, course, waits)
    mood = {"Succeeded": "h1.good", "Failed": "h1.bad"}.get(found.state, "h1")
    about = f"{found.kind}, {PLACERS[found.placed_by]}, started at {format_time(course.began)}"
    head = tag("tr", (tag("th", heading.capitalize(), scope="col") for heading in HEADINGS))
    rows = (tag("tr", (tag("td", cell) for cell in row_of(task))) for task in found.tasks)
    return page(
        name,
        tag("header", tag(mood, f"{name}: {found.state}"), tag("p.quiet", about)),
        map(_finding, found.findings),
        listing("Where the time went", list(where_the_time_went(found))),
        Chart(timeline, timeline.seconds).draw(),
        tag("section.card.comparison", tag("table", head, rows)),
        listing("What Moorage has said", [f"{each.time} {each.reason}: {each.message}" for each in found.events]),
        listing("Notes", found.notes),
    )


def _finding(finding: Finding) -> Content:
    fixes = tag("ul", (tag("li", fix) for fix in finding.fixes))
    return tag("section.card.run", tag("h3.doubt", finding.reason), tag("p", finding.cause), fixes)


def timeline_of(found: Explanation, course: Course, waits: str) -> Timeline:
    """A node's room is left out, since nothing records what else was on it at the time."""
    zero, seconds = course.began, max(course.end - course.began, 1)
    pods = [_span(found, leg, zero) for leg in course.legs]
    nodes = [NodeLane(name, {}, {}, -seconds, None, []) for name in dict.fromkeys(p.node for p in pods if p.node)]
    told = {event.reason: event.message for event in found.events}
    spans = [WaitSpan(a - zero, b - zero, why, told.get(why, "")) for a, b, why in waits_in(waits, course.end)]
    run = RunOutcome(found.kind, found.name, found.namespace, found.state, "", 0, seconds, [], [], spans)
    events = [
        Happening(leg.end - zero, pod.node, f"{leg.task}: {leg.attempt.fate}")
        for leg, pod in zip(course.legs, pods, strict=True)
        if leg.attempt.fate not in _PLAIN
    ]
    return Timeline(found.state == "Succeeded", "", seconds, [], [run], nodes, pods, events, [])


def _span(found: Explanation, leg: Leg, zero: float) -> PodSpan:
    node = leg.pod.node if leg.pod else UNKNOWN_NODE if leg.placed else ""
    requests = (leg.pod.requests if leg.pod else leg.facts.requests or NOTHING).to_manifest()
    phase = "Succeeded" if leg.attempt.fate in (Fate.SUCCEEDED, Fate.RUNNING) else "Failed"
    placed = None if leg.placed is None else leg.placed - zero
    # A task of under a second has equal stamps, and still gets a bar.
    times = leg.attempt.started - zero, None, placed, placed, max(leg.end - zero, (placed or 0) + 0.1), None
    owner = found.namespace, "task", found.name, leg.task
    return PodSpan(leg.attempt.pod, *owner, node, requests, [], phase, *times, leg.waited_for or "")
