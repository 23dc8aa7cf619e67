"""`moorage controller`."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from typer import Option

from moorage.cli import values
from moorage.controller.options import PAUSE_IMAGE, Autoscaling, Options
from moorage.model import names
from moorage.model.errors import InputError
from moorage.model.sizes import Sizing
from moorage.model.tasks import Mode
from moorage.placement.settings import Settings, Strategy

if TYPE_CHECKING:
    import asyncio

_DEFAULTS = Settings()


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


def configured(
    coschedule: Annotated[
        Mode, Option(help=f"Which tasks share a node, for runs with no annotation {names.MODE}.")
    ] = _DEFAULTS.mode,
    namespace: Annotated[str, Option("--namespace", "-n", help="Moorage's own namespace.")] = names.NAMESPACE,
    namespace_selector: Annotated[str, Option(help="Place runs only in namespaces with these labels.")] = "",
    take_over: Annotated[
        bool, Option("--take-over", help="Place runs even while Tekton's Affinity Assistant is on.")
    ] = False,
    sizes: Annotated[
        Sizing, Option(help="Learn what tasks use and place them by it, only learn it, or do neither.")
    ] = _DEFAULTS.sizes,
    tekton_namespace: Annotated[str, Option(help="Where Tekton keeps its settings.")] = "tekton-pipelines",
    idle_hold: Annotated[
        str, Option(help="How long to hold room for a run that has no pod, as during an approval.")
    ] = "10m",
    overcommit: Annotated[
        float,
        Option(
            min=1,
            max=10,
            help="Let runs borrow held room without waiting, until they need this many times a node's size.",
        ),
    ] = _DEFAULTS.overcommit,
    placement: Annotated[
        Strategy, Option(help="Spread runs over the nodes, or pack them so that nodes can be removed.")
    ] = _DEFAULTS.placement,
    max_held_per_namespace: Annotated[
        str, Option(help="The most room to hold for one namespace, such as cpu=64,memory=256Gi.")
    ] = "",
    always_scout: Annotated[
        bool,
        Option("--always-scout", help="Let the scheduler choose the node for every run, at the cost of one more pod."),
    ] = False,
    autoscaler: Annotated[
        Autoscaling, Option(help="Whether a node autoscaler adds nodes on demand.")
    ] = Autoscaling.DETECT,
    pause_image: Annotated[
        str, Option(help="For scouts, anchors and holds. It must run as a numeric, non-root user.")
    ] = PAUSE_IMAGE,
    listen: Annotated[str, Option(help="The address of the webhook.")] = ":9443",
    webhook_url: Annotated[str, Option(help="Outside a cluster: where the API server reaches --listen.")] = "",
    metrics_listen: Annotated[str, Option(help="The address of /metrics, /healthz and /readyz.")] = "",
    lease_duration: Annotated[
        str, Option(help="How long a standby replica waits before it replaces a leader that has stopped.")
    ] = "15s",
    log_level: Annotated[Level, Option(help="The least severe messages to log.")] = Level.INFO,
    kubeconfig: Annotated[Path | None, Option(help="By default as for kubectl, or the pod's account.")] = None,
    context: Annotated[str | None, Option(help="The kubeconfig's context.")] = None,
) -> Callable[[], None]:
    """Checks the flags, which `moorage try` shares, and gives what runs the controller with them."""
    settings = Settings(
        coschedule,
        values.duration("--idle-hold", idle_hold),
        overcommit,
        always_scout,
        values.amounts("--max-held-per-namespace", max_held_per_namespace),
        values.label_selector("--namespace-selector", namespace_selector),
        placement,
        take_over,
        sizes,
    )
    options = Options(
        settings,
        namespace,
        tekton_namespace,
        values.address("--listen", listen),
        _checked_url(webhook_url),
        values.address("--metrics-listen", metrics_listen) if metrics_listen else None,
        pause_image,
        values.duration("--lease-duration", lease_duration),
        autoscaler,
    )
    if options.lease_duration < 1:
        raise InputError(f"--lease-duration {lease_duration} is too short to renew. Use 1s or more.")
    return partial(_run, options, log_level, kubeconfig, context)


@wraps(configured, assigned=("__annotations__",))
def controller(**flags: Any) -> None:
    """Run the controller. Without --take-over, it places runs only where Tekton's Affinity Assistant is off."""
    configured(**flags)()


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        good = parts.scheme == "https" and parts.hostname and parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        good = False
    if url and not good:
        raise InputError(f"--webhook-url {url!r} will not do for the API server. Write one such as https://HOST:9443.")
    return url


def _run(options: Options, level: Level, kubeconfig: Path | None, context: str | None) -> None:
    from moorage.controller.replica import serve
    from moorage.kube.config import Connection

    run_until_stopped(lambda stop: serve(Connection.load(kubeconfig, context), options, stop), level)


def run_until_stopped(serve: Callable[["asyncio.Event"], Awaitable[None]], level: Level) -> None:
    """`serve` gets an event that SIGTERM and SIGINT set."""
    import asyncio
    import signal

    import uvloop

    from moorage.controller.logs import log_as_json

    async def until_stopped() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve(stop)

    log_as_json(level)
    uvloop.run(until_stopped())
