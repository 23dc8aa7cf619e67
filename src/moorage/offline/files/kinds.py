"""The kinds of object that Moorage uses."""

import re

from moorage.model.schema.spelling import meant
from moorage.offline.files.documents import Document

SANDBOX = "sandbox.moorage.dev"
DEFINITIONS = ("Pipeline", "Task", "StepAction")
RUNS = ("PipelineRun", "TaskRun")
CLUSTER_SCOPED = (
    "Node",
    "Namespace",
    "PersistentVolume",
    "StorageClass",
    "RuntimeClass",
    "PriorityClass",
    "CSINode",
    "NodePool",
)

_CORE = (
    *("Node", "Namespace", "PersistentVolume", "PersistentVolumeClaim", "Pod", "ResourceQuota", "LimitRange"),
    *("ServiceAccount", "ConfigMap", "Secret"),
)
_VERSIONS = {
    **dict.fromkeys(_CORE, ("v1",)),
    **dict.fromkeys(("Pipeline", "Task", *RUNS), ("tekton.dev/v1", "tekton.dev/v1beta1")),
    "StepAction": ("tekton.dev/v1beta1", "tekton.dev/v1alpha1"),
    # These two are opened before they get here, unless they are misspelled.
    "TektonConfig": ("operator.tekton.dev/v1alpha1",),
    "TriggerTemplate": ("triggers.tekton.dev/v1beta1", "triggers.tekton.dev/v1alpha1"),
    "StorageClass": ("storage.k8s.io/v1",),
    "CSINode": ("storage.k8s.io/v1",),
    "NodePool": ("karpenter.sh/v1", "karpenter.sh/v1beta1"),
    "RuntimeClass": ("node.k8s.io/v1",),
    "PriorityClass": ("scheduling.k8s.io/v1",),
}
_PLACING = tuple(kind for kind in _VERSIONS if kind not in ("ConfigMap", "Secret", "ServiceAccount"))
_WORDS = (b"tekton.dev", b"moorage.dev", b"feature-flags", b"config-defaults")
_SIGNS = re.compile(
    rb"%s|\bkind\W+(?:%s)" % (b"|".join(map(re.escape, _WORDS)), "|".join(_PLACING).encode()),
    re.IGNORECASE,
)


_KIND_LINE = re.compile(rb"^kind:[ \t'\"]*(\w+)", re.MULTILINE)
_OF_APPLICATIONS = ("Pod", "PersistentVolumeClaim", "Namespace")


def template_may_bear(text: bytes) -> bool:
    """For a template that was not rendered. An application's chart often has a claim, and a Pod that tests it."""
    kinds = {kind.decode() for kind in _KIND_LINE.findall(text)}
    ours = tuple(kind for kind in _PLACING if kind not in _OF_APPLICATIONS)
    return any(sign in text for sign in _WORDS) or any(meant(kind, ours, 0.9) for kind in kinds)


def may_bear_on_placement(text: bytes, kind: str = "") -> bool:
    """For a text that cannot be read. `kind` is that of its broken object, which may be misspelled."""
    return _SIGNS.search(text) is not None or meant(kind, _PLACING, 0.8) is not None


def is_used(document: Document) -> bool:
    """Raises where such a kind is misspelled or has a wrong version, since skipping it would hide that."""
    version = document.obj["apiVersion"]
    if version in _VERSIONS.get(document.kind, ()) or version == f"{SANDBOX}/v1":
        return True
    kind = meant(document.kind, tuple(_VERSIONS), 0.8)
    # Other projects have a Pipeline or a Node too, in groups of their own.
    if kind is None or (document.group and not meant(version, _VERSIONS[kind], 0.8)):
        return False
    if kind != document.kind:
        raise document.error(("kind",), f"there is no such kind. Write {kind}.")
    raise document.error(("apiVersion",), f"{version} has no {kind}. Write {' or '.join(_VERSIONS[kind])}.")
