"""The `moorage` command. Each subcommand imports its heavy parts when it runs, so that `plan` starts quickly."""

import sys

import typer

from moorage.cli.controller import controller
from moorage.cli.plan import plan
from moorage.cli.terminal import printable
from moorage.cli.try_command import try_
from moorage.model.errors import MoorageError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("try")(try_)
app.command()(plan)
app.command()(controller)


@app.callback()
def moorage() -> None:
    """Place the pods of Tekton PipelineRuns on nodes that fit the whole run."""


def main() -> None:
    try:
        app()
    except MoorageError as error:
        print(f"moorage: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
