"""The page of `moorage try --report`."""

from moorage.cli.pages.chart import Chart
from moorage.cli.pages.lanes import headline, story_of, verdict
from moorage.cli.pages.markup import Content, Html, listing, page, tag
from moorage.cli.trial.comparison import CAVEAT, HEADINGS, Comparison, summary, table_of
from moorage.cli.trial.remarks import doubt_about, remarks_on
from moorage.model.timeline import MOORAGE, RunOutcome, Timeline
from moorage.model.wording import listed

CELLS = {True: "td.good", False: "td.bad", None: "td"}


def as_html(timeline: Timeline) -> str:
    header = tag("header", _verdict("h1", timeline), tag("p.quiet", _about(timeline)))
    return page(_title(timeline), header, _course(timeline, timeline.seconds), listing("Notes", timeline.notes))


def comparison_as_html(comparison: Comparison) -> str:
    """Both charts have one time scale."""
    ours, seconds = comparison.moorage, max(side.seconds for _, side in comparison.sides)
    header = tag("header", tag("h1", summary(comparison)), tag("p.quiet", _about(ours)))
    rows = (tag("tr", (tag(CELLS[cell.good], cell.text) for cell in row)) for row in table_of(comparison))
    table = tag("table", tag("tr", (tag("th", heading, scope="col") for heading in HEADINGS)), rows)
    parts = tag("ul.quiet", (tag("li", line) for line in (*comparison.stand_ins, CAVEAT)))
    sides = (
        tag("section.side", tag("header", tag("h2", title), _verdict("p", side)), _course(side, seconds, "h3"))
        for title, side in comparison.sides
    )
    notes = list(dict.fromkeys(note for _, side in comparison.sides for note in side.notes))
    return page(_title(ours), header, tag("section.card.comparison", table, parts), sides, listing("Notes", notes))


def _title(timeline: Timeline) -> str:
    return listed([run.name for run in timeline.runs], most=3)


def _about(timeline: Timeline) -> str:
    return f"moorage try, on Kubernetes {timeline.kubernetes} with simulated nodes and volumes"


def _verdict(element: str, timeline: Timeline) -> Content:
    doubt = doubt_about(timeline)
    return [tag(f"{element}.{'good' if timeline.ok else 'bad'}", verdict(timeline)), doubt and tag("p.doubt", doubt)]


def _course(timeline: Timeline, seconds: float, heading: str = "h2") -> Content:
    faults = [f"{f.time:.1f}s: {f.kind} on {f.node}: pod {f.pod} {f.message}." for f in timeline.faults]
    events = [f"{e.time:.1f}s: {f'{e.node}: ' if e.node else ''}{e.message}" for e in timeline.events]
    return [
        listing("Faults", faults, heading),
        Chart(timeline, seconds).draw(),
        tag(heading, "Runs"),
        (_run(run, timeline.placed_by) for run in timeline.runs),
        listing("Events", events, heading),
    ]


def _run(run: RunOutcome, placed_by: str) -> Html:
    succeeded = run.outcome == "Succeeded"
    title = tag("h3", f"{run.namespace}/{run.name} ", tag("span.good" if succeeded else "span.bad", headline(run)))
    story = [
        tag("tr", tag("td.quiet", f"{when:.1f}s"), tag(f"th.{kind}", heading, scope="row"), tag("td", message))
        for when, kind, heading, message in story_of(run)
    ]
    quiet = tag("p.quiet", "Moorage had no group to place, and left its tasks to the scheduler.")
    ending = tag("p.bad", run.message) if not succeeded else "" if story or placed_by != MOORAGE else quiet
    remarks = (tag("p.doubt" if remark.is_doubt else "p.quiet", remark.text) for remark in remarks_on(run))
    return tag("section.card.run", title, tag("table", story) if story else "", ending, remarks)
