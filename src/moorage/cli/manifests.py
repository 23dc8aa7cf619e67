"""`moorage manifests`. It takes the controller's flags from that command itself, so that the two never differ."""

import inspect
import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer
from typer import Option

from moorage.cli import values
from moorage.cli.controller import controller
from moorage.model.errors import InputError

FIXED = ("listen", "webhook_url", "metrics_listen", "kubeconfig", "context")
"""The Deployment settles these."""
CONTROLLER_FLAGS = {name: flag for name, flag in inspect.signature(controller).parameters.items() if name not in FIXED}
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_IMAGE = r"[A-Za-z0-9][-\w.:/@]*"


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


def manifests(
    image: Annotated[
        str | None, Option(help="The image that you built from Moorage's Dockerfile.  [default: moorage:VERSION]")
    ] = None,
    image_pull_secret: Annotated[
        list[str] | None, Option(metavar="NAME", help="A Secret in Moorage's namespace. May be repeated.")
    ] = None,
    replicas: Annotated[
        int, Option(min=0, help="How many controller pods to run. One leads, and all serve the webhook.")
    ] = 2,
    priority_class: Annotated[
        str, Option(metavar="NAME", help="For the controller's pods. By default Moorage brings its own.")
    ] = "",
    webhook_port: Annotated[
        int, Option(min=1024, max=65535, metavar="PORT", help="The webhook's port. On private GKE, use 10250.")
    ] = 9443,
    metrics_port: Annotated[
        int, Option(min=1024, max=65535, metavar="PORT", help="The port of the metrics and health checks.")
    ] = 8080,
    host_network: Annotated[
        bool, Option("--host-network", help="For a control plane that cannot reach pods, as on EKS with an overlay.")
    ] = False,
    watchdog: Annotated[bool, Option(help="Install the watchdog, which frees runs when no controller leads.")] = True,
    output: Annotated[Format, Option("--output", "-o", help="How to print the objects.")] = Format.YAML,
    **flags: Any,
) -> None:
    """Print the objects that install Moorage, for `kubectl apply -f -`.

    Needs no cluster. Options of `moorage controller` are passed to it.
    """
    import json
    from importlib.metadata import version

    import yaml

    from moorage.controller.install.installation import KUBELET_PORT, Installation
    from moorage.controller.install.installation import manifests as objects_of

    install = Installation(
        _matching(_IMAGE, "--image", f"moorage:{version('moorage')}" if image is None else image),
        _matching(_LABEL, "--namespace", flags.pop("namespace")),
        _matching(_LABEL, "--tekton-namespace", flags.pop("tekton_namespace")),
        tuple(_arguments(flags)),
        replicas,
        tuple(_matching(_SUBDOMAIN, "--image-pull-secret", name) for name in image_pull_secret or ()),
        priority_class and _matching(_SUBDOMAIN, "--priority-class", priority_class),
        webhook_port,
        metrics_port,
        host_network,
        watchdog,
    )
    if webhook_port == metrics_port:
        raise InputError(f"--webhook-port and --metrics-port are both {webhook_port}. Change one.")
    if host_network and KUBELET_PORT in (webhook_port, metrics_port):
        raise InputError(f"With --host-network, port {KUBELET_PORT} is the kubelet's. Choose another.")
    if install.namespace in ("default", install.tekton_namespace) or install.namespace.startswith("kube-"):
        raise InputError(
            f"--namespace {install.namespace} is shared, but these objects restrict Moorage's namespace, and removing "
            "them deletes it. Choose one of its own."
        )
    if image is None:
        note = f"No image is published, so the nodes must have {install.image}. Otherwise build one, and pass --image."
        typer.echo(f"moorage: {note}", err=True)
    objects = objects_of(install)
    if output is Format.JSON:
        typer.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2))
    else:
        typer.echo(yaml.safe_dump_all(objects, sort_keys=False, width=120), nl=False)


def _matching(pattern: str, flag: str, text: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        remedy = "Write one such as REGISTRY/moorage:TAG" if pattern == _IMAGE else "Use a-z, 0-9 and -"
        raise InputError(f"{flag} {text!r} is not a name that Kubernetes takes. {remedy}.")
    return text


def _lease_duration(flag: str, text: str) -> None:
    if values.duration(flag, text) < 1:
        raise InputError(f"{flag} {text} is too short to renew. Use 1s or more.")


# A bad value would otherwise show only as a pod that keeps crashing.
_CHECKS: dict[str, Callable[[str, str], object]] = {
    "namespace_selector": values.label_selector,
    "idle_hold": values.duration,
    "lease_duration": _lease_duration,
    "max_held_per_namespace": values.amounts,
    "pause_image": lambda flag, text: _matching(_IMAGE, flag, text),
}


def _arguments(flags: dict[str, Any]) -> Iterator[str]:
    """Only what differs from the default, so that a new version's defaults apply."""
    for name, value in sorted(flags.items()):
        flag = "--" + name.replace("_", "-")
        if value != CONTROLLER_FLAGS[name].default:
            if name in _CHECKS:
                _CHECKS[name](flag, value)
            yield flag if value is True else f"{flag}={value:g}" if isinstance(value, float) else f"{flag}={value}"


_own = [flag for flag in inspect.signature(manifests).parameters.values() if flag.kind is not flag.VAR_KEYWORD]
manifests.__signature__ = inspect.Signature([*_own, *CONTROLLER_FLAGS.values()])  # type: ignore[attr-defined]
