"""The `moorage` command. Each subcommand imports its heavy parts when it runs, so that `plan` starts quickly."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.completion import VARIABLE, completion
from moorage.cli.controller import controller
from moorage.cli.manifests import manifests
from moorage.cli.operate.commands import audit, doctor, explain, release, sizes, status
from moorage.cli.output import warn
from moorage.cli.plan.command import plan
from moorage.cli.trial.command import try_
from moorage.cli.watchdog import watchdog
from moorage.model.errors import MoorageError

_PLUGINS = {"kubectl-moorage": "kubectl moorage", "tkn-moorage": "tkn moorage"}

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("try")(try_)
for command in (plan, audit, doctor, manifests, status, explain, sizes, release, controller, watchdog, completion):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"moorage {version('moorage')}")
        raise typer.Exit


@app.callback()
def moorage(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Place the pods of Tekton PipelineRuns on nodes that fit the whole run."""


def main() -> None:
    try:
        app(prog_name=_PLUGINS.get(Path(sys.argv[0]).stem, "moorage"), complete_var=VARIABLE)
    except MoorageError as error:
        warn(str(error))
        sys.exit(error.exit_code)


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-moorage` with the words so far, and reads one candidate a line."""
    words = ["moorage", *(sys.argv[1:] or [""])]
    os.environ |= {VARIABLE: "complete_bash", "COMP_WORDS": shlex.join(words), "COMP_CWORD": str(len(words) - 1)}
    main()
