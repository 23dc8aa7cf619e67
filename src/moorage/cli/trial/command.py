"""`moorage try`: its arguments. The work is in `session`, which is slow to import."""

from pathlib import Path
from typing import Annotated, Any

import typer

from moorage.cli.options import ModeOption, TasksOption
from moorage.cli.output import Format
from moorage.cli.trial.flags import as_arguments, with_controller_flags
from moorage.model.errors import InputError

DEMO = Path(__file__).parents[2] / "sandbox" / "demo.yaml"


@with_controller_flags
def try_(
    invocation: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE|DIR|-...",
            help="Tekton objects and, if you like, Nodes, claims, quotas, other pods, events and an autoscaler.",
            show_default=False,
        ),
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Play the bundled example.")] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Play the files under Tekton's Affinity Assistant too, and show both.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 where a made-up value could change the outcome.")
    ] = False,
    tasks: TasksOption = None,
    coschedule: ModeOption = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the timeline.")] = Format.TEXT,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write the timeline as one self-contained page.")
    ] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="Give up on runs that have not ended by then.")] = "10m",
    kubernetes: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Such as 1.30, 1.34.3 or latest.  [default: 1.34]")
    ] = None,
    binaries: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Download nothing: use the etcd, kube-apiserver, kube-scheduler and kube-controller-manager in DIR.",
        ),
    ] = None,
    tekton: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Run the real Tekton, from DIR/config and DIR/bin, in a network namespace. Linux only.",
        ),
    ] = None,
    **controller_flags: Any,
) -> None:
    """Play pipelines on a throwaway cluster, and show where their tasks went and why.

    The control plane and Moorage are real; nodes and volumes are simulated, so no container runs. Needs no cluster,
    Docker or root. Exits with 1 after a fault or when a run fails or cannot proceed, and with 2 for bad input.
    Options of `moorage controller` are passed to it.
    """
    if not (paths or demo):
        raise InputError("There is nothing to try. Name a file with a PipelineRun, or pass --demo.")
    if binaries and kubernetes:
        raise InputError("--binaries has a version of its own. Leave out --kubernetes.")
    flags = as_arguments(invocation, controller_flags)
    from moorage.cli.trial.session import Options, run

    files = [*([str(DEMO)] if demo else []), *(paths or ())]
    options = Options(
        files, tasks or [], coschedule, output, report, timeout, kubernetes, binaries, tekton, compare, strict, flags
    )
    raise typer.Exit(run(options))
