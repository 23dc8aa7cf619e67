"""What `moorage audit` shows: its progress, and its answer for people."""

import contextlib
from collections.abc import Iterator

from rich import progress as rich
from rich.console import Console
from typer import style

from moorage.cli.audit.reading import Progress
from moorage.cli.audit.report import Audit, Gain, NamespaceFigures
from moorage.cli.audit.troubles import Trouble
from moorage.cli.operate.layout import Lines, hanging, table
from moorage.cli.output import one_line
from moorage.model.times import format_duration
from moorage.model.wording import counted

MOST_RUNS, MOST_NAMESPACES = 10, 30
_HEADING = (
    "NAMESPACE", "RUNS", "SHARE RWO", "NO REQUESTS", "STUCK", "TIMED OUT", "WAITED LONG", "NODE TOO SMALL",
    "OUT OF MEMORY", "COULD GAIN",
)  # fmt: skip


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """One for each kind that is read. They go to standard error, and only if that is a terminal."""
    console = Console(stderr=True)
    columns = "Reading {task.description}", rich.BarColumn(), rich.MofNCompleteColumn()
    with rich.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        known = {"PipelineRuns": bars.add_task("PipelineRuns", total=None)}

        def show(what: str, done: int, total: int) -> None:
            if what not in known:
                known[what] = bars.add_task(what)
            bars.update(known[what], completed=done, total=total)

        yield show


def lines(found: Audit) -> Lines:
    where = f"namespace {found.namespace}" if found.namespace else counted(len(found.namespaces), "namespace")
    yield f"{counted(found.runs, 'PipelineRun')} in {where}" + (f", since {found.since}." if found.since else ".")
    yield ""
    colour = "green" if found.gain in (Gain.SOME, Gain.MUCH) else "yellow"
    yield style("What Moorage would gain you: ", bold=True) + style(found.gain.value, fg=colour, bold=True)
    yield from hanging("  ", found.summary)
    if found.namespaces:
        yield ""
        yield from table([_HEADING, *map(_row, found.namespaces[:MOST_NAMESPACES])])
        yield from _rest(len(found.namespaces) - MOST_NAMESPACES, "")
    yield from _section("Stuck now", found.stuck)
    if found.stuck:
        first = found.stuck[0]
        yield f"  `moorage explain -n {one_line(first.namespace)} {one_line(first.run)}` says what would fix it."
    yield from _section("Timed out without a node", found.timed_out)
    yield from _section("Waited long for a node", sorted(found.waited_long, key=lambda each: -(each.seconds or 0)))
    yield from _section("On a node too small for one of its tasks", found.node_too_small)
    yield from _section("Out of memory, which Moorage could cure", [t for t in found.out_of_memory if t.placement])
    others = [trouble for trouble in found.out_of_memory if not trouble.placement]
    yield from _section("Out of memory at a limit, on the largest node, or under Moorage already", others)
    if found.unknown:
        yield "\n" + style("What this cannot know", bold=True)
        for sentence in found.unknown:
            yield from hanging("  - ", sentence)


def _row(row: NamespaceFigures) -> list[str]:
    troubles = (row.stuck, row.timed_out_without_node, row.waited_long, row.node_too_small, row.out_of_memory)
    counts = row.runs, row.share_claim, row.no_requests, *troubles, row.could_gain
    return [row.name, *(f"{n:,}" if n else "-" for n in counts)]


def _section(title: str, troubles: list[Trouble]) -> Lines:
    if troubles:
        yield "\n" + style(title, bold=True)
    for each in troubles[:MOST_RUNS]:
        waited = "" if each.seconds is None else f", {format_duration(each.seconds)}"
        yield "  " + one_line(f"{each.namespace}/{each.run}: {each.reason}{waited}")
        yield from hanging("    ", f"{each.cause} {each.remedy}")
    yield from _rest(len(troubles) - MOST_RUNS, "  ")


def _rest(count: int, indent: str) -> Lines:
    if count > 0:
        yield f"{indent}And {count:,} more, which -o json lists."
