"""How Tekton's Affinity Assistant names things."""

import hashlib

from moorage.model.neighbours import read_labels

COMPONENT, NAME = "app.kubernetes.io/component", "affinity-assistant"
"""The label of its pods."""
INSTANCE = "app.kubernetes.io/instance"
_LONGEST_VOLUME_NAME = 63


def is_assistant(labels: bytes) -> bool:
    """By a pod's labels, as JSON. They are parsed only where that is likely."""
    return NAME.encode() in labels and read_labels(labels).get(COMPONENT) == NAME


def assistant_name(run: str, workspace: str = "") -> str:
    """With no workspace, that of the one assistant for the whole run."""
    return f"{NAME}-{_digest(workspace + run)}"


def volume_name(claim: str) -> str:
    """A StatefulSet names a volume after its claim template, and a volume's name is shorter than a claim's."""
    return claim if len(claim) <= _LONGEST_VOLUME_NAME else f"{claim[: _LONGEST_VOLUME_NAME - 11]}-{_digest(claim)}"


def claim_of_assistant(claim: str, run: str) -> str:
    """What a template's claim is called where the StatefulSet of the whole run's assistant makes it."""
    return f"{volume_name(claim)}-{assistant_name(run)}-0"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
