"""The arguments of the commands that operate a cluster. The work is in `session`, which is slow to import."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from moorage.cli import completion, values
from moorage.cli.operate.target import Target
from moorage.cli.output import Format
from moorage.model.errors import InputError

Kubeconfig = Annotated[Path | None, Option(metavar="FILE", help="By default $KUBECONFIG, or ~/.kube/config.")]
Context = Annotated[
    str | None, Option(metavar="NAME", help="The kubeconfig's context.", autocompletion=completion.contexts)
]
Namespace = Annotated[
    str | None,
    Option("--namespace", "-n", metavar="NAME", help="By default the context's.", autocompletion=completion.namespaces),
]
Home = Annotated[str | None, Option(metavar="NAME", help="By default where it was installed, or moorage-system.")]
TektonHome = Annotated[str | None, Option(metavar="NAME", help="By default the TektonConfig's, or tekton-pipelines.")]
Output = Annotated[Format, Option("--output", "-o", help="How to print the answer.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write the answer as one self-contained page.")]


def audit(
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="By default all namespaces, or the context's if you may read no others.",
            autocompletion=completion.namespaces,
        ),
    ] = None,
    long_wait: Annotated[str, Option(metavar="TIME", help="Report waits for a node of this length or more.")] = "1m",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    moorage_namespace: Home = None,
    tekton_namespace: TektonHome = None,
) -> None:
    """Say what Moorage would do for a cluster, from the runs that are there.

    It names runs that are stuck, timed out or waited for a node, and the namespace to start with. It only reads, and
    needs nothing installed.
    """
    seconds = values.duration("--long-wait", long_wait)
    from moorage.cli.operate.session import run_against

    target = Target(kubeconfig, context, moorage_namespace, tekton_namespace, output, namespace)
    raise typer.Exit(run_against(target, lambda session: session.audit(seconds)))


def doctor(
    probe: Annotated[bool, Option(help="Test holds with two short-lived pods that request nothing.")] = True,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    moorage_namespace: Home = None,
    tekton_namespace: TektonHome = None,
) -> None:
    """Check a cluster, before or after installing, and say what to change.

    Until Moorage has its namespace, the probe's pods go in --namespace. Exits with 1 if a check fails.
    """
    from moorage.cli.operate.session import run_against

    target = Target(kubeconfig, context, moorage_namespace, tekton_namespace, output, namespace)
    raise typer.Exit(run_against(target, lambda session: session.doctor(probe)))


def status(
    namespace: Namespace = None,
    all_namespaces: Annotated[bool, Option("--all-namespaces", "-A", help="List the runs of all namespaces.")] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    moorage_namespace: Home = None,
    tekton_namespace: TektonHome = None,
) -> None:
    """Show each node's room, and where each run is or what it waits for."""
    from moorage.cli.operate.session import run_against

    target = Target(kubeconfig, context, moorage_namespace, tekton_namespace, output, namespace)
    raise typer.Exit(run_against(target, lambda session: session.status(all_namespaces)))


def explain(
    run: Annotated[
        str | None,
        Argument(metavar="RUN", help="NAME, pipelinerun/NAME or taskrun/NAME.", autocompletion=completion.runs),
    ] = None,
    last: Annotated[bool, Option("--last", "-L", help="Explain the namespace's newest run.")] = False,
    report: Report = None,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    moorage_namespace: Home = None,
    tekton_namespace: TektonHome = None,
) -> None:
    """Say why a run waits and when it will start, or why it failed and where its time went.

    Also for runs under Tekton's own Affinity Assistant, on a cluster without Moorage. It only reads.
    """
    if bool(run) == last:
        raise InputError("Name one run, or pass --last. `moorage status` lists those in flight.")
    from moorage.cli.operate.session import run_against

    target = Target(kubeconfig, context, moorage_namespace, tekton_namespace, output, namespace)
    raise typer.Exit(run_against(target, lambda session: session.explain(run, report)))


def sizes(
    pipeline: Annotated[str | None, Argument(metavar="PIPELINE", help="By default all of them.")] = None,
    namespace: Namespace = None,
    all_namespaces: Annotated[bool, Option("--all-namespaces", "-A", help="List those of all namespaces.")] = False,
    forget: Annotated[bool, Option("--forget", help="Delete what was learned of PIPELINE.")] = False,
    suggest: Annotated[bool, Option("--suggest", help="Print requests to merge into the runs' spec.")] = False,
    report: Report = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    moorage_namespace: Home = None,
    tekton_namespace: TektonHome = None,
) -> None:
    """Show what each task was seen to use and how long it takes, beside what it requests."""
    if forget and (all_namespaces or not pipeline):
        raise InputError("--forget is for one pipeline in one namespace. Name it, and leave out -A.")
    if forget and (suggest or report):
        raise InputError("--forget would leave nothing to suggest or to report. Run it by itself.")
    from moorage.cli.operate.session import run_against

    target = Target(kubeconfig, context, moorage_namespace, tekton_namespace, output, namespace)
    if forget and pipeline:
        raise typer.Exit(run_against(target, lambda session: session.forget(pipeline)))
    raise typer.Exit(run_against(target, lambda session: session.sizes(pipeline, all_namespaces, suggest, report)))


def release(
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would be done, and change nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Go on even if a controller is running.")] = False,
    stop_controller: Annotated[
        bool, Option("--stop-controller", help="First scale the controller to zero, and wait until it has stopped.")
    ] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    moorage_namespace: Home = None,
    tekton_namespace: TektonHome = None,
) -> None:
    """With the controller down or gone, lift all gates and remove Moorage's pods.

    It acts on the whole cluster. Exits with 1 if a controller leads, or if a write fails.
    """
    from moorage.cli.operate.session import run_against

    target = Target(kubeconfig, context, moorage_namespace, tekton_namespace, output)
    raise typer.Exit(run_against(target, lambda session: session.release(dry_run, force, stop_controller)))
