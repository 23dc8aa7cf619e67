"""A timeline's lanes as HTML."""

from collections.abc import Iterator
from itertools import pairwise

from moorage.cli.pages.lanes import DRAWN, Bar, Lane, Row, clock, idle_nodes, lanes_of, size_of, ticks
from moorage.cli.pages.markup import Content, Html, tag
from moorage.model.resources import Resources
from moorage.model.timeline import Happening, NodeLane, Timeline

MEANINGS = {"task": "Task", "failed": "Failed task", "held": "Held room", "other": "Other pod", "waiting": "Waiting"}


class Chart:
    def __init__(self, timeline: Timeline, seconds: float) -> None:
        """`seconds` is the width of the chart, which may go on after the timeline."""
        self._timeline, self._seconds, self._end = timeline, max(seconds, 0.1), timeline.seconds
        self._ticks = ticks(self._seconds, 12)

    def draw(self) -> Html:
        timeline = self._timeline
        lanes, idle = lanes_of(timeline)
        waits = [
            Row(
                run.name,
                "",
                [Bar(w.start, w.end, "reason", ": ".join(filter(None, (w.reason, w.message)))) for w in run.waits],
            )
            for run in timeline.runs
            if run.waits
        ]
        if waits:
            lanes.append(Lane("Why runs waited", rows=waits))
        if general := [event for event in timeline.events if not event.node]:
            lanes.append(Lane("Cluster", events=general))
        kinds = {bar.kind for lane in lanes for row in lane.rows for bar in row.bars}
        keys = (tag("span", tag(f"i.{kind}"), meaning) for kind, meaning in MEANINGS.items() if kind in kinds)
        marks = (tag("span.tick", clock(tick), style=f"left:{self._at(tick)}") for tick in self._ticks)
        return tag(
            "section.card.chart",
            tag("div.row.axis", tag("div"), tag("div.track", marks)),
            map(self._lane, lanes),
            tag("footer", keys, tag("span.quiet", idle_nodes(idle)) if idle else ""),
        )

    def _at(self, moment: float) -> str:
        return f"{min(max(moment / self._seconds, 0), 1):.2%}"

    def _span(self, start: float, end: float) -> str:
        return f"left:{self._at(start)};width:{self._at(end - max(start, 0))}"

    def _track(self, *content: Content) -> Html:
        step = self._ticks[1] if len(self._ticks) > 1 else self._seconds
        return tag("div.track", content, style=f"background-size:{self._at(step)} 100%")

    def _lane(self, lane: Lane) -> Html:
        title = tag("div.name", tag("h3", lane.title), tag("span.quiet", lane.size))
        node = lane.node if lane.node and lane.node.allocatable else None
        room = self._track(self._room(node) if node else "")
        top = tag("div.row.room" if lane.rows and node else "div.row", title, room)
        rows = ([tag("div.runname", run) if run else "", map(self._row, own)] for run, own in lane.sections)
        return tag("div.lane", top, rows, map(self._event, lane.events))

    def _row(self, row: Row) -> Html:
        label = tag("div.label.under" if row.run else "div.label", tag("span", row.label), tag("span.quiet", row.size))
        return tag("div.row", label, self._track(self._bar(bar, row) for bar in row.bars))

    def _bar(self, bar: Bar, row: Row) -> Html:
        hint = f"{row.label}, {max(bar.start, 0):.1f}s to {bar.end:.1f}s: {bar.text or MEANINGS[bar.kind]}"
        text = tag("span", bar.text) if bar.end - bar.start > self._seconds / 14 else ""
        return tag(f"div.bar.{bar.kind}", text, style=self._span(bar.start, bar.end), title=hint)

    def _event(self, event: Happening) -> Html:
        is_late = event.time > self._seconds / 2
        side = f"right:{self._at(self._seconds - event.time)}" if is_late else f"left:{self._at(event.time)}"
        mark = tag("div.event.late" if is_late else "div.event", event.message, style=side, title=event.message)
        return tag("div.row", tag("div"), self._track(mark))

    def _room(self, node: NodeLane) -> list[Html]:
        """How full the node is over time, in the resource that it comes closest to running out of."""
        allocatable, steps = Resources.parse(node.allocatable), list(self._steps(node))

        def fullest(name: str) -> float:
            return (
                max((sum(part[name] for part in parts.values()) for _, _, parts in steps), default=0)
                / allocatable[name]
            )

        resource = max(allocatable, key=lambda name: (fullest(name), name == "memory"))
        columns = [
            tag(
                "div.column",
                (
                    tag(f"div.{kind}", style=f"height:{amount[resource] / allocatable[resource]:.1%}")
                    for kind, amount in parts.items()
                    if amount[resource]
                ),
                style=self._span(start, end),
                title="; ".join(f"{MEANINGS[kind]}: {size_of(amount)}" for kind, amount in parts.items() if amount),
            )
            for start, end, parts in steps
        ]
        lifetime = self._span(node.added, self._end if node.removed is None else node.removed)
        return [
            tag("div.capacity", style=lifetime),
            *columns,
            tag("span.scale", f"{resource} in use" if columns else "idle"),
        ]

    def _steps(self, node: NodeLane) -> Iterator[tuple[float, float, dict[str, Resources]]]:
        uses = [(held.start, held.end, "held", Resources.parse(held.requests)) for held in node.held]
        for pod in self._timeline.pods:
            if pod.node == node.name and pod.started is not None and pod.role in DRAWN:
                kind, end = "task" if pod.role == "task" else "other", self._end if pod.ended is None else pod.ended
                uses.append((pod.started, end, kind, Resources.parse(pod.requests)))
        for start, end in pairwise(sorted({max(moment, 0) for use in uses for moment in use[:2]})):
            now = [(kind, size) for since, until, kind, size in uses if since <= start < until]
            parts = {k: Resources.total(size for kind, size in now if kind == k) for k in ("other", "task", "held")}
            # Holds may also cover room that is in use, to keep it when its task ends. That room is drawn once.
            parts["held"] &= Resources.parse(node.allocatable) - parts["other"] - parts["task"]
            yield start, end, parts
