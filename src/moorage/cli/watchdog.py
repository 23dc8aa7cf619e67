"""`moorage watchdog`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from moorage.cli import values
from moorage.cli.controller import Level, run_until_stopped
from moorage.model import names
from moorage.model.errors import InputError


def watchdog(
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help=f"Moorage's own namespace.  [default: {names.NAMESPACE}]")
    ] = None,
    patience: Annotated[str, Option(help="How long the Lease may go without a renewal.")] = "40s",
    metrics_listen: Annotated[str, Option(help="The address of /metrics, /healthz and /readyz.")] = "",
    log_level: Annotated[Level, Option(help="The least severe messages to log.")] = Level.INFO,
    kubeconfig: Annotated[Path | None, Option(help="By default as for kubectl, or the pod's account.")] = None,
    context: Annotated[str | None, Option(help="The kubeconfig's context.")] = None,
) -> None:
    """Run the watchdog. While no controller leads, it does what `moorage release` does, again and again."""
    seconds = values.duration("--patience", patience)
    if seconds < 1:
        raise InputError(f"--patience {patience} is too short for a change of leader. Use 1s or more.")
    if namespace is not None:
        values.namespace(namespace)
    address = values.address("--metrics-listen", metrics_listen) if metrics_listen else None
    from moorage.controller.watchdog.process import Options, serve

    options = Options(namespace, seconds, address, kubeconfig, context)
    run_until_stopped(lambda stop: serve(options, stop), log_level)
