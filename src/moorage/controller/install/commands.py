"""Reads an installation back from its Deployment, and words the command that applies one.

A command that left out a flag would drop it, and without its selector Moorage has every namespace.
"""

import shlex

from msgspec.structs import replace

from moorage.controller.install.installation import NAME, Installation
from moorage.model.errors import Manifest

TAKE_OVER, SELECTOR = "--take-over", "--namespace-selector"
OPT_IN = "moorage.dev/enabled=true"
"""The selector of the manual's install."""
_HELM_RELEASE = "meta.helm.sh/release-name"
_USUAL = Installation("")


def read_installation(deployment: Manifest, has_watchdog: bool) -> Installation:
    pod = deployment["spec"]["template"]["spec"]
    container = next((each for each in pod["containers"] if each["name"] == "controller"), pod["containers"][0])
    flags = _flags(container.get("args") or [])
    ports = {port.get("name"): port["containerPort"] for port in container.get("ports") or ()}
    priority_class = pod.get("priorityClassName", "")
    for settled in ("--namespace", "-n", "--listen", "--metrics-listen"):
        flags.pop(settled, None)
    return Installation(
        container["image"],
        deployment["metadata"]["namespace"],
        flags.pop("--tekton-namespace", None) or _USUAL.tekton_namespace,
        tuple(flag if value is None else f"{flag}={value}" for flag, value in flags.items()),
        deployment["spec"]["replicas"],
        tuple(secret["name"] for secret in pod.get("imagePullSecrets") or ()),
        "" if priority_class == NAME else priority_class,
        ports.get("webhook", _USUAL.webhook_port),
        ports.get("metrics", _USUAL.metrics_port),
        bool(pod.get("hostNetwork")),
        has_watchdog,
        (deployment["metadata"].get("annotations") or {}).get(_HELM_RELEASE, ""),
    )


def _flags(arguments: list[str]) -> dict[str, str | None]:
    """A value may be the next argument. Of a flag that is given twice, the last counts."""
    flags: dict[str, str | None] = {}
    flag = ""
    for argument in arguments:
        if argument.startswith("-"):
            flag, equals, value = argument.partition("=")
            flags[flag] = value if equals else None
        elif flag:
            flags[flag] = argument
    return flags


def selector_of(install: Installation) -> str:
    """Empty where it has every namespace."""
    return _flags(list(install.flags)).get(SELECTOR) or ""


def apply_command(install: Installation) -> str:
    """Applies the installation as it is."""
    if install.helm_release:
        return shlex.join(
            ["helm", "upgrade", install.helm_release, "charts/moorage", "-n", install.namespace, "--reuse-values"]
        )
    words = ["moorage", "manifests", "--image", install.image]
    for field in ("namespace", "tekton_namespace", "replicas", "priority_class", "webhook_port", "metrics_port"):
        if (value := getattr(install, field)) != getattr(_USUAL, field):
            words += ["--" + field.replace("_", "-"), str(value)]
    for name in install.pull_secrets:
        words += ["--image-pull-secret", name]
    if install.host_network:
        words.append("--host-network")
    if not install.watchdog:
        words.append("--no-watchdog")
    for flag in install.flags:
        words += flag.split("=", 1)
    return f"{shlex.join(words)} | kubectl apply -f -"


def take_over_command(install: Installation) -> str:
    """Applies it beside the assistant. Unless it has a selector, it gets only the namespaces that opt in."""
    selector = selector_of(install)
    if install.helm_release:
        narrow = "" if selector else f" --set controller.namespaceSelector={OPT_IN}"
        return f"{apply_command(install)} --set controller.takeOver=true{narrow}"
    others = (flag for flag in install.flags if flag.partition("=")[0] not in (TAKE_OVER, SELECTOR))
    return apply_command(replace(install, flags=(*others, TAKE_OVER, f"{SELECTOR}={selector or OPT_IN}")))
