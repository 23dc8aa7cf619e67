"""`moorage plan`: each run's groups and peaks, from files, with no cluster."""

import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from moorage.cli.options import ModeOption, TasksOption


class Format(StrEnum):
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
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the plan.")] = Format.TEXT,
) -> None:
    """Show each run's groups, claims and peaks, and which nodes can host them.

    Needs no cluster. Exits with 1 if some run can never finish, and with 2 for bad input.
    """
    from moorage.cli.plan_report import make_report

    report = make_report(paths, tasks or (), coschedule)
    if output is Format.TEXT:
        from moorage.cli.plan_text import as_text

        text = as_text(report)
    elif output is Format.MERMAID:
        from moorage.cli.plan_mermaid import as_mermaid

        text = as_mermaid(report)
    else:
        from moorage.cli.plan_data import as_json, as_yaml

        text = as_json(report) if output is Format.JSON else as_yaml(report)
    encoding = sys.stdout.encoding or "utf-8"
    typer.echo(text.encode(encoding, "backslashreplace").decode(encoding), color=wants_colour())
    raise typer.Exit(1 if any(outlook.problems for outlook in report.outlooks) else 0)


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")
