"""`moorage plan`: each run's groups and peaks, from files, with no cluster."""

from contextlib import nullcontext
from enum import StrEnum
from typing import Annotated

import typer

from moorage.cli.options import ModeOption, TasksOption
from moorage.cli.output import Format, print_data, print_text, warn

FEW_RUNS = 5
"""So many are shown in full without being asked for."""


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    MERMAID = "mermaid"


def plan(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="FILE|DIR|-...", help="Tekton objects and, if you like, Nodes. - is standard input."),
    ],
    tasks: TasksOption = None,
    coschedule: ModeOption = None,
    output: Annotated[PlanFormat, typer.Option("--output", "-o", help="How to print the plan.")] = PlanFormat.TEXT,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for any unknown too, as in CI.")] = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Fetch remote Tasks from bundles, Git, hubs and URLs, with your logins.")
    ] = False,
    detail: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Show these runs in full. Takes patterns, such as '*'.")
    ] = None,
) -> None:
    """Show which tasks must share a node, how much they need, and which nodes can run them.

    Needs no cluster. Exits with 1 if some run can never finish, and with 2 for bad input, after planning the rest.
    """
    from moorage.cli.plan.report import make_report

    if resolve:
        from moorage.cli.plan.fetching import network

    with network() if resolve else nullcontext() as reach:
        report = make_report(paths, tasks or (), coschedule, reach)
    shown, ending = report.only(detail) if detail else report, ""
    if output in (PlanFormat.JSON, PlanFormat.YAML):
        from moorage.cli.plan.data import as_data

        print_data(as_data(shown), Format(output))
    elif report.plans and output is PlanFormat.MERMAID:
        from moorage.cli.plan.mermaid import as_mermaid

        print_text(as_mermaid(shown))
    elif report.plans:
        from moorage.cli.plan import text

        if detail or len(report.plans) <= FEW_RUNS:
            print_text(text.as_text(shown))
            ending = text.ending(shown, strict=strict)
        else:
            print_text(text.as_overview(report, strict=strict))
    # Between the plans and their summary, where they are seen in a terminal.
    for error in report.errors:
        warn(str(error).replace("\n", "\\n"))
    if ending:
        print_text(ending)
    raise typer.Exit(shown.exit_code(strict=strict))
