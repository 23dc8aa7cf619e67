"""Many runs at a glance: what needs attention, each thing once, and the runs that are alike on one line."""

from collections.abc import Iterator

from moorage.cli.plan import summary
from moorage.cli.plan.report import Report
from moorage.model.wording import counted, listed
from moorage.offline.forecast.run import Forecast

HEADER = ("RUNS", *summary.HEADER[1:], "SUCH AS")
MOST_CONCERNS, MOST_ROWS = 10, 30


def concerns(report: Report) -> Iterator[tuple[str, str, list[str]]]:
    """The gravest kind first: its label, its colour, and its commonest sentences, each with the runs that it is of."""
    names = summary.titles(report)
    for label, colour, sentences in (
        ("Cannot finish", "red", lambda forecast: forecast.problems),
        ("Warning", "yellow", lambda forecast: forecast.warnings),
        ("Unknown", "magenta", _unknowns),
    ):
        runs: dict[str, list[str]] = {}
        for plan in report.plans:
            for sentence in dict.fromkeys(sentences(plan.forecast)):
                runs.setdefault(sentence, []).append(names[plan.document])
        ranked = sorted(runs.items(), key=lambda each: -len(each[1]))
        lines = [f"{sentence} In {counted(len(own), 'run')}: {listed(own, most=3)}." for sentence, own in ranked]
        if len(lines) > MOST_CONCERNS:
            lines[MOST_CONCERNS:] = [f"And {len(lines) - MOST_CONCERNS:,} more."]
        yield label, colour, lines


def _unknowns(forecast: Forecast) -> tuple[str, ...]:
    return (*forecast.run.unknown, *(sentence for task in forecast.run.tasks for sentence in task.unknown))


def rows(report: Report) -> list[tuple[str, ...]]:
    """Those that need attention come first."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, *rest in summary.rows(report):
        alike.setdefault(tuple(rest), []).append(name)
    ranked = sorted(alike.items(), key=lambda each: (summary.URGENCY.index(each[0][1]), -len(each[1])))
    shown = [(f"{len(names):,}", *columns, names[0]) for columns, names in ranked[:MOST_ROWS]]
    if others := sum(len(names) for _, names in ranked[MOST_ROWS:]):
        shown.append((f"{others:,}", "others", "", "", ""))
    return shown
