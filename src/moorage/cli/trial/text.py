"""A timeline in the terminal."""

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from moorage.cli.output import one_line
from moorage.cli.pages.lanes import Lane, Row, clock, headline, idle_nodes, lanes_of, story_of, ticks, verdict
from moorage.cli.trial.comparison import CAVEAT, HEADINGS, Comparison, summary, table_of
from moorage.cli.trial.remarks import doubt_about, remarks_on
from moorage.model.timeline import MOORAGE, RunOutcome, Timeline

PIPED_WIDTH = 110
STYLES = {True: "green", False: "red", None: ""}
# By kind of bar: its glyph, that glyph in ASCII, its style and its meaning. Glyphs differ, so colour is not needed.
LOOKS = {
    "task": ("█", "#", "green", "task"),
    "failed": ("╳", "x", "red", "failed task"),  # noqa: RUF001
    "held": ("░", "=", "yellow", "held room"),
    "other": ("▒", "o", "blue", "other pod"),
    "waiting": ("·", ".", "dim", "waiting"),
}


def print_comparison(comparison: Comparison, console: Console | None = None) -> None:
    console = console or _console()
    for title, timeline in comparison.sides:
        _say(console, title, "bold underline")
        print_timeline(timeline, console)
        console.print()
    table = Table(box=None, pad_edge=False)
    for heading in HEADINGS:
        table.add_column(heading, overflow="fold")
    for row in table_of(comparison):
        table.add_row(*(_encodable(console, Text(one_line(cell.text), STYLES[cell.good])) for cell in row))
    console.print(table)
    console.print()
    for line in (*comparison.stand_ins, CAVEAT):
        _say(console, line, "dim")
    _say(console, summary(comparison), "bold")


def print_timeline(timeline: Timeline, console: Console | None = None) -> None:
    console = console or _console()
    lanes, idle = lanes_of(timeline)
    _Chart(console, lanes, timeline.seconds).print()
    if idle:
        _say(console, idle_nodes(idle), "dim")
    if general := [event for event in timeline.events if not event.node]:
        console.print()
        _say(console, "Cluster", "bold")
        _print_story(console, [(event.time, Text(one_line(event.message))) for event in general])
    for run in timeline.runs:
        console.print()
        _print_run(console, run, timeline.placed_by)
    console.print()
    for fault in timeline.faults:
        _say(
            console,
            f"Fault at {fault.time:.1f}s: {fault.kind} on {fault.node}: pod {fault.pod} {fault.message}.",
            "red",
        )
    _say(console, verdict(timeline), "bold green" if timeline.ok else "bold red")
    if doubt := doubt_about(timeline):
        _say(console, doubt, "bold yellow")


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console


def _say(console: Console, text: str, style: str = "") -> None:
    _emit(console, Text(one_line(text), style))


def _emit(console: Console, text: Text) -> None:
    text.rstrip()
    console.print(_encodable(console, text), soft_wrap=True)


def _encodable(console: Console, text: Text) -> Text:
    text.plain = text.plain.encode(console.encoding, "replace").decode(console.encoding)
    return text


def _print_run(console: Console, run: RunOutcome, placed_by: str) -> None:
    title = Text(f"{run.kind} {one_line(f'{run.namespace}/{run.name}')} ", "bold")
    title.append(headline(run), "green" if run.outcome == "Succeeded" else "red")
    _emit(console, title)
    story = [
        (when, Text.assemble((one_line(heading), "yellow" if kind == "wait" else "cyan"), ": ", one_line(message)))
        for when, kind, heading, message in story_of(run)
    ]
    _print_story(console, story)
    if run.outcome != "Succeeded":
        _emit(console, Text(f"  {one_line(run.message)}", "red"))
    elif not story and placed_by == MOORAGE:
        _emit(console, Text("  Moorage had no group to place, and left its tasks to the scheduler.", "dim"))
    for remark in remarks_on(run):
        _emit(console, Text(f"  {one_line(remark.text)}", "yellow" if remark.is_doubt else "dim"))


def _print_story(console: Console, story: list[tuple[float, Text]]) -> None:
    for when, text in story:
        head = f"{when:7.1f}s  "
        lines = text.wrap(console, max(console.width - len(head), 20)) if console.is_terminal else [text]
        for number, line in enumerate(lines):
            _emit(console, Text.assemble((" " * len(head) if number else head, "dim"), line))


def _label(row: Row) -> str:
    return "  " * bool(row.run) + one_line(row.label)


class _Chart:
    def __init__(self, console: Console, lanes: list[Lane], seconds: float) -> None:
        self._console, self._lanes, self._seconds = console, lanes, max(seconds, 0.1)
        self._ascii = not console.encoding.startswith("utf")
        rows = [row for lane in lanes for row in lane.rows]
        self._labels = min(max((cell_len(_label(row)) for row in rows), default=0), console.width // 3)
        self._sizes = min(max((cell_len(one_line(row.size)) for row in rows), default=0), console.width // 4)
        self._margin = self._labels + self._sizes + 6
        self._cells = max(console.width - self._margin - 1, 10)

    def print(self) -> None:
        if not self._lanes:
            return
        self._console.print()
        _emit(self._console, Text(" " * self._margin + self._axis(), "dim"))
        for lane in self._lanes:
            _emit(self._console, Text.assemble((one_line(lane.title), "bold"), "  ", (one_line(lane.size), "dim")))
            for run, rows in lane.sections:
                if run:
                    _emit(self._console, Text(f"  {one_line(run)}"))
                for row in rows:
                    self._print_row(row)
            for event in lane.events:
                _emit(self._console, self._event(event.time, one_line(event.message)))
        kinds = {bar.kind for lane in self._lanes for row in lane.rows for bar in row.bars}
        keys = (Text.assemble(self._glyph(kind), (f" {LOOKS[kind][3]}", "dim")) for kind in LOOKS if kind in kinds)
        _emit(self._console, Text("\n") + Text("   ").join(keys))

    def _cell(self, moment: float) -> int:
        return min(max(round(moment / self._seconds * self._cells), 0), self._cells)

    def _glyph(self, kind: str) -> tuple[str, str]:
        return LOOKS[kind][1 if self._ascii else 0], LOOKS[kind][2]

    def _axis(self) -> str:
        axis = ""
        for tick in ticks(self._seconds, self._cells // 7):
            if self._cell(tick) + len(label := clock(tick)) <= self._cells:
                axis = axis.ljust(self._cell(tick)) + label
        return axis

    def _print_row(self, row: Row) -> None:
        """A label that is too long for its column gets a line of its own."""
        label = _label(row)
        if cell_len(label) > self._labels:
            _emit(self._console, Text(f"  {label}"))
            label = ""
        cells: list[tuple[str, str]] = [(" ", "")] * self._cells
        for bar in row.bars:
            first, last = self._cell(bar.start), self._cell(bar.end)
            if bar.kind != "waiting":
                first = min(first, self._cells - 1)
                last = max(last, first + 1)
            cells[first:last] = [self._glyph(bar.kind)] * (last - first)
        label, size = set_cell_size(label, self._labels), set_cell_size(one_line(row.size), self._sizes)
        _emit(self._console, Text.assemble("  ", label, "  ", (size, "dim"), "  ", *cells))

    def _event(self, moment: float, message: str) -> Text:
        column = self._margin + min(self._cell(moment), self._cells - 1)
        fits_after = column + 2 + cell_len(message) <= self._console.width
        line = f"{' ' * column}^ {message}" if fits_after else f"{message} ^".rjust(column + 1)
        return Text(line, "magenta")
